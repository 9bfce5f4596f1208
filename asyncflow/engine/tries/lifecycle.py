"""The coroutine of a task instance: await a verdict, await slots, make a try, publish its end.

A retry runs the same again, in a new asyncio task, so that each try starts from the context
variables of whoever started the run.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from asyncflow.core.rules import Verdict
from asyncflow.core.states import FINISHED, RUNNING, SKIPPED, UP_FOR_RETRY
from asyncflow.core.wording import describe
from asyncflow.engine.capacity.subtasks import THREAD_WAIT
from asyncflow.engine.state.instance import Instance, Rest
from asyncflow.engine.state.mapping import Fan
from asyncflow.engine.state.reasons import explain
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.tries import Try
from asyncflow.engine.subscribers import logger
from asyncflow.engine.tries.attempt import Attempt
from asyncflow.engine.tries.timeouts import LeftBehind


async def run_instance(instance: Instance, run: RunState, rest: Rest | None) -> None:
    instance.on_coroutine_began(not rest)
    is_owing, is_left_behind = instance in instance.graph.owed, False
    try:
        try:
            if rest:
                await rest()
            elif not is_owing:
                if not (instance.verdict or instance.state in FINISHED or instance.is_detached):
                    await instance.await_verdict()
                if run.sweeps:
                    await run.until_swept()
                verdict, step = instance.verdict, instance.step
                if not verdict or instance.state in FINISHED or instance.is_detached:
                    pass
                elif (
                    verdict.state is RUNNING
                    and step.is_direct
                    and not (instance.last_try or instance.is_fan)
                ):  # Most tries wait for slots at most, and so need no frame for the rest.
                    record, info = Try(instance.try_number + 1), instance.graph.info
                    storage: Any = run.storage
                    attempt = Attempt(instance, record, run.shared, storage, info, step)
                    try:
                        if claim := run.limits.while_running(step):
                            attempt.claim = await attempt.await_slots(claim)
                            if run.sweeps:
                                await run.until_swept()
                        await attempt.make(verdict.reason)
                    finally:
                        if attempt.claim:
                            attempt.release_slots()
                else:
                    await _wait_and_try(verdict, instance, run)
        except asyncio.CancelledError:
            instance.fail_unless_ended("its coroutine was cancelled")
        while instance in instance.graph.owed and instance.coroutine and not instance.is_detached:
            from asyncflow.engine.tries.callbacks import call_back_late

            with suppress(asyncio.CancelledError):  # It may owe others by now.
                await call_back_late(run, instance)
    except LeftBehind:
        is_left_behind = True
    except Exception as error:
        logger.exception("The engine failed while running `%s`.", instance.node.task_id)
        instance.note_callbacks(None)
        instance.fail_unless_ended(f"the engine failed: {describe(error)}")
    finally:
        if not is_left_behind:
            instance.on_coroutine_ended(is_owing)


async def run_dag_callbacks(run: RunState) -> None:
    from asyncflow.engine.tries.callbacks import call_back_dag

    await call_back_dag(run)


async def _wait_and_try(verdict: Verdict, instance: Instance, run: RunState) -> None:
    step = instance.step
    if isinstance(instance, Fan) and (verdict.state is RUNNING or instance.items):
        return instance.expand_or_end()
    if step.looks_back and _waits_for_the_past(verdict, instance):
        from asyncflow.engine.control.past import await_previous_run

        await await_previous_run(run, instance)
        await run.until_swept()
    if verdict.state is not RUNNING and not instance.has_had_a_try:
        return instance.publish(verdict.state, explain(instance, verdict))
    if run.stopped_code and step.task.is_teardown:
        await _await_stopped_scope(instance, run)
    if step.task.is_setup and instance.last_try:
        await _await_stopped_teardowns(instance, run)
    if step.total_timeout:
        from asyncflow.engine.tries.deadlines import TaskDeadline

        TaskDeadline(run, instance, step.total_timeout)
    if instance.last_try and not instance.open_try:
        await _await_earlier_try(instance, run)
    attempt = Attempt.next_of(run, instance)
    try:
        is_new = not attempt.record.is_restored
        is_cached = False
        if is_new and step.cache:
            from asyncflow.engine.tries.caching import look_up

            is_cached = await look_up(attempt, step.cache)
        if step.has_own_limits and not is_cached:
            await attempt.await_own_limits()
        if is_new and not (is_cached or attempt.refusal):
            if step.executor:
                await attempt.await_place()
            elif claim := run.limits.while_running(step):
                attempt.claim = await attempt.await_slots(claim)
        if run.sweeps:
            await run.until_swept()
        await attempt.make(verdict.reason)
    finally:
        if attempt.claim or attempt.open_claim:
            attempt.release_slots()
        if attempt.remote and not attempt.is_stopped:  # Or else it may go on in another task.
            attempt.remote.let_go()
    return None


def _waits_for_the_past(verdict: Verdict, instance: Instance) -> bool:
    waits_to_skip = instance.step.task.wait_for_past_depends_before_skipping
    is_held_up = verdict.state is RUNNING or (verdict.state is SKIPPED and waits_to_skip)
    return is_held_up and not instance.has_had_a_try


async def _await_stopped_scope(teardown: Instance, run: RunState) -> None:
    """It must not pull a resource from under code that still uses it."""
    node = teardown.node
    above = (*node.upstream, *(link.node for link in node.sources))
    scope = {teardown.graph.plan.nodes[index].task_id for index in above}
    await run.stopped_code.wait([place for place in run.stopped_code if place[0] in scope])


async def _await_stopped_teardowns(setup: Instance, run: RunState) -> None:
    """One that a clear has stopped must not go on to remove what this makes anew."""
    for name in setup.step.task.downstream_task_ids:
        if (teardown := setup.graph[name]).node.task.is_teardown:
            if not (isinstance(teardown, Fan) and teardown.node.is_paired_with(setup.node)):
                for each in teardown.everyone(all=False):
                    await _await_stopped_try(each, run)
            elif not teardown.is_archived(setup.map_index):
                await _await_stopped_try(teardown.at(setup.map_index), run)


async def _await_earlier_try(instance: Instance, run: RunState) -> None:
    """The delay before a retry, or else the end of the try that a clear has stopped."""
    if instance.state is UP_FOR_RETRY:
        from asyncflow.engine.tries.retries import await_retry

        return await await_retry(run, instance)
    return await _await_stopped_try(instance, run)


async def _await_stopped_try(instance: Instance, run: RunState) -> None:
    if instance.predecessor:
        await asyncio.wait([instance.predecessor], timeout=THREAD_WAIT)
    await run.stopped_code.wait([(instance.node.task_id, instance.map_index)])
