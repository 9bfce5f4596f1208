"""The engine's side of `OtherRuns`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AsyncflowError
from asyncflow.core.states import SUCCESS, DagRunState

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.services import Services
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.timetables import DataInterval
    from asyncflow.runtime.run_info import RunInfo


class RunsOfHost:
    def __init__(self, caller: Services) -> None:
        self._caller = caller
        self._host = caller.flow.host

    def dag(self, dag_id: str) -> DAG:
        return self._host.find_dag(dag_id)

    def run_id_at(self, dag_id: str, logical_date: datetime) -> str | None:
        flow = self._host.runs.at(dag_id, logical_date.timestamp())
        return flow.info.run_id if flow else None

    def states(self, dag_id: str, run_id: str, task_id: str | None) -> set[str | None]:
        flow = self._host.runs.get(dag_id, run_id)
        if flow is None or task_id is None:
            return {flow.bus.run_state} if flow else set()
        return flow.instance_of(task_id).states() if task_id in flow.plan.positions else set()

    def watch(
        self, dag_id: str, logical_dates: Iterable[datetime], task_ids: Iterable[str | None]
    ) -> None:
        names, old = list(task_ids), self._caller.watch
        keys = [(dag_id, date.timestamp(), name) for date in logical_dates for name in names]
        self._caller.watch = self._host.watchlist.add(keys)
        if old:
            old.close()

    async def start(
        self,
        dag: DAG,
        *,
        conf: Mapping[str, Any] | None,
        run_id: str | None,
        logical_date: datetime | None,
        data_interval: DataInterval | None = None,
    ) -> RunInfo:
        flow = self._host.find_run(dag, run_id) or self._host.begin(
            dag, conf, run_id, logical_date, data_interval
        )
        self._caller.flow.children[flow] = None
        return flow.info

    async def run_again(self, dag_id: str, run_id: str, *, only_failed: bool) -> RunInfo:
        from asyncflow.engine.clearing import clear

        flow = self._flow(dag_id, run_id)
        self._caller.flow.children[flow] = None
        if not only_failed:
            flow.cancel("it is being run again")
        await flow.ended.wait()
        clear(flow, [each for each in flow.each() if not (only_failed and each.state is SUCCESS)])
        return flow.info

    async def wait(self, dag_id: str, run_id: str, states: Iterable[str] = ()) -> DagRunState:
        flow, wanted = self._flow(dag_id, run_id), set(states)
        if wanted & {DagRunState.QUEUED, DagRunState.RUNNING}:
            async for event in flow.bus.read():
                if event.task_id is None and event.state in wanted:
                    return DagRunState(event.state)
        await flow.ended.wait()
        return flow.bus.run_state

    def cancel(self, dag_id: str, run_id: str) -> None:
        if flow := self._host.runs.get(dag_id, run_id):
            flow.cancel("the task that started it was stopped")

    def _flow(self, dag_id: str, run_id: str) -> Flow:
        """A run that this one started is known even once the history has forgotten it."""
        started = (
            f
            for f in self._caller.flow.children
            if (f.info.dag_id, f.info.run_id) == (dag_id, run_id)
        )
        if flow := self._host.runs.get(dag_id, run_id) or next(started, None):
            return flow
        raise AsyncflowError(f"The engine does not know the run {run_id} of `{dag_id}`.")
