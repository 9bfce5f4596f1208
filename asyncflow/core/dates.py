"""Dates as pendulum objects. pendulum is imported on first use, as it is slow to import."""

from __future__ import annotations

from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:
    from pendulum import DateTime


@overload
def to_utc(moment: datetime | str | float, zone: tzinfo = UTC) -> DateTime: ...
@overload
def to_utc(moment: None, zone: tzinfo = UTC) -> None: ...
def to_utc(moment: datetime | str | float | None, zone: tzinfo = UTC) -> DateTime | None:
    """A datetime, ISO 8601 text or Unix time in UTC. A time with no zone is taken as in `zone`."""
    if moment is None:
        return None
    import pendulum

    if isinstance(moment, int | float):
        return pendulum.from_timestamp(moment)
    return pendulum.instance(aware(moment, zone).astimezone(UTC)).in_timezone(pendulum.UTC)


def aware(moment: datetime | str, zone: tzinfo = UTC) -> datetime:
    """It keeps its own zone, if it has one."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def zone_named(zone: str | tzinfo) -> tzinfo:
    import pendulum

    return pendulum.timezone(zone) if isinstance(zone, str) else zone


def ds(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d")


def ds_nodash(moment: datetime) -> str:
    return moment.strftime("%Y%m%d")


def ts(moment: datetime) -> str:
    return moment.isoformat()


def ts_nodash(moment: datetime) -> str:
    return moment.strftime("%Y%m%dT%H%M%S")


def ts_nodash_with_tz(moment: datetime) -> str:
    return moment.isoformat().replace("-", "").replace(":", "")


FORMATS = {format.__name__: format for format in (ds, ds_nodash, ts, ts_nodash, ts_nodash_with_tz)}
"""Each is both a context key, for the logical date, and a template filter."""


def iso(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()
