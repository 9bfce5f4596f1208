"""The runs that an engine knows: all that are active, and a bounded history of ended ones."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from asyncflow.core.states import DagRunState

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.runtime.run_info import RunInfo

_logical_time = attrgetter("logical_time")


class _RunsOfDag:
    def __init__(self) -> None:
        self.by_id: dict[str, Flow] = {}
        self.by_time: dict[float, Flow] = {}
        self.successes: list[RunInfo] = []
        """In the order of their logical dates."""

    def forget_success(self, info: RunInfo) -> None:
        start = bisect_left(self.successes, info.logical_time, key=_logical_time)
        del self.successes[self.successes.index(info, start)]


class Registry:
    def __init__(self, history: int) -> None:
        self.active: dict[Flow, None] = {}
        self._history = history
        self._ended: OrderedDict[Flow, bool] = OrderedDict()
        """Each with whether it succeeded."""
        self._dags: dict[str, _RunsOfDag] = {}

    def add(self, flow: Flow) -> None:
        """A new run, or an ended one that runs again."""
        info = flow.info
        if (runs := self._dags.get(info.dag_id)) is None:
            runs = self._dags[info.dag_id] = _RunsOfDag()
        if self._ended.pop(flow, False):
            runs.forget_success(info)
        self.active[flow] = None
        runs.by_id[info.run_id] = runs.by_time[info.logical_time] = flow

    def retire(self, flow: Flow) -> None:
        del self.active[flow]
        self._ended[flow] = flow.bus.run_state is DagRunState.SUCCESS
        if self._ended[flow]:
            insort(self._dags[flow.info.dag_id].successes, flow.info, key=_logical_time)
        if len(self._ended) > self._history:
            self._forget(*self._ended.popitem(last=False))

    def _forget(self, flow: Flow, succeeded: bool) -> None:
        info, runs = flow.info, self._dags[flow.info.dag_id]
        del runs.by_id[info.run_id]
        if runs.by_time.get(info.logical_time) is flow:
            del runs.by_time[info.logical_time]
        if succeeded:
            runs.forget_success(info)
        if not runs.by_id:
            del self._dags[info.dag_id]

    def get(self, dag_id: str, run_id: str) -> Flow | None:
        runs = self._dags.get(dag_id)
        return runs.by_id.get(run_id) if runs else None

    def run_id_at(self, dag_id: str, logical_time: float) -> str | None:
        flow = runs.by_time.get(logical_time) if (runs := self._dags.get(dag_id)) else None
        return flow.info.run_id if flow else None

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

    def of(self, dag_id: str) -> list[Flow]:
        runs = self._dags.get(dag_id)
        return list(runs.by_id.values()) if runs else []

    def ids_before(self, dag_id: str, logical_time: float) -> Iterator[str]:
        """A DAG's runs with an earlier logical date, the latest first."""
        earlier = [flow for flow in self.of(dag_id) if flow.info.logical_time < logical_time]
        earlier.sort(key=lambda flow: flow.info.logical_time, reverse=True)
        return (flow.info.run_id for flow in earlier)

    def success_before(self, info: RunInfo) -> RunInfo | None:
        successes = runs.successes if (runs := self._dags.get(info.dag_id)) else []
        position = bisect_left(successes, info.logical_time, key=_logical_time)
        return next(iter(successes[position - 1 : position]), None) if position else None
