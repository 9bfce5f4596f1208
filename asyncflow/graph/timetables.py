"""Timetables, which say what period of data a run covers."""

from __future__ import annotations

from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.dates import to_utc
from asyncflow.core.dialect import Dialect
from asyncflow.graph.cron import Cron

if TYPE_CHECKING:
    from dateutil.relativedelta import relativedelta
    from pendulum import DateTime

    Delta = timedelta | relativedelta


class DataInterval(NamedTuple):
    start: DateTime
    end: DateTime

    @classmethod
    def exact(cls, at: DateTime) -> DataInterval:
        return cls(at, at)


class Timetable:
    """The base of timetables. By itself it gives a run an instant, not a period."""

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        """The interval of a run that someone starts for the time `run_after`."""
        return DataInterval.exact(run_after)


class NullTimetable(Timetable):
    """`schedule=None`."""


class OnceTimetable(Timetable):
    """`schedule="@once"`."""


class ContinuousTimetable(Timetable):
    """`schedule="@continuous"`."""


class _CronTimetable(Timetable):
    def __init__(self, cron: str, timezone: str | tzinfo) -> None:
        if isinstance(timezone, str):
            import pendulum

            timezone = pendulum.timezone(timezone)
        self.cron = Cron(cron, timezone)


class CronDataIntervalTimetable(_CronTimetable):
    """A run covers the period from one tick to the next."""

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        end = self.cron.at_or_before(run_after)
        return DataInterval(to_utc(self.cron.before(end)), to_utc(end))


class CronTriggerTimetable(_CronTimetable):
    """A run at each tick, covering the `interval` before it."""

    def __init__(
        self,
        cron: str,
        *,
        timezone: str | tzinfo,
        interval: Delta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        super().__init__(cron, timezone)
        self.interval = interval
        self.run_immediately = run_immediately

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return _ending_at(run_after, self.interval)


class DeltaDataIntervalTimetable(Timetable):
    """A run covers a period of the length `delta`."""

    def __init__(self, delta: Delta) -> None:
        self.delta = delta

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return _ending_at(run_after, self.delta)


class DeltaTriggerTimetable(Timetable):
    """A run every `delta`, covering the `interval` before it."""

    def __init__(self, delta: Delta, *, interval: Delta = timedelta()) -> None:
        self.delta = delta
        self.interval = interval

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return _ending_at(run_after, self.interval)


def _ending_at(end: DateTime, length: Delta) -> DataInterval:
    return DataInterval(to_utc(to_utc(end) - length), end)


_NAMED = {None: NullTimetable, "@once": OnceTimetable, "@continuous": ContinuousTimetable}


def create_timetable(schedule: Any, timezone: tzinfo, dialect: Dialect) -> Timetable:
    """The timetable that a DAG's `schedule` argument stands for."""
    intervals = dialect.schedules_have_intervals
    if isinstance(schedule, Timetable):
        return schedule
    if isinstance(schedule, str | None):
        if schedule is None or schedule in _NAMED:
            return _NAMED[schedule]()
        cron = CronDataIntervalTimetable if intervals else CronTriggerTimetable
        return cron(schedule, timezone=timezone)
    from dateutil.relativedelta import relativedelta

    if isinstance(schedule, timedelta | relativedelta):
        if datetime(2000, 1, 1) + schedule <= datetime(2000, 1, 1):
            raise ValueError("the period must be longer than zero.")
        return (
            DeltaDataIntervalTimetable(schedule) if intervals else DeltaTriggerTimetable(schedule)
        )
    raise TypeError("give a cron expression, a preset, a timedelta, a timetable or None.")
