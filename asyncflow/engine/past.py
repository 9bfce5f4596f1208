"""`depends_on_past` and `wait_for_downstream`: a task waits for its DAG's previous run."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from asyncflow.core.states import FAILED, QUEUED, SKIPPED, SUCCESS
from asyncflow.core.wording import listing

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance
    from asyncflow.graph.task import Task


class PastWait:
    """One task's wait, which all its mapped instances share."""

    def __init__(self, flow: Flow, task: Task) -> None:
        self._host, self._info = flow.host, flow.info
        below = sorted(task.downstream_task_ids) if task.wait_for_downstream else []
        self._task_ids = [task.task_id, *below]
        self._reason = ""
        self._flow = flow
        self._watching = self._host.in_background(self._watch()) if self._look() else None

    def _look(self) -> tuple[float, str] | None:
        """The logical time and id of the previous run, if that holds the task up."""
        info, runs = self._info, self._host.runs
        if previous := runs.previous(info, any_type=not info.dag.catchup):
            states = {name: runs.states(info.dag_id, previous[1], name) for name in self._task_ids}
            if pending := [name for name, found in states.items() if found - {SUCCESS, SKIPPED}]:
                self._reason = f"waiting for {listing(pending)} to succeed in the run {previous[1]}"
                if runs.states(info.dag_id, previous[1], None) & {FAILED, SUCCESS}:
                    self._flow.note_stuck(f"{info.run_id} is {self._reason}, which has ended")
                return previous
        return None

    async def _watch(self) -> None:
        while previous := self._look():
            keys = {(self._info.dag_id, previous[0], name) for name in (*self._task_ids, None)}
            watch = self._host.watchlist.add(keys)
            try:
                await watch.future()
            finally:
                watch.close()

    async def until_over(self, instance: Instance) -> None:
        if self._watching and not self._watching.done():
            if instance.state is None:
                instance.flow.bus.publish(instance, QUEUED, self._reason)
            await asyncio.shield(self._watching)

    def cancel(self) -> None:
        if self._watching:
            self._watching.cancel()
