"""The engine's side of `OtherRuns`."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import DagNotFound, RunNotFound
from asyncflow.core.states import DagRunState

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.services import Services
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.timetables import DataInterval
    from asyncflow.runtime.backend import InstanceSummary
    from asyncflow.runtime.run_info import RunInfo

_LOOK_AGAIN = 1.0


class RunsOfHost:
    def __init__(self, caller: Services) -> None:
        self._caller = caller
        self._host = caller.flow.host

    def dag(self, dag_id: str) -> DAG:
        return self._host.find_dag(dag_id)

    def dags(self) -> Mapping[str, DAG]:
        return {self._caller.run.dag_id: self._caller.run.dag, **self._host.dags}

    def find(self, dag_ids: list[str]) -> list[RunInfo]:
        runs = self._host.runs
        return [info for name in dag_ids or runs.dag_ids() for info in runs.all_of(name)]

    def summaries(self, dag_id: str, run_id: str) -> list[InstanceSummary]:
        return self._host.runs.summaries(dag_id, run_id)

    def run_id_at(self, dag_id: str, logical_date: datetime) -> str | None:
        return self._host.runs.run_id_at(dag_id, logical_date.timestamp())

    def states(self, dag_id: str, run_id: str, task_id: str | None) -> set[str | None]:
        return self._host.runs.states(dag_id, run_id, task_id)

    def watch(
        self, dag_id: str, logical_dates: Iterable[datetime], task_ids: Iterable[str | None]
    ) -> None:
        names, old = list(task_ids), self._caller.watch
        keys = {(dag_id, date.timestamp(), name) for date in logical_dates for name in names}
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
        from asyncflow.engine.starting import RunRequest, start

        resources = self._caller.run.resources
        request = RunRequest(dag, None, conf, run_id, logical_date, resources, None, data_interval)
        request.may_be_refused = False
        flow, _ = await start(self._host, request)
        self._caller.flow.children[flow] = None
        return flow.info

    async def run_again(self, dag_id: str, run_id: str, *, only_failed: bool) -> RunInfo:
        from asyncflow.engine.operations import Cancel, Clear, Retry

        flow = await self._flow(dag_id, run_id)
        if not only_failed:
            await self._host.operate(flow, Cancel("it is being run again"))
        await self._host.operate(flow, Retry() if only_failed else Clear())
        return flow.info

    async def wait(self, dag_id: str, run_id: str, states: Iterable[str] = ()) -> DagRunState:
        flow, wanted = await self._flow(dag_id, run_id), set(states)
        if wanted & {DagRunState.QUEUED, DagRunState.RUNNING}:
            async for event in flow.bus.read():
                if event.task_id is None and event.state in wanted:
                    return DagRunState(event.state)
        while True:
            await flow.ended.wait()
            if flow.bus.run_has_ended:
                return flow.bus.run_state
            if flow.ended.is_set():  # It is held or suspended, and may yet be resumed.
                await asyncio.sleep(_LOOK_AGAIN)

    def cancel(self, dag_id: str, run_id: str) -> None:
        flow = self._host.runs.get(dag_id, run_id)
        if flow and not flow.is_suspended:
            flow.cancel("the task that started it was stopped")

    async def _flow(self, dag_id: str, run_id: str) -> Flow:
        """A run that this one started is known even once the history has forgotten it."""
        host, children = self._host, self._caller.flow.children
        flow = host.runs.get(dag_id, run_id)
        if flow is None and host.keeper:
            dag = await self._caller.in_thread(partial(self._dag_if_known, dag_id), chore=True)
            flow = await host.find(dag_id, run_id, dag, self._caller.run.resources)
        started = (f for f in children if (f.info.dag_id, f.info.run_id) == (dag_id, run_id))
        if (flow := flow or next(started, None)) is None:
            raise RunNotFound(f"The engine does not know the run {run_id} of `{dag_id}`.")
        children[flow] = None
        return flow

    def _dag_if_known(self, dag_id: str) -> DAG | None:
        subdag: DAG | None = getattr(self._caller.instance.node.task, "subdag", None)
        with suppress(DagNotFound):
            return subdag if subdag and subdag.dag_id == dag_id else self.dag(dag_id)
        return None
