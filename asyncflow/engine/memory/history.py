"""The runs that an engine knows without a store: all that are active, and the latest ended ones."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice, takewhile
from operator import attrgetter

from asyncflow.core.states import DagRunType
from asyncflow.engine.control.history import History, Listed
from asyncflow.engine.state.run import RunState
from asyncflow.graph.dag import DAG
from asyncflow.runtime.run_info import RunInfo

_logical_time = attrgetter("logical_time")


class _RunsOfDag:
    def __init__(self) -> None:
        self.by_id: dict[str, RunState] = {}
        self.by_time: dict[float, str] = {}
        self.successes: list[RunInfo] = []
        """In the order of their logical dates."""
        self.active: set[RunState] = set()
        self.kept: RunState | None = None
        """The latest that the history has dropped, if the DAG's next run may ask about it."""

    def note_success(self, info: RunInfo) -> None:
        if self.successes and self.successes[-1].logical_time > info.logical_time:
            insort(self.successes, info, key=_logical_time)
        else:
            self.successes.append(info)

    def forget_success(self, run: RunState) -> None:
        if run.bus.run_state == "success":
            successes, info = self.successes, run.info
            is_first = successes[0] is info
            start = 0 if is_first else bisect_left(successes, info.logical_time, key=_logical_time)
            del successes[successes.index(info, start)]


class MemoryHistory(History):
    def __init__(self, size: int) -> None:
        self._size = size
        self._ended: OrderedDict[RunState, None] = OrderedDict()
        self._dags: dict[str, _RunsOfDag] = {}

    def add(self, run: RunState) -> None:
        info = run.info
        if (runs := self._dags.get(info.dag_id)) is None:
            runs = self._dags[info.dag_id] = _RunsOfDag()
        if run in self._ended or runs.kept is run:
            self._ended.pop(run, None)
            runs.kept = None if runs.kept is run else runs.kept
            runs.forget_success(run)
        runs.active.add(run)
        runs.by_id[info.run_id], runs.by_time[info.logical_time] = run, info.run_id

    def note_end(self, run: RunState) -> None:
        runs = self._dags[run.info.dag_id]
        runs.active.remove(run)
        self._ended[run] = None
        if run.bus.run_state == "success":
            runs.note_success(run.info)
        if len(self._ended) > self._size:
            self._forget(self._ended.popitem(last=False)[0])

    def _forget(self, run: RunState) -> None:
        if (runs := self._dags.get(run.info.dag_id)) is None:
            return
        if run.graph.program.looks_back:
            if runs.kept is None:
                runs.kept = run
                return
            if runs.kept.info.logical_time < run.info.logical_time:
                runs.kept, run = run, runs.kept
        info = run.info
        runs.forget_success(run)
        if runs.by_id.get(info.run_id) is run:  # Or else a newer run has taken its id.
            del runs.by_id[info.run_id]
        if runs.by_time.get(info.logical_time) == info.run_id:
            del runs.by_time[info.logical_time]
        if not (runs.by_id or runs.active or runs.successes):
            del self._dags[info.dag_id]

    def get(self, dag_id: str, run_id: str) -> RunState | None:
        return runs.by_id.get(run_id) if (runs := self._dags.get(dag_id)) else None

    def _runs(self, dag_id: str) -> list[RunState]:
        return list(runs.by_id.values()) if (runs := self._dags.get(dag_id)) else []

    def dag_ids(self) -> list[str]:
        return list(self._dags)

    def info_of(self, dag: DAG, run_id: str) -> RunInfo | None:
        return run.info if (run := self.get(dag.dag_id, run_id)) else None

    def all_of(self, dag_id: str) -> list[RunInfo]:
        return [run.info for run in self._runs(dag_id)]

    def newest(self, dag_id: str, state: str | None, offset: int, limit: int) -> list[Listed]:
        found = (run for run in reversed(self._runs(dag_id)) if state in (None, run.bus.run_state))
        return [Listed.of(r.info, r.bus.run_state) for r in islice(found, offset, offset + limit)]

    def run_id_at(self, dag_id: str, logical_time: float) -> str | None:
        return runs.by_time.get(logical_time) if (runs := self._dags.get(dag_id)) else None

    def ids_before(self, dag_id: str, logical_time: float) -> Iterator[str]:
        earlier = [info for info in self.all_of(dag_id) if info.logical_time < logical_time]
        return (info.run_id for info in sorted(earlier, key=_logical_time, reverse=True))

    def previous(self, info: RunInfo, *, any_type: bool) -> tuple[float, str] | None:
        earlier = (
            (other.logical_time, other.run_id)
            for other in self.all_of(info.dag_id)
            if other.logical_time < info.logical_time
            and (any_type or other.run_type is not DagRunType.MANUAL)
        )
        return max(earlier, default=None)

    def success_before(self, info: RunInfo) -> RunInfo | None:
        successes = runs.successes if (runs := self._dags.get(info.dag_id)) else []
        position = bisect_left(successes, info.logical_time, key=_logical_time)
        return next(iter(successes[position - 1 : position]), None) if position else None

    def is_overtaken(self, info: RunInfo) -> bool:
        others = runs.active if (runs := self._dags.get(info.dag_id)) else ()
        return any(each.started and each.info.logical_time > info.logical_time for each in others)

    def count_unfinished(self, dag_id: str) -> int:
        return len(runs.active) if (runs := self._dags.get(dag_id)) else 0

    def failures_in_a_row(self, dag_id: str, most: int) -> list[float]:
        latest = sorted(self._runs(dag_id), key=attrgetter("info.created"), reverse=True)[:most]
        failed = takewhile(lambda run: run in self._ended and run.bus.run_state == "failed", latest)
        return [run.info.ended or 0 for run in failed]
