"""A try that waits, between a sensor's pokes or for a trigger, holding no thread or slot."""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AirflowTaskTerminated, TaskDeferralError, TaskDeferralTimeout
from asyncflow.core.states import DEFERRED, RUNNING, UP_FOR_RESCHEDULE
from asyncflow.core.values import isolate
from asyncflow.core.wording import describe
from asyncflow.engine import slots
from asyncflow.engine.leaving import suspend_paused
from asyncflow.runtime.waiting import (
    TRIGGER_FAILED,
    BaseTrigger,
    Pause,
    PokeAgain,
    TaskDeferred,
    TaskEndEvent,
    TriggerEvent,
)

if TYPE_CHECKING:
    from asyncflow.engine.attempt import Attempt
    from asyncflow.store.rows import Wait


async def sit_out(attempt: Attempt, pause: Pause) -> None:
    """Return with the slots taken again, and the try's next step set."""
    instance, flow = attempt.instance, attempt.flow
    if attempt.interruption or flow.stops(instance):
        raise attempt.interruption or AirflowTaskTerminated(flow.halted)
    attempt.pauses += 1
    attempt.context["task_reschedule_count"] = attempt.pauses
    attempt.is_paused, attempt.holds_thread = True, False
    slots.release(attempt.claim)
    attempt.claim = ()
    if flow.bus.journal and (instance.state is RUNNING or not isinstance(pause, PokeAgain)):
        from asyncflow.engine.durable.waits import as_stored

        attempt.wait = as_stored(flow.bus.journal.store, attempt.pauses, pause)
    if flow.is_suspended:  # Once it has said what it waits for.
        flow.loop.call_soon(suspend_paused, instance)
    if isinstance(pause, PokeAgain):
        await _until_next_poke(attempt, pause)
    elif isinstance(pause, TaskDeferred):
        await _until_triggered(attempt, pause)
    await attempt.await_place()
    attempt.is_paused = False
    if instance.state is DEFERRED:
        attempt.wait = None
        flow.bus.publish(instance, RUNNING, "its trigger has ended")
        if flow.bus.journal:
            await flow.bus.journal.committed()


async def sit_out_the_rest(attempt: Attempt, wait: Wait) -> None:
    """The same for a try that was read from a store. A sensor pokes at once."""
    from asyncflow.engine.durable.waits import as_deferral

    attempt.pauses = attempt.context["task_reschedule_count"] = wait.pauses
    if wait.trigger and (journal := attempt.flow.bus.journal):
        return await sit_out(attempt, as_deferral(journal.store, wait))
    if wait.afresh:
        attempt.forget_xcoms()
        attempt.timed_from = None
    await attempt.await_place()
    attempt.is_paused = False
    return None


async def _until_next_poke(attempt: Attempt, pause: PokeAgain) -> None:
    instance = attempt.instance
    # Later pokes publish nothing, so a sensor that waits for days does not fill the history.
    if instance.state is not UP_FOR_RESCHEDULE:
        attempt.flow.bus.publish(instance, UP_FOR_RESCHEDULE, pause.reason)
    left = None if pause.afresh else attempt.time_left()
    seconds = pause.seconds if left is None else min(pause.seconds, left)
    await attempt.clock.sleep(seconds, attempt.watch.future() if attempt.watch else None)
    if pause.afresh:
        attempt.start_afresh(attempt.step.changed(begins=True))
        attempt.forget_xcoms()
        attempt.timed_from = None
    elif left is not None and (attempt.time_left() or 0) <= 0:
        raise attempt.timed_out()
    elif attempt.step.begins:
        attempt.step = attempt.step.changed(begins=False)


async def _until_triggered(attempt: Attempt, pause: TaskDeferred) -> None:
    waiting = f"waiting for its {type(pause.trigger).__name__}"
    if attempt.instance.state is not DEFERRED:
        attempt.flow.bus.publish(attempt.instance, DEFERRED, waiting)
    left, own = (
        attempt.time_left(),
        None if pause.timeout is None else pause.timeout.total_seconds(),
    )
    limit = min((seconds for seconds in (left, own) if seconds is not None), default=None)
    pause.trigger.task_instance = attempt.context["ti"]
    task = attempt.start_on_loop(_first_event(pause.trigger))
    if limit is None:
        await asyncio.wait([task])
    else:
        ended: asyncio.Future[None] = attempt.flow.loop.create_future()
        task.add_done_callback(lambda _: None if ended.done() else ended.set_result(None))
        await attempt.clock.sleep(limit, ended)
    name, kwargs = TRIGGER_FAILED, dict[str, Any]()
    if not task.done():
        task.cancel()
        if limit == left:
            raise attempt.timed_out()
        kwargs["error"] = TaskDeferralTimeout(f"Its trigger did not fire within {limit:g} s.")
    elif (outcome := task.result())[1] is None:
        if isinstance(event := outcome[0], TaskEndEvent):
            for key, value in event.xcoms.items():
                attempt.xcom_push(key, value)
            raise event.ending("its trigger ended it")
        name, kwargs = pause.method_name, isolate(pause.kwargs | {"event": event.payload})
    else:
        kwargs["error"] = TaskDeferralError(f"Its trigger failed with {describe(outcome[1])}")
        kwargs["error"].__cause__ = outcome[1]

    step = attempt.step
    attempt.start_afresh(
        step.changed(resumes=(name, kwargs), begins=True)
        if step.executor
        else step.resumed(name, kwargs, attempt.task)
    )


async def _first_event(trigger: BaseTrigger) -> TriggerEvent:
    try:
        async with aclosing(trigger.run()) as events:  # type: ignore[type-var]
            async for event in events:
                if not isinstance(event, TriggerEvent):
                    raise TaskDeferralError(f"it yielded {event!r}, which is no TriggerEvent.")
                return event
        raise TaskDeferralError("it ended without an event.")
    finally:
        await trigger.cleanup()
