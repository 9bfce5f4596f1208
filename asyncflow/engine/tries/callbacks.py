"""The callbacks and e-mail alerts of a task, and the callbacks of a DAG.

With a store, each call is on disk before it is made. So after a restart those that were never made
are made, and one that was cut off is known.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import TotalTimeout
from asyncflow.core.states import FAILED, UP_FOR_RETRY, DagRunState
from asyncflow.engine.capacity import slots
from asyncflow.engine.capacity.subtasks import THREAD_WAIT
from asyncflow.engine.program import ISOLATED, executor_for
from asyncflow.engine.state.callbacks import Inherited, Owed, UnderWay
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.phases import ENDING
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.stopping import CALLBACK_WAIT, await_callbacks
from asyncflow.engine.state.tries import Try
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.executors.local import callback_names, task_callbacks
from asyncflow.graph.arguments import as_list
from asyncflow.graph.dag import DAG
from asyncflow.graph.task import Task
from asyncflow.runtime.calls import is_async, without_blocking

if TYPE_CHECKING:
    from asyncflow.engine.tries.remote import Remote

_Call = tuple[Any, Any]
"""A callback and its argument."""
_Note = Callable[[Owed | None], None]


async def call_back_late(run: RunState, instance: Instance) -> None:
    """For an instance that has no try under way: it was restored, or failed while it waited."""
    if type(owed := instance.graph.owed[instance]) is Inherited:
        if instance.predecessor:
            longest = run.shared.cleanup_timeout + CALLBACK_WAIT
            await asyncio.wait([instance.predecessor], timeout=longest)
        if instance.graph.owed.get(instance) is owed:
            instance.note_callbacks(Owed(owed.position + 1, 0, owed.failure, owed.length))
    record, now = instance.last_try, run.bus.now()
    if failure := instance.graph.owed[instance].failure:
        own = record.callbacks if record else None
        record = Try(instance.try_number, record, now, now, FAILED, failure, TotalTimeout(failure))
        record.callbacks = own
    elif instance.predecessor:  # Its stopped try may still be cleaning up.
        await asyncio.wait([instance.predecessor], timeout=THREAD_WAIT)
    assert record
    earlier, record.called_back_by = record.called_back_by, None
    backend = LocalBackend.of(run, instance, record)
    await call_back_task(backend.inheriting(earlier) if earlier else backend)


async def call_back_task(backend: LocalBackend) -> None:
    """Those that it owes for the state that its try has ended in."""

    step, record, instance = backend.step, backend.record, backend.instance
    owed = instance.graph.owed.get(instance)

    def note(progress: Owed | None) -> None:
        nonlocal owed
        if instance.graph.owed.get(instance) is owed:
            instance.note_callbacks(owed := progress)

    def goes_on() -> bool:
        is_here = not (instance.is_detached or backend.owner.is_settled)
        return is_here and instance.graph.owed.get(instance) is owed

    if instance.is_detached or owed is None:
        return
    calls: list[_Call] = []
    if name := step.callbacks_for(record.state, record.callbacks):
        if record.error is not None:
            backend.context["exception"] = record.error
        if not (calls := _in_children(backend, step.task, name, step.isolates_callbacks)):
            if step.executor or record.callbacks:  # For one that only the operator has.
                _build_operator(backend)
            callbacks = task_callbacks(backend.own_task, name, backend.context)
            calls = [(each, backend.context) for each in callbacks]
    is_failure = record.state in (FAILED, UP_FOR_RETRY)
    if is_failure and step.alerts(record.callbacks) and backend.shared.sends_alerts:
        from asyncflow.engine.tries.alerts import send_alert

        if backend.carried:  # Its try may have changed the address.
            _build_operator(backend)
        calls.insert(0, (send_alert, backend))  # A callback that hangs must not hold it up.
    await _call_in_turn(backend, calls, owed, is_failure, note, goes_on)
    if instance.is_detached:
        record.called_back_by = copy(backend)  # A try drops its own operator as it ends.


def _build_operator(backend: LocalBackend) -> None:
    with suppress(Exception):  # Its try has failed to build it too.
        backend.task


async def call_back_dag(run: RunState) -> None:
    """As in Airflow, the context is that of one task: one that failed, or else the last."""
    caller, owed, dag = asyncio.current_task(), run.owed or Owed(), run.info.dag
    if run.phase is ENDING:
        await await_callbacks(run)
        for instance in list(run.graph.owed):
            await call_back_late(run, instance)
            if run.ending is not caller:
                return
    planned = run.graph.plan.positions
    failed = (e for e in run.graph.current() if e.state is FAILED and e.node.task_id in planned)
    final = run.graph.tasks[len(run.graph.plan.nodes) - 1]
    index = len(final.mapped_items or ()) - 1
    instance = next(failed, None) or await without_blocking(final.at, index)
    last, created = instance.last_try, run.info.created
    times = (last.started, last.ended) if last else (created, created)
    run.note_callback(record := Try(instance.try_number, last, *times))
    backend = LocalBackend.of(run, instance, record)
    backend.run = run.info.under(dag, run.info.input)  # A copy, whose end no clear takes away.
    backend.reported_state = DagRunState.FAILED if owed.failure else DagRunState.SUCCESS
    backend.context["reason"] = owed.failure or "success"
    if owed.failure and last and last.error is not None:
        backend.context["exception"] = last.error
    name = "on_failure_callback" if owed.failure else "on_success_callback"
    is_isolated = executor_for(dag, run.shared.executors.default) == ISOLATED
    calls = _in_children(backend, dag, name, is_isolated) or [
        (each, backend.context) for each in as_list(getattr(dag, name))
    ]
    note = partial(run.note_callbacks, caller)
    await _call_in_turn(
        backend, calls, owed, bool(owed.failure), note, lambda: run.ending is caller
    )
    backend.is_over = record.is_over = True


def _in_children(backend: LocalBackend, owner: Task | DAG, name: str, wanted: bool) -> list[_Call]:
    """None for a DAG that a program has built, whose callbacks are there to act on that program."""
    if not wanted:
        return []
    from asyncflow.engine.tries.remote import Remote
    from asyncflow.engine.tries.shipment import is_as_loaded
    from asyncflow.executors.messages import Callback

    if not is_as_loaded(backend.run.dag):
        return []
    own = owner is backend.step.task and backend.record.callbacks
    if not (backend.remote and backend.remote.stays):
        backend.remote = Remote(backend, ISOLATED)
    return [
        (_InChild(backend.remote, each), Callback(isinstance(owner, DAG), name, position))
        for position, each in enumerate((own or callback_names(owner, [name]))[name])
    ]


class _InChild:
    """The callbacks of one list share a process, which is their try's if that has stayed."""

    def __init__(self, remote: Remote, name: str) -> None:
        self.remote, self.__name__ = remote, name

    async def __call__(self, callback: Any) -> None:
        await self.remote.perform(callback)


async def _call_in_turn(
    backend: LocalBackend,
    calls: list[_Call],
    owed: Owed,
    is_failure: bool,
    note: _Note,
    goes_on: Callable[[], bool],
) -> None:
    """An alarm is better raised twice than not at all. A third time, it may be what crashes."""
    if is_failure and owed.length not in (0, len(calls)):  # Its position is one in another list.
        owed = Owed(failure=owed.failure)
    try:
        for position, (callback, argument) in enumerate(calls[owed.position :], owed.position):
            made = owed.calls if position == owed.position else 0
            if callback and made < (2 if is_failure else 1):
                due = Owed(position, made, owed.failure, len(calls))
                await _call(backend, callback, argument, due, note)
                if not goes_on():
                    break
        else:
            note(None)
        if backend.remote:
            await backend.remote.dismiss()
    finally:
        if backend.remote:
            backend.remote.let_go()


async def _call(
    backend: LocalBackend, callback: Any, argument: Any, owed: Owed, note: _Note
) -> None:
    """It counts as made only once it has its thread or its process, which may take long."""
    run, held_thread, limits = backend.owner, backend.holds_thread, backend.shared.limits
    claim = () if held_thread or is_async(callback) else limits.thread
    remote = callback.remote if type(callback) is _InChild else None
    if remote:
        claim = () if remote.stays else limits.of_place((ISOLATED,))
    note(owed)
    if full := slots.take(claim):
        await run.waiters.wait_for(claim, full)
    try:
        backend.claim, backend.holds_thread = claim, held_thread or bool(claim)
        if remote and not remote.stays:
            await remote.hire()
        note(UnderWay(owed.position, owed.calls + 1, owed.failure, owed.length))
        try:
            if journal := backend.instance.graph.bus.journal:
                await journal.committed()
        except asyncio.CancelledError:
            note(owed)
            raise
        await backend.call_back(callback, argument)
    finally:
        if remote:
            remote.release()
        claim, backend.claim, backend.holds_thread = backend.claim, (), held_thread
        slots.release(claim)
