"""Whether a failed try is followed by another, and how soon."""

from __future__ import annotations

import asyncio

from asyncflow.core.backoff import backed_off
from asyncflow.core.states import FAILED
from asyncflow.engine.capacity.subtasks import THREAD_WAIT
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.tries import Try
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.graph.arguments import duration
from asyncflow.graph.retry_policy import RetryAction
from asyncflow.runtime.calls import call
from asyncflow.runtime.log import task_logger


async def await_retry(run: RunState, instance: Instance) -> None:
    """If there is to be none after all, the instance fails and its coroutine is cancelled."""
    shared, last = run.shared, instance.last_try
    assert last
    due = shared.elapsed() + (_retry_delay(instance, last) if shared.delays else 0)
    if last.is_restored:
        due -= run.bus.now() - (last.ended or 0)
    place = instance.node.task_id, instance.map_index
    if last.interruption and not await run.stopped_code.wait([place]):
        instance.fail_unless_ended(
            f"{last.reason}, and was still running {THREAD_WAIT:g} s later, so it is not "
            'retried. Only a process (executor="process") can be killed for real.'
        )
        raise asyncio.CancelledError
    last.resumes_at = run.bus.now() + (left := due - shared.elapsed())
    try:
        await shared.clock.sleep(left)
    finally:
        last.resumes_at = None
    if journal := run.bus.journal:  # Only an instance's latest try can be failed for a refusal.
        await journal.committed()


def _retry_delay(instance: Instance, last: Try) -> float:
    task, delay = instance.step.task, instance.step.retry_delay
    if last.retry_delay is not None:
        return last.retry_delay
    factor = task.retry_exponential_backoff
    if factor is True or (factor and task.dag_dialect.backoff_is_flag):
        factor = 2
    if factor <= 0 or factor == 1:
        return delay
    ceiling = task.dag_dialect.longest_backoff
    longest = min(duration(task.max_retry_delay or ceiling), ceiling).total_seconds()
    seed = f"{instance.graph.info.run_id}/{task.task_id}/{instance.map_index}"
    return backed_off(delay, factor, last.number - instance.forgiven, longest, seed)


async def consult_policy(attempt: LocalBackend) -> None:
    """A task's `retry_policy` may call off the retry that is due, or choose its delay."""
    step, record = attempt.step, attempt.record
    assert step.task.retry_policy
    try:
        decision = await call(
            step.task.retry_policy.evaluate,
            exception=record.error,
            try_number=record.number,
            max_tries=step.retries + attempt.instance.forgiven,
            context=attempt.context,
        )
        if decision.action is RetryAction.FAIL:
            record.state = FAILED
            record.reason += f" (not retried: {decision.reason or 'the retry policy says so'})"
        elif decision.action is RetryAction.RETRY and decision.retry_delay is not None:
            record.retry_delay = duration(decision.retry_delay).total_seconds()
    except BaseException:
        task_logger.exception("The retry policy raised, so the usual retries apply.")
