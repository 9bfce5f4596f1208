"""Timetables that repeat: at the ticks of a cron expression, or after each length of time."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Protocol

from asyncflow.core.dates import to_utc, zone_named
from asyncflow.graph.cron import Cron, plain
from asyncflow.graph.timetables import DagRunInfo, DataInterval, TimeRestriction, Timetable, now

if TYPE_CHECKING:
    from dateutil.relativedelta import relativedelta
    from pendulum import DateTime

    Delta = timedelta | relativedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Ticks(Protocol):
    def after(self, moment: datetime) -> datetime: ...

    def before(self, moment: datetime) -> datetime: ...

    def at_or_after(self, moment: datetime) -> datetime: ...

    def at_or_before(self, moment: datetime) -> datetime: ...


class _Steps:
    """Any moment is a tick, and the next is `delta` later. It goes by UTC, whatever the zone."""

    def __init__(self, delta: Delta) -> None:
        if _EPOCH + delta <= _EPOCH:
            raise ValueError("the period must be longer than zero.")
        self.delta = delta

    def after(self, moment: datetime) -> datetime:
        return plain(moment) + self.delta

    def before(self, moment: datetime) -> datetime:
        return plain(moment) - self.delta

    def at_or_after(self, moment: datetime) -> datetime:
        return moment

    at_or_before = at_or_after

    def last_from(self, anchor: datetime, moment: datetime) -> datetime:
        """Counting from `anchor`, the last tick that is not after `moment`."""
        tick = plain(anchor)
        if self.is_fixed:
            length = self.after(tick) - tick
            return tick + (plain(moment) - tick) // length * length
        while self.after(tick) <= moment:
            tick = self.after(tick)
        return tick

    @property
    def is_fixed(self) -> bool:
        parts = ("years", "months", "month", "day", "weekday", "hour", "minute")
        return not any(getattr(self.delta, name, None) for name in parts)


class _Periodic(Timetable):
    ticks: Ticks

    @property
    def summary(self) -> str:
        ticks = self.ticks
        return ticks.expression if isinstance(ticks, Cron) else str(ticks.delta)  # type: ignore[attr-defined]

    def shortcut(self, start: DateTime, target: DateTime) -> DateTime:
        ticks = self.ticks
        nearer = ticks.last_from(start, target) if isinstance(ticks, _Steps) else target
        return max(start, to_utc(nearer))


class _BetweenTicks(_Periodic):
    """A run covers the period from one tick to the next, and is due at its end."""

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        end = self.ticks.at_or_before(run_after)
        return DataInterval.of(self.ticks.before(end), end)

    def previous_date(self, logical_date: DateTime) -> DateTime:
        return to_utc(self.ticks.before(logical_date))

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        ticks, last, starts = self.ticks, last_automated_data_interval, []
        if restriction.earliest:
            starts.append(ticks.at_or_after(restriction.earliest))
        if not restriction.catchup:
            starts.append(ticks.before(self._latest_tick(restriction.earliest)))
        if last:
            start = ticks.at_or_before(last.end)
            starts.append(start if start > last.start else ticks.after(last.start))
        if not starts or (restriction.latest and max(starts) > restriction.latest):
            return None
        return DagRunInfo.interval(max(starts), ticks.after(max(starts)))

    def _latest_tick(self, earliest: datetime | None) -> datetime:
        return self.ticks.at_or_before(now())


class CronDataIntervalTimetable(_BetweenTicks):
    """A run covers the time between two ticks of a cron expression, and is due at the second."""

    def __init__(self, cron: str, timezone: str | tzinfo) -> None:
        self.ticks = Cron(cron, zone_named(timezone))


class DeltaDataIntervalTimetable(_BetweenTicks):
    """A run covers a length of time, and is due at its end."""

    ticks: _Steps

    def __init__(self, delta: Delta) -> None:
        self.ticks = _Steps(delta)

    def _latest_tick(self, earliest: datetime | None) -> datetime:
        return self.ticks.last_from(_EPOCH if self.ticks.is_fixed else earliest or now(), now())


class _AtTicks(_Periodic):
    """A run is due at each tick, and covers the `interval` before it."""

    interval: Delta

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return DataInterval.of(plain(run_after) - self.interval, run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        last, candidates = last_automated_data_interval, []
        if last:
            candidates.append(self.ticks.after(last.end))
        if restriction.earliest:
            candidates.append(self.ticks.at_or_after(restriction.earliest))
        if not candidates:
            candidates.append(self._first_tick())
        if not restriction.catchup:
            candidates.append(self.ticks.at_or_before(now()))
        tick = plain(max(candidates))
        if restriction.latest and tick > restriction.latest:
            return None
        return DagRunInfo.interval(tick - self.interval, tick)

    def _first_tick(self) -> datetime:
        """For a DAG with no start date."""
        return now()


class CronTriggerTimetable(_AtTicks):
    """A run is due at each tick of a cron expression."""

    def __init__(
        self,
        cron: str,
        *,
        timezone: str | tzinfo,
        interval: Delta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        self.ticks = Cron(cron, zone_named(timezone))
        self.interval = interval
        self.run_immediately = run_immediately

    def _first_tick(self) -> datetime:
        """The one that has just passed, if it is recent enough."""
        moment = plain(now())
        past, coming = self.ticks.at_or_before(moment), self.ticks.at_or_after(moment)
        leeway = self.run_immediately
        if not isinstance(leeway, timedelta):
            leeway = coming - past if leeway else max((coming - past) / 10, timedelta(minutes=5))
        return past if moment - past <= leeway else coming


class DeltaTriggerTimetable(_AtTicks):
    """A run is due after each length of time."""

    def __init__(self, delta: Delta, *, interval: Delta = timedelta()) -> None:
        self.ticks = _Steps(delta)
        self.interval = interval


class MultipleCronTriggerTimetable(Timetable):
    """One run at each moment that is a tick of any of the expressions."""

    def __init__(
        self,
        *crons: str,
        timezone: str | tzinfo,
        interval: Delta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        if not crons:
            raise ValueError("MultipleCronTriggerTimetable needs a cron expression.")
        self._each = [
            CronTriggerTimetable(
                c, timezone=timezone, interval=interval, run_immediately=run_immediately
            )
            for c in crons
        ]

    @property
    def summary(self) -> str:
        return ", ".join(each.summary for each in self._each)

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return self._each[0].infer_manual_data_interval(run_after=run_after)

    def shortcut(self, start: DateTime, target: DateTime) -> DateTime:
        return max(start, target)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        last = last_automated_data_interval
        offers = (
            each.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)
            for each in self._each
        )
        runs = [run for run in offers if run]
        missed = [run for run in runs if run.run_after <= now() and not restriction.catchup]
        return max(missed) if missed else min(runs, default=None)


def zone_of(timetable: Timetable) -> tzinfo | None:
    """That of its cron expression, if it has one."""
    timetable = getattr(timetable, "timetable", timetable)
    first = timetable._each[0] if isinstance(timetable, MultipleCronTriggerTimetable) else timetable
    return ticks.timezone if isinstance(ticks := getattr(first, "ticks", None), Cron) else None


def in_words(timetable: Timetable) -> str:
    """Its summary, which for a length of time is only that length."""
    summary, delta = str(timetable.summary), getattr(getattr(timetable, "ticks", None), "delta", "")
    return f"every {summary}" if delta and summary == str(delta) else summary
