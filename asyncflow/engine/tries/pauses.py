"""A try that waits, between a sensor's pokes or for a trigger, holding no thread or slot."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any

from asyncflow.core.copying import isolate
from asyncflow.core.errors import AirflowTaskTerminated, TaskDeferralError, TaskDeferralTimeout
from asyncflow.core.states import DEFERRED, RUNNING, UP_FOR_RESCHEDULE
from asyncflow.core.wording import describe
from asyncflow.engine.capacity import slots
from asyncflow.engine.state.phases import SUSPENDING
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
    from asyncflow.engine.tries.attempt import Attempt


async def wait_out(attempt: Attempt, pause: Pause) -> None:
    """Return with the slots taken again, and the try's next step set."""
    instance, run, record = attempt.instance, attempt.owner, attempt.record
    instance.stop_waiting_if_dropped()
    if record.interruption:
        raise record.interruption
    if run.stopper and run.stops(instance):
        raise AirflowTaskTerminated(run.stopper.reason)
    journal, wait = run.bus.journal, record.wait
    may_have_new_timeout = record.is_restored and instance.step.task.takes_signal  # After a deploy.
    is_new = instance.state is RUNNING or not isinstance(pause, PokeAgain) or may_have_new_timeout
    if journal and is_new:
        wait = await journal.pack_wait(record.pauses + 1, pause, run.bus.now())
    record.pauses = attempt.context["task_reschedule_count"] = record.pauses + 1
    record.wait, record.is_paused, attempt.holds_thread = wait, True, False
    if may_have_new_timeout:
        instance.save()
    slots.release(attempt.claim)
    attempt.claim = ()
    if run.phase is SUSPENDING:  # Once it has said what it waits for.
        run.shared.loop.call_soon(instance.suspend, False)
    if isinstance(pause, PokeAgain):
        await _until_next_poke(attempt, pause)
    elif isinstance(pause, TaskDeferred):
        await _until_triggered(attempt, pause)
    await _take_place_again(attempt)
    if instance.state is DEFERRED:
        record.wait = None
        instance.publish(RUNNING, "its trigger has ended")
        if run.bus.journal:
            await run.bus.journal.committed()


async def resume_wait(attempt: Attempt) -> None:
    """The same for a try that was read from a store. A sensor pokes at once."""
    record, bus = attempt.record, attempt.owner.bus
    assert record.wait
    record.pauses = attempt.context["task_reschedule_count"] = record.wait.pauses
    if record.wait.trigger and (journal := bus.journal):
        return await wait_out(attempt, await journal.unpack_wait(record.wait, bus.now()))
    if record.pauses and record.wait.afresh and attempt.instance.state is RUNNING:
        attempt.timed_from = attempt.shared.elapsed() - (bus.now() - record.started)
        if (left := attempt.time_left()) is not None and left <= 0:
            raise attempt.timed_out()
        attempt.write_log("info", "It was parked, so its code is replayed from the start.")
        record.forget_xcoms()
    elif record.wait.afresh:
        _forget_progress(attempt)
    await _take_place_again(attempt)
    if not record.pauses:  # It had not begun.
        record.wait, record.started, attempt.timed_from = None, bus.now(), None
        attempt.instance.save()
    return None


async def _take_place_again(attempt: Attempt) -> None:
    await attempt.await_place()
    await attempt.owner.until_swept()
    if attempt.record.pauses and (left := attempt.time_left()) is not None and left <= 0:
        raise attempt.timed_out()  # While it is still paused, which `soft_fail` does not cover.
    attempt.record.is_paused = False


def _forget_progress(attempt: Attempt) -> None:
    attempt.timed_from = None
    if attempt.record.xcoms:
        attempt.record.forget_xcoms()


@contextmanager
def _resuming_in(attempt: Attempt, seconds: float | None) -> Iterator[None]:
    """In this block its run may be parked, unless going on would repeat a hook."""
    record = attempt.record
    if seconds is not None and record.wait and not attempt.instance.step.prepares:
        record.resumes_at = attempt.instance.graph.bus.now() + seconds
    try:
        yield
    finally:
        record.resumes_at = None


async def _until_next_poke(attempt: Attempt, pause: PokeAgain) -> None:
    # Later pokes publish nothing, so a sensor that waits for days does not fill the history.
    if attempt.instance.state is not UP_FOR_RESCHEDULE:
        attempt.instance.publish(UP_FOR_RESCHEDULE, pause.reason)
    left = None if pause.afresh else attempt.time_left()
    seconds = pause.seconds if left is None else min(pause.seconds, left)
    with _resuming_in(attempt, seconds if pause.is_portable else None):
        if attempt.watch and pause.is_portable:
            await attempt.clock.await_outsider(seconds, attempt.watch.future())
        else:
            await attempt.clock.sleep(seconds, attempt.watch.future() if attempt.watch else None)
    if pause.afresh:
        attempt.start_afresh(attempt.step.changed(begins=True))
        _forget_progress(attempt)
    elif left is not None and (attempt.time_left() or 0) <= 0:
        raise attempt.timed_out()
    elif attempt.step.begins:
        attempt.step = attempt.step.changed(begins=False)


async def _until_triggered(attempt: Attempt, pause: TaskDeferred) -> None:
    waiting = f"waiting for its {type(pause.trigger).__name__}"
    if attempt.instance.state is not DEFERRED:
        attempt.instance.publish(DEFERRED, waiting)
    left, own = (
        attempt.time_left(),
        None if pause.timeout is None else pause.timeout.total_seconds(),
    )
    limit = min((seconds for seconds in (left, own) if seconds is not None), default=None)
    pause.trigger.task_instance = attempt.context["ti"]
    task = attempt.start_on_loop(_first_event(pause.trigger))
    moment = pause.trigger.only_awaited_time()
    longest = moment and min(moment - attempt.clock.now(), math.inf if limit is None else limit)
    with _resuming_in(attempt, longest):
        if limit is None:
            await asyncio.wait([task])
        else:
            ended: asyncio.Future[None] = attempt.shared.loop.create_future()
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
    if step.executor:
        step = step.changed(resumes=(name, kwargs), begins=True)
    else:
        step = step.resumed(name, kwargs, attempt.task)
    if pause.afresh:
        attempt.start_afresh(step)
    else:
        attempt.step = step.changed(begins=False)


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
