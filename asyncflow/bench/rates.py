"""Open-loop load: runs arrive on a fixed timetable, whether or not earlier ones have ended."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter

MOST_BACKLOG = 10_000
_TIMER_ERROR = 0.002


async def offer(
    run: Callable[[], Awaitable[object]], rate: float, count: int, backlog: int = MOST_BACKLOG
) -> list[float]:
    """Start `count` runs at `rate` a second. Gives the seconds from when each was due to its end.

    Once `backlog` runs are unfinished no more are started, so fewer latencies mean an overload.
    """
    latencies: list[float] = []

    async def timed(due: float) -> None:
        await run()
        latencies.append(perf_counter() - due)

    async with asyncio.TaskGroup() as group:
        start = perf_counter()
        for number in range(count):
            due = start + number / rate
            # The loop's timers are coarser than a short run, so the last of the wait is polled.
            while (left := due - perf_counter()) > 0:
                await asyncio.sleep(max(left - _TIMER_ERROR, 0))
            if number - len(latencies) >= backlog:
                break
            group.create_task(timed(due))
    return latencies


def takeoff(medians: Mapping[float, float], alone: float) -> float | None:
    """The lowest rate from which on the median latency is far over that of a run by itself."""
    found = None
    for rate in sorted(medians, reverse=True):
        if medians[rate] <= 3 * alone + 0.001:
            break
        found = rate
    return found
