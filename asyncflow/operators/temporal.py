"""Waiting for a time, and branching on one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from datetime import UTC, datetime, time, timedelta
from enum import IntEnum
from functools import partial
from typing import Any

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError
from asyncflow.core.states import DagRunType
from asyncflow.graph.arguments import convert
from asyncflow.graph.timetables import DataInterval
from asyncflow.operators.base import by_dialect
from asyncflow.operators.branch import BaseBranchOperator
from asyncflow.operators.sensors import BuiltInSensor, PokeReturnValue
from asyncflow.runtime.context import Context, date_in
from asyncflow.runtime.waiting import (
    BaseTrigger,
    TaskSuccessEvent,
    TriggerEvent,
    current_clock,
    idle_for,
)

_LONGEST_SLEEP = 3600  # So that a change of the wall clock is noticed.


def _now() -> datetime:
    return datetime.fromtimestamp(current_clock().now(), UTC)


class DateTimeTrigger(BaseTrigger):
    """Fires at a moment."""

    def __init__(self, moment: datetime, *, end_from_trigger: bool = False) -> None:
        self.moment = to_utc(moment)
        self.end_from_trigger = end_from_trigger

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "asyncflow.DateTimeTrigger", {
            "moment": self.moment,
            "end_from_trigger": self.end_from_trigger,
        }

    def only_awaited_time(self) -> float | None:
        return self.moment.timestamp() if type(self).__module__ == __name__ else None

    async def run(self) -> AsyncIterator[TriggerEvent]:
        clock = current_clock()
        while (left := self.moment.timestamp() - clock.now()) > 0:
            await idle_for(min(left, _LONGEST_SLEEP))
        yield TaskSuccessEvent() if self.end_from_trigger else TriggerEvent(self.moment)


class TimeDeltaTrigger(DateTimeTrigger):
    """Fires after a length of time."""

    def __init__(self, delta: timedelta, *, end_from_trigger: bool = False) -> None:
        super().__init__(_now() + delta, end_from_trigger=end_from_trigger)


class _MomentSensor(BuiltInSensor):
    """It sleeps until its moment, whatever the `poke_interval`."""

    def moment(self, context: Context) -> datetime:
        raise NotImplementedError

    def _is_only_a_timer(self) -> bool:
        return not self.runs_users_code()

    def _started(self) -> datetime:
        return _now() - timedelta(seconds=self._seconds_waited(True))

    def poke(self, context: Context) -> Any:
        return _now() >= self.moment(context)

    def interval_after(self, pokes: int, context: Context) -> float:
        left = self.moment(context).timestamp() - current_clock().now()
        # A subclass's poke may wait for more than the moment.
        return min(left, _LONGEST_SLEEP) if left > 0 else min(self.poke_interval, 1)


class DateTimeSensor(_MomentSensor):
    """Waits until `target_time`."""

    template_fields: Sequence[str] = ("target_time",)

    def __init__(self, *, target_time: datetime | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_time = target_time

    def moment(self, context: Context) -> datetime:
        moment: datetime = convert(
            "target_time", self.target_time, partial(to_utc, zone=self.dag_dialect.timezone)
        )
        return moment


class TimeSensor(_MomentSensor):
    """Waits for a time of the day on which it starts, in the DAG's time zone."""

    def __init__(self, *, target_time: time, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_time = target_time

    def moment(self, context: Context) -> datetime:
        zone = self.target_time.tzinfo or self.dag.timezone
        return datetime.combine(self._started().astimezone(zone), self.target_time, zone)


def _as_delta(value: Any) -> Any:
    """A number, as a template gives, is minutes."""
    return timedelta(minutes=float(value)) if isinstance(value, int | float | str) else value


class TimeDeltaSensor(_MomentSensor):
    """Waits until `delta` after the end of the run's data interval."""

    template_fields: Sequence[str] = by_dialect(("delta",))

    def __init__(self, *, delta: timedelta | float | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delta = delta

    def moment(self, context: Context) -> datetime:
        moment: datetime = date_in(context, "data_interval_end") + _as_delta(self.delta)
        return moment

    def poke(self, context: Context) -> Any:
        # Airflow's deferrable form has the result True if it never had to wait.
        at_once = self.deferrable and not context.get("task_reschedule_count")
        return super().poke(context) and PokeReturnValue(True, at_once or None)


class WaitSensor(_MomentSensor):
    """Waits for a length of time from its own start."""

    template_fields: Sequence[str] = ("time_to_wait",)

    def __init__(self, *, time_to_wait: timedelta | float | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.time_to_wait = time_to_wait

    def moment(self, context: Context) -> datetime:
        moment: datetime = self._started() + _as_delta(self.time_to_wait)
        return moment


class WeekDay(IntEnum):
    """The days of the week, from Monday as 1."""

    MONDAY = 1
    TUESDAY = 2
    WEDNESDAY = 3
    THURSDAY = 4
    FRIDAY = 5
    SATURDAY = 6
    SUNDAY = 7


WeekDays = str | WeekDay | Collection[str | WeekDay]


def _week_days(given: WeekDays) -> set[WeekDay]:
    days = [given] if isinstance(given, str | WeekDay) else given
    try:
        return {day if isinstance(day, WeekDay) else WeekDay[day.upper()] for day in days}
    except KeyError:
        raise ValueError('give names of days, such as "Monday".') from None


class DayOfWeekSensor(BuiltInSensor):
    """Waits until it is one of the given days of the week."""

    def __init__(
        self, *, week_day: WeekDays, use_task_logical_date: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        convert("week_day", week_day, _week_days)
        self.week_day = week_day
        self.use_task_logical_date = use_task_logical_date

    def poke(self, context: Context) -> bool:
        day = date_in(context) if self.use_task_logical_date else _now()
        return day.isoweekday() in _week_days(self.week_day)


class _BranchOnTime(BaseBranchOperator):
    def __init__(
        self,
        *,
        follow_task_ids_if_true: str | Iterable[str],
        follow_task_ids_if_false: str | Iterable[str],
        use_task_logical_date: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.follow_task_ids_if_true = follow_task_ids_if_true
        self.follow_task_ids_if_false = follow_task_ids_if_false
        self.use_task_logical_date = use_task_logical_date

    def holds_at(self, moment: datetime) -> bool:
        raise NotImplementedError

    def choose_branch(self, context: Context) -> Any:
        now = _now().astimezone(self.dag.timezone)
        holds = self.holds_at(date_in(context) if self.use_task_logical_date else now)
        return self.follow_task_ids_if_true if holds else self.follow_task_ids_if_false


class BranchDayOfWeekOperator(_BranchOnTime):
    """Follows one branch on the given days of the week, and the other on the rest."""

    def __init__(self, *, week_day: WeekDays, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        convert("week_day", week_day, _week_days)
        self.week_day = week_day

    def holds_at(self, moment: datetime) -> bool:
        return moment.isoweekday() in _week_days(self.week_day)


class BranchDateTimeOperator(_BranchOnTime):
    """Each bound is a datetime, a time of day in the DAG's zone, or `None`."""

    def __init__(
        self,
        *,
        target_lower: datetime | time | None,
        target_upper: datetime | time | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if target_lower is None and target_upper is None:
            raise ArgumentError("BranchDateTimeOperator needs target_lower, target_upper or both.")
        self.target_lower = target_lower
        self.target_upper = target_upper

    def holds_at(self, moment: datetime) -> bool:
        def placed(bound: datetime | time | None) -> float:
            if bound is None:
                return moment.timestamp()
            if isinstance(bound, time):
                bound = datetime.combine(
                    moment.astimezone(bound.tzinfo or self.dag.timezone), bound
                )
            return bound.replace(tzinfo=bound.tzinfo or self.dag.timezone).timestamp()

        lower, upper, now = placed(self.target_lower), placed(self.target_upper), moment.timestamp()
        if isinstance(self.target_upper, time) and self.target_lower is not None and upper < lower:
            return now >= lower or now <= upper  # The period passes midnight.
        return lower <= now <= upper


class LatestOnlyOperator(BaseBranchOperator):
    """Skips what is below it in all but the latest scheduled run. A manual run always passes."""

    ui_color = "#e9ffdb"

    def choose_branch(self, context: Context) -> list[str]:
        run, following = context["dag_run"], None
        if run.run_type is not DagRunType.MANUAL:
            ends = (date_in(context, f"data_interval_{end}") for end in ("start", "end"))
            following = self.dag.calendar.following(DataInterval(*ends))
        is_latest = following is None or _now() <= following.data_interval.end
        return sorted(self.downstream_task_ids) if is_latest else []
