"""Task Bench's minimum effective task granularity, METG(50%), for any engine."""

from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import NamedTuple

_DOUBLINGS, _ENOUGH = 8, 0.7


class Point(NamedTuple):
    work: float
    """Seconds of useful work in the mean task."""
    granularity: float
    """The wall time, times the cores, over the number of tasks."""

    @property
    def efficiency(self) -> float:
        return self.work / self.granularity


class Metg(NamedTuple):
    seconds: float | None
    """The granularity at an efficiency of 50%, if that was reached."""
    curve: list[Point]


async def find_metg(
    wall_time: Callable[[float], Awaitable[float]], tasks: int, cores: float = 1
) -> Metg:
    """`wall_time(work)` runs `tasks` tasks of that many seconds each, and says how long it took."""

    async def point(work: float) -> Point:
        return Point(work, await wall_time(work) * cores / tasks)

    curve = [await point(0)]
    for doubling in range(_DOUBLINGS):
        curve.append(await point(curve[0].granularity / 4 * 2**doubling))
        if curve[-1].efficiency >= _ENOUGH:
            break
    for low, high in pairwise(curve):
        if high.efficiency >= 0.5:
            # Between the two, the time is taken as linear in the work.
            short, over = low.granularity - 2 * low.work, 2 * high.work - high.granularity
            return Metg(2 * (low.work + (high.work - low.work) * short / (short + over)), curve)
    return Metg(None, curve)
