"""The timetables that do not repeat, and which timetable a DAG's `schedule` stands for."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any

from asyncflow.core.dates import to_utc
from asyncflow.core.dialect import Dialect
from asyncflow.graph.assets import AssetAll, BaseAsset
from asyncflow.graph.timetables import DagRunInfo, DataInterval, TimeRestriction, Timetable, now

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.core.events import Partition


class _Irregular(Timetable):
    periodic = False

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        run = self._next(last_automated_data_interval, restriction)
        return None if run and restriction.latest and run.run_after > restriction.latest else run

    def _next(self, last: DataInterval | None, restriction: TimeRestriction) -> DagRunInfo | None:
        return None


class NullTimetable(_Irregular):
    can_be_scheduled = False
    summary = "None"


class OnceTimetable(_Irregular):
    summary = "@once"

    def _next(self, last: DataInterval | None, restriction: TimeRestriction) -> DagRunInfo | None:
        return None if last else DagRunInfo.exact(restriction.earliest or now())


class ContinuousTimetable(_Irregular):
    """A run begins as soon as the one before it has ended."""

    summary = "@continuous"
    active_runs_limit = 1

    def _next(self, last: DataInterval | None, restriction: TimeRestriction) -> DagRunInfo | None:
        start = last.end if last else restriction.earliest or now()
        return DagRunInfo.interval(start, max(start + timedelta(microseconds=1), now()))


class EventsTimetable(_Irregular):
    """A run at each of some dates. With `restrict_to_events`, a manual run takes the latest."""

    def __init__(
        self,
        event_dates: Iterable[datetime],
        restrict_to_events: bool = False,
        presorted: bool = False,
        description: str | None = None,
    ) -> None:
        self.event_dates = sorted(map(to_utc, event_dates))
        self.restrict_to_events = restrict_to_events
        self.description = description or f"{len(self.event_dates)} events"

    @property
    def summary(self) -> str:
        return self.description

    def _next(self, last: DataInterval | None, restriction: TimeRestriction) -> DagRunInfo | None:
        dates = self.event_dates
        position = max(
            bisect_right(dates, last.end) if last else 0,
            bisect_left(dates, restriction.earliest) if restriction.earliest else 0,
            0 if restriction.catchup else bisect_left(dates, now()),
        )
        return DagRunInfo.exact(dates[position]) if position < len(dates) else None

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        if self.restrict_to_events and self.event_dates:
            run_after = self.event_dates[max(bisect_right(self.event_dates, run_after) - 1, 0)]
        return DataInterval.exact(run_after)


class AssetOrTimeSchedule(Timetable):
    """Runs when its assets have been updated, and by its timetable too."""

    def __init__(self, *, timetable: Timetable, assets: Collection[BaseAsset] | BaseAsset) -> None:
        if not isinstance(timetable, Timetable) or timetable.asset_condition:
            raise TypeError("`timetable` must be a timetable that has no assets of its own.")
        self.timetable = timetable
        self.asset_condition = assets if isinstance(assets, BaseAsset) else AssetAll(*assets)
        self.periodic, self.active_runs_limit = timetable.periodic, timetable.active_runs_limit
        self.can_be_scheduled = timetable.can_be_scheduled

    @property
    def summary(self) -> str:
        return f"{self.asset_condition!r}{f' or {self.timetable.summary}' * self.can_be_scheduled}"

    def next_dagrun_info(self, **arguments: Any) -> DagRunInfo | None:
        return self.timetable.next_dagrun_info(**arguments)

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return self.timetable.infer_manual_data_interval(run_after=run_after)

    def generate_run_id(self, **arguments: Any) -> str:
        return self.timetable.generate_run_id(**arguments)

    def partition_at(self, run_after: datetime) -> Partition | None:
        return self.timetable.partition_at(run_after)

    def shortcut(self, start: DateTime, target: DateTime) -> DateTime:
        return self.timetable.shortcut(start, target)


_NAMED = {None: NullTimetable, "@once": OnceTimetable, "@continuous": ContinuousTimetable}


def create_timetable(schedule: Any, timezone: tzinfo, dialect: Dialect) -> Timetable:
    if isinstance(schedule, Timetable):
        schedule.validate()
        return schedule
    if isinstance(schedule, str | None) and schedule in _NAMED:
        return _NAMED[schedule]()
    if isinstance(schedule, BaseAsset | list | tuple | set):
        return (
            AssetOrTimeSchedule(timetable=NullTimetable(), assets=schedule)
            if schedule
            else NullTimetable()
        )
    from asyncflow.graph import periodic

    if isinstance(schedule, str):
        intervals = dialect.cron_has_intervals
        cron = periodic.CronDataIntervalTimetable if intervals else periodic.CronTriggerTimetable
        return cron(schedule, timezone=timezone)
    from dateutil.relativedelta import relativedelta

    if not isinstance(schedule, timedelta | relativedelta):
        raise TypeError(
            "give a cron expression, a preset, a timedelta, a timetable, assets or None."
        )
    intervals = dialect.deltas_have_intervals
    delta = periodic.DeltaDataIntervalTimetable if intervals else periodic.DeltaTriggerTimetable
    return delta(schedule)
