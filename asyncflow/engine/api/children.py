"""Runs that a task has started, as their parent's code and its readers see them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AsyncflowError, CallFailed, RunNotFound
from asyncflow.core.events import Event
from asyncflow.core.states import DagRunState
from asyncflow.engine.api.run import Run
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.state.phases import FOLLOWED
from asyncflow.engine.state.run import RunState
from asyncflow.engine.tries.attempt import Attempt
from asyncflow.engine.tries.built_in import ChildFailed, runner_of
from asyncflow.runtime.backend import CallKey, calling_try

if TYPE_CHECKING:
    from collections.abc import Coroutine

    from asyncflow.graph.dag import DAG

_LOOK_AGAIN = 0.25


class KeyedDag:
    def __init__(self, dag: DAG, key: Any) -> None:
        self._dag, self._key = dag, CallKey(key)

    def call(
        self, *, input: Any = None, conf: Mapping[str, Any] | None = None
    ) -> Coroutine[Any, Any, Run]:
        """As `DAG.call`, but the run is known by the key alone."""
        return call_dag(self._dag, input, conf, self._key)


def call_dag(
    dag: DAG, input: Any, conf: Mapping[str, Any] | None, key: CallKey | None = None
) -> Coroutine[Any, Any, Run]:
    attempt = calling_try(f"{dag.dag_id}.call")
    if not isinstance(attempt, Attempt):
        raise AsyncflowError(
            f'`{dag.dag_id}.call` returns a Run, so it needs a task with executor="local".'
        )

    async def call() -> Run:
        try:
            known_by = key or (dag.dag_id, input, conf)
            run_id = await attempt.call(runner_of(dag), (dag, input, conf), {}, known_by)
            ended_as = DagRunState.SUCCESS
        except CallFailed as failure:
            if not isinstance(failure.__cause__, ChildFailed):
                raise
            run_id, ended_as = failure.__cause__.run_id, DagRunState.FAILED
        parent = attempt.owner
        child = parent.child(dag.dag_id, run_id) or await attempt.storage.find(dag.dag_id, run_id)
        if child is None:
            raise RunNotFound(f"The run {run_id} of `{dag.dag_id}` has been pruned.")
        parent.add_child(child)
        await child.until_swept()
        if (now := child.bus.run_state) is not ended_as and attempt.caller:
            attempt.caller.note_other_end(
                f"its child run {run_id} is no longer {ended_as}, but {now}."
            )
        return Run(child)

    return call()


async def _watch_for_children(run: RunState) -> None:
    """Those that another engine starts give no event here."""
    await storage_of(run).find_children(run)
    while run.bus.key and not run.is_settled:
        await asyncio.sleep(_LOOK_AGAIN)
        if run.ownership is FOLLOWED:
            await storage_of(run).find_children(run)


async def family_events(run: RunState, after: int) -> AsyncIterator[Event]:
    """Each run's in order, and a child's before its parent's end."""
    queue: asyncio.Queue[Event | BaseException | None] = asyncio.Queue(64)
    read_up_to, readers = {run: after}, dict[RunState, asyncio.Task[None]]()

    async def follow(state: RunState) -> None:
        async with asyncio.TaskGroup() as group:

            def adopt(child: RunState) -> None:
                if child is not run and (child not in readers or readers[child].done()):
                    readers[child] = group.create_task(follow(child))

            stop_listening, bus = state.on_child(adopt), state.bus
            watching = group.create_task(_watch_for_children(state))
            try:
                for child in state.children:
                    adopt(child)
                async for event in bus.read(read_up_to.get(state, 0)):
                    if is_last := bus.run_has_ended and event.number == bus.count:
                        await storage_of(state).find_children(state)
                    if own := is_last and [readers[c] for c in state.children if c in readers]:
                        await asyncio.wait(own)
                    read_up_to[state] = event.number
                    await queue.put(event)
            finally:
                stop_listening()
                watching.cancel()

    async def lead() -> None:
        try:
            await follow(run)
            await queue.put(None)
        except* Exception as errors:
            await queue.put(errors.exceptions[0])

    leader = asyncio.create_task(lead())
    try:
        while (event := await queue.get()) is not None:
            if isinstance(event, BaseException):
                raise event
            yield event
    finally:
        leader.cancel()
