"""The runs that an engine knows: all that are active, and a bounded history of ended ones."""

from __future__ import annotations

import threading
from bisect import bisect_left, insort
from collections import OrderedDict, deque
from collections.abc import Collection, Iterator
from itertools import islice, takewhile
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.states import DagRunType
from asyncflow.engine.packing import Packed, free_unless_held

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.host import Host
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.backend import InstanceSummary
    from asyncflow.runtime.run_info import RunInfo

_logical_time = attrgetter("logical_time")


_UNPACKED = 32
"""How many of the latest ended runs stay as they are, as their callers are still looking."""


class Listed(NamedTuple):
    run_id: str
    run_type: str
    state: str
    logical_time: float
    created: float
    ended: float | None


class _RunsOfDag:
    def __init__(self) -> None:
        self.by_id: dict[str, Flow | Packed] = {}
        self.by_time: dict[float, str] = {}
        self.successes: list[RunInfo] = []
        """In the order of their logical dates."""
        self.active: set[Flow] = set()
        self.kept: tuple[RunInfo, bool] | None = None
        """The latest that the history has dropped, if the DAG's next run may ask about it."""

    def forget_success(self, info: RunInfo) -> None:
        is_first = self.successes[0] is info
        start = 0 if is_first else bisect_left(self.successes, info.logical_time, key=_logical_time)
        del self.successes[self.successes.index(info, start)]

    def note_success(self, info: RunInfo) -> None:
        if self.successes and self.successes[-1].logical_time > info.logical_time:
            insort(self.successes, info, key=_logical_time)
        else:
            self.successes.append(info)


class Registry:
    _keeps_last = True

    def __init__(self, host: Host, history: int) -> None:
        self.active: dict[Flow, None] = {}
        self._host = host
        self._history = history
        self._ended: OrderedDict[RunInfo, bool] = OrderedDict()
        """Each with whether it succeeded."""
        self._latest: deque[RunInfo] = deque()
        self._dags: dict[str, _RunsOfDag] = {}
        self._lock = threading.RLock()
        """Held while a run is packed or unpacked, which a task's thread may cause."""

    def add(self, flow: Flow) -> None:
        """A new run, or an ended one that runs again."""
        info = flow.info
        if (runs := self._dags.get(info.dag_id)) is None:
            runs = self._dags[info.dag_id] = _RunsOfDag()
        if self._ended.pop(info, False) or runs.kept == (info, True):
            runs.forget_success(info)
        if runs.kept and runs.kept[0] is info:
            runs.kept = None
        self.active[flow] = None
        runs.active.add(flow)
        runs.by_id[info.run_id], runs.by_time[info.logical_time] = flow, info.run_id

    def retire(self, flow: Flow) -> None:
        del self.active[flow]
        info = flow.info
        runs = self._dags[info.dag_id]
        runs.active.remove(flow)
        succeeded = self._ended[info] = flow.bus.run_state == "success"
        if succeeded:
            runs.note_success(info)
        if len(self._ended) > self._history:
            self._forget(*self._ended.popitem(last=False))
        if self._history > _UNPACKED:
            self._latest.append(info)
            if len(self._latest) > _UNPACKED and (older := self._latest.popleft()) in self._ended:
                self._pack(self._dags[older.dag_id].by_id, older.run_id)

    def _pack(self, by_id: dict[str, Any], run_id: str) -> None:
        if type(by_id[run_id]) is not Packed and (packed := Packed.of(by_id[run_id])):
            with self._lock:
                reference, by_id[run_id] = [by_id[run_id]], packed
                by_id[run_id] = free_unless_held(reference) or packed

    def _forget(self, info: RunInfo, succeeded: bool) -> None:
        runs = self._dags[info.dag_id]
        if self._keeps_last and runs.by_id[info.run_id].program.looks_back:
            if runs.kept is None:
                runs.kept = info, succeeded
                return
            if runs.kept[0].logical_time < info.logical_time:
                runs.kept, (info, succeeded) = (info, succeeded), runs.kept
        if self._history and type(runs.by_id[info.run_id]) is not Packed:
            free_unless_held([runs.by_id.pop(info.run_id)])  # type: ignore[list-item]
        else:
            del runs.by_id[info.run_id]
        if runs.by_time.get(info.logical_time) == info.run_id:
            del runs.by_time[info.logical_time]
        if succeeded:
            runs.forget_success(info)
        if not runs.by_id:
            del self._dags[info.dag_id]

    def get(self, dag_id: str, run_id: str) -> Flow | None:
        by_id = runs.by_id if (runs := self._dags.get(dag_id)) else {}
        with self._lock:
            if isinstance(found := by_id.get(run_id), Packed):
                found = by_id[run_id] = found.unpack(self._host)
        return found

    def info_of(self, dag: DAG, run_id: str) -> RunInfo | None:
        return flow.info if (flow := self.get(dag.dag_id, run_id)) else None

    def run_id_at(self, dag_id: str, logical_time: float) -> str | None:
        return runs.by_time.get(logical_time) if (runs := self._dags.get(dag_id)) else None

    def states(self, dag_id: str, run_id: str, task_id: str | None) -> set[str | None]:
        flow = self.get(dag_id, run_id)
        if flow is None or task_id is None:
            return {flow.bus.run_state} if flow else set()
        return flow.instance_of(task_id).states() if task_id in flow.plan.positions else set()

    def pull(
        self,
        dag_id: str,
        run_id: str,
        task_id: str | None,
        key: str,
        indexes: Collection[int] | None,
    ) -> dict[int, Any]:
        flow = self.get(dag_id, run_id)
        return flow.pull(task_id, key, indexes) if flow else {}

    def in_memory(self, dag_id: str) -> list[RunInfo]:
        runs = self._dags.get(dag_id)
        return [run.info for run in list(runs.by_id.values())] if runs else []

    def newest(self, dag_id: str, state: str | None, offset: int, limit: int) -> list[Listed]:
        runs = self._dags.get(dag_id)
        last_first = reversed(list(runs.by_id.values())) if runs else ()
        listed = (
            Listed(
                info.run_id,
                info.run_type,
                each.run_state,
                info.logical_time,
                info.created,
                info.ended,
            )
            for each in last_first
            if (info := each.info) and state in (None, each.run_state)
        )
        return list(islice(listed, offset, offset + limit))

    def all_of(self, dag_id: str) -> list[RunInfo]:
        """With those that only a store has."""
        return self.in_memory(dag_id)

    def dag_ids(self) -> list[str]:
        return list(self._dags)

    def summaries(self, dag_id: str, run_id: str) -> list[InstanceSummary]:
        return flow.summaries() if (flow := self.get(dag_id, run_id)) else []

    def ids_before(self, dag_id: str, logical_time: float) -> Iterator[str]:
        """A DAG's runs with an earlier logical date, the latest first."""
        earlier = [info for info in self.in_memory(dag_id) if info.logical_time < logical_time]
        return (info.run_id for info in sorted(earlier, key=_logical_time, reverse=True))

    def previous(self, info: RunInfo, *, any_type: bool) -> tuple[float, str] | None:
        """The logical time and id of the run before this one. Manual ones count if `any_type`."""
        earlier = (
            (other.logical_time, other.run_id)
            for other in self.in_memory(info.dag_id)
            if other.logical_time < info.logical_time
            and (any_type or other.run_type is not DagRunType.MANUAL)
        )
        return max(earlier, default=None)

    def is_overtaken(self, info: RunInfo) -> bool:
        """Whether a run with a later logical date is running."""
        others = self._dags[info.dag_id].active
        return any(each.started and each.info.logical_time > info.logical_time for each in others)

    def count_unfinished(self, dag_id: str) -> int:
        return len(runs.active) if (runs := self._dags.get(dag_id)) else 0

    def failures_in_a_row(self, dag_id: str, most: int) -> list[float]:
        """When they ended, for those of the DAG's latest runs that all have failed."""
        latest = sorted(self.in_memory(dag_id), key=attrgetter("created"), reverse=True)[:most]
        failed = takewhile(lambda info: self._ended.get(info) is False, latest)
        return [info.ended or 0 for info in failed]

    def success_before(self, info: RunInfo) -> RunInfo | None:
        successes = runs.successes if (runs := self._dags.get(info.dag_id)) else []
        position = bisect_left(successes, info.logical_time, key=_logical_time)
        return next(iter(successes[position - 1 : position]), None) if position else None
