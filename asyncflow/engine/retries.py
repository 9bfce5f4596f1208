"""How long a task waits before its next try."""

import zlib

from asyncflow.graph.task import Task

LONGEST_BACKOFF = 24 * 3600.0


def retry_delay(task: Task, failed_try: int, seed: str) -> float:
    """With backoff the delay grows with each try, and is then stretched by up to as much again.

    The stretch depends only on `seed`, and keeps tasks that failed together from retrying together.
    """
    delay = task.retry_delay.total_seconds()
    factor = task.retry_exponential_backoff
    if factor is True or (factor and task.dag_dialect.backoff_is_flag):
        factor = 2
    if factor <= 0 or factor == 1:
        return delay
    try:
        delay *= float(factor) ** (failed_try - 1)
    except OverflowError:
        delay = LONGEST_BACKOFF
    delay *= 1 + zlib.crc32(f"{seed}/{failed_try}".encode()) / 2**32
    longest = task.max_retry_delay.total_seconds() if task.max_retry_delay else LONGEST_BACKOFF
    return min(delay, longest, LONGEST_BACKOFF)
