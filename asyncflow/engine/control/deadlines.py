"""Firing a DAG's deadline alerts. A deadline outlasts its run's failure, and so stands apart."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.dates import iso, to_utc
from asyncflow.core.errors import StoreError
from asyncflow.core.states import DagRunState
from asyncflow.core.wording import describe
from asyncflow.engine.subscribers import logger
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.vault import outside_tasks

if TYPE_CHECKING:
    from asyncflow.engine.control.storage import Storage
    from asyncflow.engine.state.run import RunState
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.run_info import RunInfo

_AFTER_AN_OUTAGE = 1.0


class Deadline(NamedTuple):
    dag_id: str
    run_id: str
    position: int
    """Among its DAG's."""
    due: float


class Deadlines:
    """In memory."""

    def __init__(self, storage: Storage) -> None:
        self._storage, self._shared = storage, storage.shared
        self._awaited: set[Deadline] = set()

    def _start(self, work: Callable[[], Any], description: str | None) -> None:
        (context := Context()).run(outside_tasks.set, self._storage.vault)
        context.run(self._shared.in_background, work(), description)

    def set_for(self, run: RunState) -> None:
        """For one that begins."""
        self._start(partial(self._set, run.info, run.bus.key), "A deadline")

    async def _set(self, info: RunInfo, key: int) -> None:
        def durations(most: int) -> list[float]:
            latest = self._storage.history.newest(info.dag_id, DagRunState.SUCCESS, 0, most)
            return [(each.ended or 0) - each.created for each in latest]

        date = info.logical_time if info.has_dates else None
        for position, alert in enumerate(info.dag.deadlines):
            try:
                due = await self._storage.read(partial(alert.due, info.created, date, durations))
            except Exception as error:
                _complain("could not be set", info.dag_id, info.run_id, error)
            else:
                if due is not None:
                    self.keep(Deadline(info.dag_id, info.run_id, position, due), key, info.dag)

    def keep(self, deadline: Deadline, run_key: int, dag: DAG) -> None:
        self.watch(deadline, dag)

    async def claim(self, deadline: Deadline) -> bool:
        """False if another engine has seen to it."""
        return True

    def watch(self, deadline: Deadline, dag: DAG) -> None:
        if deadline not in self._awaited:
            self._awaited.add(deadline)
            self._start(partial(self._await, deadline, dag), None)

    async def _await(self, deadline: Deadline, dag: DAG) -> None:
        clock = self._shared.clock
        await clock.sleep(max(deadline.due - clock.now(), 0))
        self._start(partial(self._see_to, deadline, dag), "A deadline alert")

    async def _see_to(self, deadline: Deadline, dag: DAG) -> None:
        dag = self._storage.catalog.version(dag.dag_id, dag.version) or dag
        try:
            run = await self._storage.find(deadline.dag_id, deadline.run_id)
            is_ours = await self.claim(deadline)
        except StoreError:
            await asyncio.sleep(_AFTER_AN_OUTAGE)
            return self._start(partial(self._await, deadline, dag), None)
        self._awaited.discard(deadline)
        if not (is_ours and run and deadline.position < len(dag.deadlines)):
            return None
        if run.bus.run_state is DagRunState.SUCCESS and (run.info.ended or 0) <= deadline.due:
            return None
        try:
            await dag.deadlines[deadline.position].fire(dag, _context_of(run, deadline))
        except Exception as error:
            _complain("has failed", deadline.dag_id, deadline.run_id, error)
        return None


def _complain(what: str, dag_id: str, run_id: str, error: Exception) -> None:
    logger.error("A deadline alert of %s %s %s: %s", dag_id, run_id, what, mask(describe(error)))


_UNKNOWN = (
    "bundle_version duration last_scheduling_decision note partition_date triggered_by "
    "triggering_user_name"
)


def _context_of(run: RunState, deadline: Deadline) -> dict[str, Any]:
    info = run.info
    start, end = (e.timestamp() for e in info.data_interval) if info.has_dates else (None, None)
    times = {
        "logical_date": info.logical_time if info.has_dates else None,
        "queued_at": info.created,
        "start_date": run.started,
        "end_date": info.ended,
        "data_interval_start": start,
        "data_interval_end": end,
        "run_after": info.due or info.logical_time,
    }
    facts: dict[str, Any] = {
        "dag_id": info.dag_id,
        "dag_run_id": info.run_id,
        "conf": dict(info.conf),
    }
    facts |= {"state": run.bus.run_state.value, "run_type": info.run_type.value}
    facts |= {"dag_display_name": info.dag.dag_display_name, "dag_versions": []}
    facts |= dict.fromkeys(_UNKNOWN.split()) | {
        "partition_key": info.partition and info.partition[0]
    }
    return {
        "dag_run": facts | {name: iso(time) for name, time in times.items()},
        "deadline": {
            "id": f"{info.dag_id}/{info.run_id}/{deadline.position}",
            "deadline_time": to_utc(deadline.due),
        },
    }
