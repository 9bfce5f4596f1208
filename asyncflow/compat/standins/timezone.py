"""`airflow.utils.timezone`. A time with no zone is in UTC."""

import datetime as dt
from typing import Any

import pendulum

from asyncflow.core.dates import to_utc

utc = pendulum.UTC
convert_to_utc = to_utc


def utcnow() -> dt.datetime:
    return dt.datetime.now(utc)


def datetime(*args: Any, **kwargs: Any) -> dt.datetime:
    kwargs.setdefault("tzinfo", utc)
    return dt.datetime(*args, **kwargs)


def parse(string: str, timezone: Any = None) -> Any:
    return pendulum.parse(string, tz=timezone or utc, strict=False)


def is_naive(value: dt.datetime) -> bool:
    return value.utcoffset() is None


def is_localized(value: dt.datetime) -> bool:
    return not is_naive(value)


def make_aware(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_localized(value):
        raise ValueError(f"{value} has a time zone already.")
    return value.replace(tzinfo=timezone or utc, fold=1)


def make_naive(value: dt.datetime, timezone: dt.tzinfo | None = None) -> dt.datetime:
    if is_naive(value):
        raise ValueError(f"{value} has no time zone.")
    local = value.astimezone(timezone or utc)
    return dt.datetime.combine(local.date(), local.time())


def coerce_datetime(value: dt.datetime | None, tz: Any = None) -> pendulum.DateTime | None:
    return None if value is None else pendulum.instance(value, tz=tz or utc)


def utc_epoch() -> dt.datetime:
    return datetime(1970, 1, 1)


def parse_timezone(name: str | int) -> Any:
    return pendulum.timezone(name)


def from_timestamp(timestamp: float, tz: Any = utc) -> pendulum.DateTime:
    return pendulum.from_timestamp(timestamp, tz)
