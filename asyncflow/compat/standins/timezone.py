"""`airflow.utils.timezone`. A time with no zone is in the setting `default_timezone`."""

import datetime as dt
from typing import Any

import pendulum

from asyncflow.compat.settings.applying import default_timezone
from asyncflow.core.dates import to_utc

utc = pendulum.UTC


def _default() -> Any:
    return utc if (zone := default_timezone()) is dt.UTC else zone


def __getattr__(name: str) -> Any:
    if name != "TIMEZONE":
        raise AttributeError(name)
    return _default()


def convert_to_utc(value: dt.datetime | None) -> pendulum.DateTime | None:
    return to_utc(value, _default())


def utcnow() -> dt.datetime:
    return dt.datetime.now(utc)


def datetime(*args: Any, **kwargs: Any) -> dt.datetime:
    kwargs.setdefault("tzinfo", _default())
    return dt.datetime(*args, **kwargs)


def parse(string: str, timezone: Any = None) -> Any:
    return pendulum.parse(string, tz=timezone or _default(), strict=False)


def is_naive(value: dt.datetime) -> bool:
    return value.utcoffset() is None


def is_localized(value: dt.datetime) -> bool:
    return not is_naive(value)


def make_aware(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_localized(value):
        raise ValueError(f"{value} has a time zone already.")
    return value.replace(tzinfo=timezone or _default(), fold=1)


def make_naive(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_naive(value):
        raise ValueError(f"{value} has no time zone.")
    local = value.astimezone(timezone or _default())
    return dt.datetime.combine(local.date(), local.time())


def coerce_datetime(value: dt.datetime | None, tz: Any = None) -> pendulum.DateTime | None:
    return None if value is None else pendulum.instance(value, tz=tz or _default())


def utc_epoch() -> dt.datetime:
    return datetime(1970, 1, 1, tzinfo=utc)


def parse_timezone(name: str | int) -> Any:
    return pendulum.timezone(name)


def from_timestamp(timestamp: float, tz: Any = utc) -> pendulum.DateTime:
    return pendulum.from_timestamp(timestamp, tz)
