"""`airflow.utils.dates`."""

from datetime import UTC, datetime, timedelta
from typing import Any

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError
from asyncflow.graph.cron import Cron


def days_ago(
    n: int, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0
) -> datetime:
    today = datetime.now(UTC).replace(
        hour=hour, minute=minute, second=second, microsecond=microsecond
    )
    return to_utc(today - timedelta(days=n))


def date_range(
    start_date: datetime,
    end_date: datetime | None = None,
    num: int | None = None,
    delta: Any = None,
) -> list[datetime]:
    """Both ends are included. A negative `num` counts backwards."""
    if not delta:
        return []
    if end_date and (num or to_utc(end_date) < to_utc(start_date)):
        raise ArgumentError("date_range takes an end_date after its start_date, or else `num`.")
    moment: datetime = to_utc(start_date)
    cron = Cron(delta, start_date.tzinfo or to_utc(moment).tz) if isinstance(delta, str) else None  # type: ignore[arg-type]
    last, is_back = to_utc(end_date or datetime.now().astimezone()), (num or 0) < 0
    found: list[datetime] = []
    while len(found) < abs(num) if num else moment <= last:
        found.append(moment)
        if cron:
            moment = cron.before(moment) if is_back else cron.after(moment)
        else:
            moment = moment - abs(delta) if is_back else moment + abs(delta)
    return sorted(found)
