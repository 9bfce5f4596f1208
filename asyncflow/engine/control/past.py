"""`depends_on_past` and `wait_for_downstream`: a task waits for its DAG's previous run."""

from __future__ import annotations

import asyncio
from functools import partial

from asyncflow.core.errors import StoreError
from asyncflow.core.states import FAILED, SKIPPED, SUCCESS
from asyncflow.core.wording import listing
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState
from asyncflow.graph.task import Task

_AFTER_A_PROBLEM = 1.0


async def await_previous_run(run: RunState, instance: Instance) -> None:
    waits, task = instance.graph.past_waits, instance.step.task
    if task.task_id not in waits:
        waits[task.task_id] = _PastWait(run, task)
    wait: _PastWait = waits[task.task_id]
    await wait.has_looked.wait()
    if not wait.watching.done():
        instance.say_it_waits(wait.reason)
    await asyncio.shield(wait.watching)


class _PastWait:
    """One task's wait, which all its mapped instances share."""

    def __init__(self, run: RunState, task: Task) -> None:
        below = sorted(task.downstream_task_ids) if task.wait_for_downstream else []
        self._task_ids = [task.task_id, *below]
        self.reason = ""
        self.has_looked = asyncio.Event()
        self.watching = run.shared.in_background(self._watch(run))
        self.watching.add_done_callback(lambda _: self.has_looked.set())
        run.cancel_at_end(self.watching)

    async def _watch(self, run: RunState) -> None:
        while True:
            try:
                if await self._look(run):
                    return
            except StoreError:  # A task does not fail because its store is away.
                await asyncio.sleep(_AFTER_A_PROBLEM)

    async def _look(self, run: RunState) -> bool:
        """Whether the task may run. If not, it returns once that may have changed."""
        info, storage = run.info, storage_of(run)
        history, any_type = storage.history, not info.dag.catchup
        previous = await storage.read(partial(history.previous, info, any_type=any_type))
        if previous is None:
            return True
        (time, run_id), names = previous, (*self._task_ids, None)
        watch = storage.watchlist.add({(info.dag_id, time, name) for name in names})
        try:
            states = await storage.read(
                lambda: {name: history.states_of(info.dag, run_id, name) for name in names}
            )
            pending = [name for name in self._task_ids if states[name] - {SUCCESS, SKIPPED}]
            if pending:
                self.reason = f"waiting for {listing(pending)} to succeed in the run {run_id}"
                if states[None] & {FAILED, SUCCESS} and not run.stuck.done():
                    run.stuck.set_result(f"{info.run_id} is {self.reason}, which has ended")
                self.has_looked.set()
                await watch.future()
            return not pending
        finally:
            watch.close()
