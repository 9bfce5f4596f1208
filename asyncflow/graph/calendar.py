"""A DAG's runs in time: its timetable, within its own and its tasks' dates."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import DefinitionError
from asyncflow.core.states import DagRunType
from asyncflow.graph.timetables import DagRunInfo, DataInterval, TimeRestriction, asked_at

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG


class Calendar:
    def __init__(self, dag: DAG) -> None:
        self._dag = dag
        starts = [dag.start_date or dag.default_args.get("start_date")]
        starts += [task.start_date for task in dag.tasks]
        ends = [task.end_date for task in dag.tasks]
        earliest = min((to_utc(date) for date in starts if date), default=None)
        latest = dag.end_date or (max(filter(None, ends)) if ends and all(ends) else None)
        self.restriction = TimeRestriction(earliest, to_utc(latest), dag.catchup)

    def after(
        self, last: DataInterval | None, *, catchup: bool | None = None, now: float | None = None
    ) -> DagRunInfo | None:
        """The run that follows the one with the interval `last`."""
        bounds = self.restriction
        token = asked_at.set(now)
        try:
            return self._ask(last, bounds if catchup is None else bounds._replace(catchup=catchup))
        finally:
            asked_at.reset(token)

    def following(self, last: DataInterval) -> DagRunInfo | None:
        """Like `after`, but ignores the DAG's start and end dates."""
        return self._ask(last, TimeRestriction(None, None, True))

    def between(self, first: datetime, last: datetime) -> Iterator[DagRunInfo]:
        """The runs of a catch-up from the DAG's start whose logical dates are in this range."""
        first, last, (start, latest, _) = to_utc(first), to_utc(last), self.restriction
        earliest = self._dag.timetable.shortcut(start or first, first)
        bounds, previous = TimeRestriction(earliest, latest, True), None
        while (run := self._ask(previous, bounds)) and run.logical_date <= last:
            if run.logical_date >= first:
                yield run
            previous = run.data_interval

    def from_moment(self, moment: datetime) -> DagRunInfo | None:
        """The run whose interval is under way at that moment, or else the next."""
        for power in range(28):  # Up to about four years back.
            window = self.between(moment - timedelta(seconds=2**power), moment)
            if earlier := [run for run in window if run.logical_date < moment]:
                if earlier[-1].run_after > moment:
                    return earlier[-1]
                break
        return next(self.between(moment, datetime(8999, 1, 1, tzinfo=UTC)), None)

    def _ask(self, last: DataInterval | None, bounds: TimeRestriction) -> DagRunInfo | None:
        timetable = self._dag.timetable
        answer = timetable.next_dagrun_info(last_automated_data_interval=last, restriction=bounds)
        if answer is None or not 1000 < answer.run_after.year < 8999:  # See `Cron`.
            return None
        interval = DataInterval.of(*answer.data_interval or [answer.run_after] * 2)
        if last and interval.start <= last.start and interval.end <= last.end:
            raise DefinitionError(
                f"The timetable of `{self._dag.dag_id}` does not advance past {last.start}."
            )
        return DagRunInfo(to_utc(answer.run_after), interval)

    def run_id(self, run_type: DagRunType, run: DagRunInfo) -> str:
        by_date = self._dag.dialect.runs_go_by_logical_date
        date = {"logical_date": run.logical_date} if by_date else {"run_after": run.run_after}
        timetable = self._dag.timetable
        return timetable.generate_run_id(run_type=run_type, data_interval=run.data_interval, **date)
