"""What every timetable is: it says when a DAG's next run is due, and what period that covers."""

from __future__ import annotations

import time
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.dates import to_utc
from asyncflow.core.states import DagRunType

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.core.events import Partition
    from asyncflow.graph.assets import BaseAsset

asked_at: ContextVar[float | None] = ContextVar("asyncflow.asked_at", default=None)
"""The time by the clock of the scheduler that is asking."""


def now() -> DateTime:
    return to_utc(asked_at.get() or time.time())


class DataInterval(NamedTuple):
    start: DateTime
    end: DateTime

    @classmethod
    def exact(cls, at: DateTime) -> DataInterval:
        return cls(at, at)

    @classmethod
    def of(cls, start: datetime | float, end: datetime | float) -> DataInterval:
        return cls(to_utc(start), to_utc(end))


class TimeRestriction(NamedTuple):
    """The bounds on logical dates, and whether runs that were missed are to be made."""

    earliest: DateTime | None
    latest: DateTime | None
    catchup: bool


class DagRunInfo(NamedTuple):
    run_after: DateTime
    data_interval: DataInterval

    @classmethod
    def exact(cls, at: datetime) -> DagRunInfo:
        return cls.interval(at, at)

    @classmethod
    def interval(cls, start: datetime, end: datetime) -> DagRunInfo:
        return cls(to_utc(end), DataInterval.of(start, end))

    @property
    def logical_date(self) -> DateTime:
        return self.data_interval.start


class Timetable:
    """Subclass it and write `next_dagrun_info`."""

    description = ""
    periodic = True
    can_be_scheduled = True
    active_runs_limit: int | None = None
    asset_condition: BaseAsset | None = None

    @property
    def summary(self) -> str:
        return type(self).__name__

    def validate(self) -> None:
        """Called as its DAG is made. It raises if the timetable is wrong."""

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        """The run that follows the one with that interval, or `None` if there is none."""
        raise NotImplementedError(f"{type(self).__name__} must define `next_dagrun_info`.")

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        """The interval of a run that someone starts for the time `run_after`."""
        return DataInterval.exact(run_after)

    def generate_run_id(self, *, run_type: DagRunType, **dates: Any) -> str:
        """It gets `data_interval`, and `logical_date` or `run_after` as the dialect has it."""
        return run_type.generate_run_id(dates.get("logical_date") or dates["run_after"])

    def partition_at(self, run_after: datetime) -> Partition | None:
        """The partition of the run that is due at that time, if its runs have partitions."""
        return None

    def shortcut(self, start: DateTime, target: DateTime) -> DateTime:
        """A start nearer to `target` that gives the same runs from there on, to save iterating."""
        return start

    def previous_date(self, logical_date: DateTime) -> DateTime | None:
        """For Airflow 2's `prev_ds`."""
        return None

    def serialize(self) -> dict[str, Any]:
        """Airflow stores timetables, and a subclass may extend this. We never call it."""
        return {}
