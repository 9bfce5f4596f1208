"""Whether a failed try is followed by another, and how soon."""

from __future__ import annotations

from typing import TYPE_CHECKING

from asyncflow.core.backoff import backed_off
from asyncflow.core.states import FAILED
from asyncflow.graph.arguments import duration
from asyncflow.graph.retry_policy import RetryAction
from asyncflow.runtime.calls import call
from asyncflow.runtime.log import task_logger

if TYPE_CHECKING:
    from asyncflow.engine.attempt import Attempt

LONGEST_BACKOFF = 24 * 3600.0


def retry_delay(attempt: Attempt) -> float:
    instance = attempt.instance
    task, delay = instance.step.task, instance.step.retry_delay
    if attempt.retry_delay is not None:
        return attempt.retry_delay
    factor = task.retry_exponential_backoff
    if factor is True or (factor and task.dag_dialect.backoff_is_flag):
        factor = 2
    if factor <= 0 or factor == 1:
        return delay
    longest = duration(task.max_retry_delay or LONGEST_BACKOFF).total_seconds()
    seed = f"{attempt.run.run_id}/{task.task_id}/{instance.map_index}"
    return backed_off(
        delay, factor, attempt.number - instance.forgiven, min(longest, LONGEST_BACKOFF), seed
    )


async def consult_policy(attempt: Attempt) -> None:
    """A task's `retry_policy` may call off the retry that is due, or choose its delay."""
    step = attempt.instance.step
    assert step.task.retry_policy
    try:
        decision = await call(
            step.task.retry_policy.evaluate,
            exception=attempt.error,
            try_number=attempt.number,
            max_tries=step.retries + attempt.instance.forgiven,
            context=attempt.context,
        )
        if decision.action is RetryAction.FAIL:
            attempt.state = FAILED
            attempt.reason += f" (not retried: {decision.reason or 'the retry policy says so'})"
        elif decision.action is RetryAction.RETRY and decision.retry_delay is not None:
            attempt.retry_delay = duration(decision.retry_delay).total_seconds()
    except BaseException:
        task_logger.exception("The retry policy raised, so the usual retries apply.")
