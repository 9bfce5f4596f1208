"""The tasks that `ti.sleep`, `ti.receive` and a DAG's `call` make calls to."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import (
    AirflowFailException,
    AirflowSkipException,
    AsyncflowError,
    CallFailed,
)
from asyncflow.core.states import DagRunState
from asyncflow.engine.control.inboxes import EXPECTS, RECEIVER
from asyncflow.engine.control.operations import operate
from asyncflow.engine.control.requests import Retry
from asyncflow.engine.control.starting import RunRequest, start
from asyncflow.engine.state.calls import RUN_SUFFIX, Called
from asyncflow.engine.state.phases import SUSPENDING
from asyncflow.engine.state.stopping import STOPPED_BY_PARENT
from asyncflow.engine.tries.replay import SLEEP_KEY, SLEEPER
from asyncflow.graph.inputs import schema_of
from asyncflow.operators.decorators import TaskFactory, task
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.secrets import mask_received
from asyncflow.runtime.waiting import PokeAgain

if TYPE_CHECKING:
    from asyncflow.engine.state.saved import Call
    from asyncflow.engine.tries.attempt import Attempt
    from asyncflow.engine.tries.calls import Caller
    from asyncflow.graph.dag import DAG

_NO_MESSAGE = "no message came in time"
_CLOSE_ENOUGH = 0.01


def _built_in(task_id: str, function: Callable[..., Any]) -> TaskFactory[..., Any]:
    factory = task(function, task_id=task_id, executor="local", on_interrupt="rerun", retries=0)
    factory.is_built_in = True
    return factory


def _own_try() -> tuple[Attempt, Call]:
    attempt: Any = current_try.get()
    return attempt, attempt.instance.call


def _time_left(seconds: float | None) -> float:
    """The deadline that it was first given stands."""
    attempt, call = _own_try()
    if call.due is None and seconds is not None:
        call.since = attempt.now()
        call.due = call.since + seconds
    return math.inf if call.due is None else call.due - attempt.now()


async def _sleep(seconds: float) -> float | None:
    """Returns when it began. If it is made again with a shorter delay, that holds."""
    (attempt, call), left = _own_try(), min(_time_left(seconds), seconds)
    if left > 0:
        call.due = attempt.now() + left
        raise PokeAgain(
            left + 1e-6, afresh=False, reason=f"sleeping for {seconds:g} s", is_portable=True
        )
    return call.since


async def _receive(name: str, model: type | None, timeout: float | None) -> list[Any]:
    """Its result is the message in a list. At the timeout it is skipped."""
    attempt, call = _own_try()
    run, inboxes = attempt.owner, attempt.storage.inboxes

    left, turn = _time_left(timeout), attempt.map_index
    attempt.replace_watch(inboxes.watch(run, name, turn, model, attempt.load))
    if found := await inboxes.take(run, name, turn, call, partial(attempt.write_log, "warning")):
        await without_blocking(mask_received, found, bool(model))
        return found
    if left <= 0:
        raise AirflowSkipException(_NO_MESSAGE)
    # For senders in other processes. A deploy may have changed the model.
    if attempt.is_stored and (not attempt.pauses or attempt.record.is_restored):
        attempt.xcom_push(EXPECTS, {"name": name, "schema": model and schema_of(model)})
        attempt.instance.save()
    raise PokeAgain(
        left + 1e-6, afresh=False, reason=f"waiting for a message `{name}`", is_portable=True
    )


class ChildFailed(AsyncflowError):
    def __init__(self, message: str, run_id: str) -> None:
        super().__init__(message)
        self.run_id = run_id


async def _run_child(dag: DAG, input: Any, conf: Mapping[str, Any] | None) -> str:
    attempt, _ = _own_try()
    parent, instance = attempt.owner, attempt.instance
    assert isinstance(instance, Called)
    if dag.dag_id == parent.info.dag_id and dag.max_active_runs == 1:
        raise AirflowFailException("it could never start: its parent fills max_active_runs (1)")
    run_id = instance.child_run_id
    request = RunRequest(dag, input, conf, run_id, None, parent.info.resources)
    request.make_child_of(parent)

    async def begin() -> Any:
        child = await attempt.storage.join(dag, run_id, parent.info.resources)
        child = (
            child or parent.child(dag.dag_id, run_id) or (await start(attempt.storage, request))[0]
        )
        if instance.cleared_at and child.bus.run_state is DagRunState.FAILED:
            await operate(child, Retry())
        parent.add_child(child)
        return child

    callers = attempt.shared.limits.run_callers
    callers[dag.dag_id, run_id] = instance
    beginning = attempt.shared.in_background(begin())
    try:
        async with attempt.standing_aside(wholly=True):
            with attempt.clock.idling():
                child = await asyncio.shield(beginning)
                state = await attempt.other_runs.wait(dag.dag_id, run_id)
    except asyncio.CancelledError:
        if parent.phase is not SUSPENDING and not instance.is_detached:
            await attempt.storage.cancel(child := await beginning, STOPPED_BY_PARENT)
            await child.until_settled(is_wanted=False)
        raise
    finally:
        if callers.get((dag.dag_id, run_id)) is instance:
            del callers[dag.dag_id, run_id]
        if ended := parent.child(dag.dag_id, run_id):  # Its threads may have outlived it.
            for future in ended.stopped_code.running():
                attempt.own_subtasks().track(future)
    if state is not DagRunState.SUCCESS:
        raise ChildFailed(f"its run {run_id} failed: {child.bus.run_reason}", run_id)
    return run_id


_SLEEP, _RECEIVE = _built_in(SLEEPER, _sleep), _built_in(RECEIVER, _receive)


async def sleep(attempt: Attempt, caller: Caller, seconds: float) -> None:
    """Its record is found by its order, and so may be that of a shorter sleep."""
    if caller.replay:
        caller.replay.skip_to_sleep_of(seconds)
    due = (await caller.call(_SLEEP, (seconds,), {}, SLEEP_KEY) or 0) + seconds
    while (left := due - attempt.now()) > _CLOSE_ENOUGH:
        await caller.call(_SLEEP, (left,), {}, "rest")


async def receive(attempt: Attempt, name: str, model: type | None, timeout: float | None) -> Any:
    """The message in a list, which is empty at the timeout."""
    try:
        return await attempt.call(_RECEIVE, (name, model, timeout), {}, name)
    except CallFailed as failure:
        if str(failure.__cause__) == _NO_MESSAGE:
            return []
        raise


def runner_of(dag: DAG) -> TaskFactory[..., Any]:
    if (key := _run_child) not in dag.plan.derived:
        dag.plan.derived[key] = _built_in(dag.dag_id + RUN_SUFFIX, _run_child)
    factory: TaskFactory[..., Any] = dag.plan.derived[key]
    return factory
