"""The engine's side of `OtherRuns`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from asyncflow.core.errors import DagNotFound, RunNotFound
from asyncflow.core.states import DagRunState
from asyncflow.engine.control.operations import operate
from asyncflow.engine.control.requests import Cancel, Clear, Retry
from asyncflow.engine.control.starting import RunRequest, start
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.control.watches import Watch
from asyncflow.engine.state.phases import SUSPENDING
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.stopping import STOPPED_BY_STARTER
from asyncflow.graph.dag import DAG
from asyncflow.graph.task import Task
from asyncflow.graph.timetables import DataInterval
from asyncflow.runtime.backend import InstanceSummary
from asyncflow.runtime.run_info import RunInfo

_LOOK_AGAIN = 1.0


class LocalRuns:
    def __init__(self, caller: RunState, task: Task, on_watch: Callable[[Watch], None]) -> None:
        self._caller, self._task, self._on_watch = caller, task, on_watch
        self._storage = storage_of(caller)
        self._history = self._storage.history

    def dag(self, dag_id: str) -> DAG:
        return self._storage.catalog.find(dag_id)

    def dags(self) -> Mapping[str, DAG]:
        return {self._caller.info.dag_id: self._caller.info.dag, **self._storage.catalog.dags}

    def is_paused(self, dag_id: str) -> bool | None:
        return self._storage.catalog.is_paused(dag_id)

    def find(self, dag_ids: list[str]) -> list[RunInfo]:
        history = self._history
        return [info for name in dag_ids or history.dag_ids() for info in history.all_of(name)]

    def summaries(self, dag_id: str, run_id: str) -> list[InstanceSummary]:
        return self._history.summaries(dag_id, run_id)

    def run_id_at(self, dag_id: str, logical_date: datetime) -> str | None:
        return self._history.run_id_at(dag_id, logical_date.timestamp())

    def states(self, dag_id: str, run_id: str, task_id: str | None) -> set[str | None]:
        if dag := self._storage.catalog.get(dag_id):
            return self._history.states_of(dag, run_id, task_id)
        return self._history.states(dag_id, run_id, task_id)

    def watch(
        self, dag_id: str, logical_dates: Iterable[datetime], task_ids: Iterable[str | None]
    ) -> None:
        names = list(task_ids)
        keys = {(dag_id, date.timestamp(), name) for date in logical_dates for name in names}
        self._on_watch(self._storage.watchlist.add(keys))

    async def start(
        self,
        dag: DAG,
        *,
        conf: Mapping[str, Any] | None,
        run_id: str | None,
        logical_date: datetime | None,
        data_interval: DataInterval | None = None,
        input: Any = None,
    ) -> RunInfo:
        resources = self._caller.info.resources
        request = RunRequest(dag, input, conf, run_id, logical_date, resources, None, data_interval)
        request.make_child_of(self._caller)
        run, _ = await start(self._storage, request)
        self._caller.add_child(run)
        return run.info

    async def run_again(self, dag_id: str, run_id: str, *, only_failed: bool) -> RunInfo:
        run = await self._child(dag_id, run_id)
        if not only_failed:
            await operate(run, Cancel("it is being run again"))
        await operate(run, Retry() if only_failed else Clear())
        return run.info

    async def wait(self, dag_id: str, run_id: str, states: Iterable[str] = ()) -> DagRunState:
        run, wanted = await self._child(dag_id, run_id), set(states)
        if wanted & {DagRunState.QUEUED, DagRunState.RUNNING}:
            async for event in run.bus.read():
                if event.task_id is None and event.state in wanted:
                    return DagRunState(event.state)
        while True:
            await run.wait()
            if run.bus.run_has_ended:
                return run.bus.run_state
            if run.is_settled:  # It is held, and may yet be resumed.
                await asyncio.sleep(_LOOK_AGAIN)

    def cancel(self, dag_id: str, run_id: str) -> None:
        run = self._history.get(dag_id, run_id)
        if run and run.phase is not SUSPENDING:
            run.cancel(STOPPED_BY_STARTER)

    async def _child(self, dag_id: str, run_id: str) -> RunState:
        """A run that this one started is known even once the history has forgotten it."""
        storage = self._storage
        if (run := self._history.get(dag_id, run_id)) is None:
            dag = await storage.read(partial(self._dag_if_known, dag_id))
            resources = self._caller.info.resources
            run = await (
                storage.join(dag, run_id, resources) if dag else storage.find(dag_id, run_id)
            )
        if (run := run or self._caller.child(dag_id, run_id)) is None:
            raise RunNotFound(f"The engine does not know the run {run_id} of `{dag_id}`.")
        self._caller.add_child(run)
        return run

    def _dag_if_known(self, dag_id: str) -> DAG | None:
        subdag: DAG | None = getattr(self._task, "subdag", None)
        with suppress(DagNotFound):
            return subdag if subdag and subdag.dag_id == dag_id else self.dag(dag_id)
        return None
