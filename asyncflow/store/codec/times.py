"""The forms of dates, times, durations and zones. pendulum is imported only for its own."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import Any

from asyncflow.store.codec.form import always, leaf

_STORED_ZONES = "datetime", "zoneinfo", "pendulum.tz.timezone"


def _pendulum() -> Any:
    import pendulum

    return pendulum


def zone_data(zone: tzinfo | None, moment: datetime | None = None) -> Any:
    if zone is None or type(zone).__module__ in _STORED_ZONES:
        return zone
    name = getattr(zone, "zone", None)  # As pytz has it.
    offset = zone.utcoffset(moment) or timedelta()
    # pytz tells the two readings of a repeated hour apart by the zone, and not by `fold`.
    is_same = name and (not moment or _zone(name).utcoffset(moment) == offset)
    return _zone(name or "") if is_same else timezone(offset)


def _has_plain_zone(value: datetime) -> bool:
    return value.tzinfo is None or type(value.tzinfo).__module__ in _STORED_ZONES


def _zone(key: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(key)


def _offset_data(zone: timezone) -> Any:
    offset, *name = zone.__getinitargs__()  # type: ignore[attr-defined]
    return [offset, *name] if name else offset


def _time_data(value: Any) -> list[Any]:
    zone = zone_data(value.tzinfo, value if isinstance(value, datetime) else None)
    return [value.hour, value.minute, value.second, value.microsecond, zone, value.fold]


def _date_data(value: Any) -> list[Any]:
    return [value.year, value.month, value.day]


def _datetime_data(value: Any) -> list[Any]:
    return _date_data(value) + _time_data(value)


def _duration_data(value: Any) -> dict[str, int]:
    return {
        "years": value.years,
        "months": value.months,
        "days": value.weeks * 7 + value.remaining_days,
        "seconds": value.seconds,
        "microseconds": value.microseconds,
    }


def _with_fold(make: Callable[[], Any]) -> Callable[[Any], Any]:
    return lambda data: make()(*data[:-1], fold=data[-1])


FORMS = {
    "datetime:date": leaf(_date_data, lambda data: date(*data), is_exact=always),
    "datetime:time": leaf(_time_data, _with_fold(lambda: time)),
    "datetime:datetime": leaf(
        _datetime_data, _with_fold(lambda: datetime), is_exact=_has_plain_zone
    ),
    "datetime:timedelta": leaf(
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda data: timedelta(*data),
        is_exact=always,
    ),
    "datetime:timezone": leaf(
        _offset_data,
        lambda data: timezone(*data) if isinstance(data, list) else timezone(data),
        is_exact=always,
    ),
    "zoneinfo:ZoneInfo": leaf(lambda zone: zone.key, _zone, is_exact=lambda zone: bool(zone.key)),
    "pendulum.date:Date": leaf(_date_data, lambda data: _pendulum().Date(*data)),
    "pendulum.time:Time": leaf(_time_data, _with_fold(lambda: _pendulum().Time)),
    "pendulum.datetime:DateTime": leaf(_datetime_data, _with_fold(lambda: _pendulum().DateTime)),
    "pendulum.duration:Duration": leaf(_duration_data, lambda data: _pendulum().duration(**data)),
    "pendulum.interval:Interval": leaf(
        lambda span: [span.start, span.end], lambda data: _pendulum().Interval(*data)
    ),
    "pendulum.tz.timezone:Timezone": leaf(
        lambda zone: zone.name, lambda name: _pendulum().timezone(name)
    ),
    "pendulum.tz.timezone:FixedTimezone": leaf(
        lambda zone: zone.offset, lambda offset: _pendulum().timezone(offset)
    ),
}
