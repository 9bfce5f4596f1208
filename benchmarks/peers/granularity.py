"""METG(50%), by asyncflow's own search."""

from collections.abc import Awaitable, Callable
from runpy import run_path

from benchmarks.peers import CHECKOUT

# By path, since importing its package needs what a peer's environment lacks.
find_metg = run_path(str(CHECKOUT / "asyncflow" / "bench" / "metg.py"))["find_metg"]


async def metg(wall_time: Callable[[float], Awaitable[float]], tasks: int) -> dict:
    await wall_time(0)  # The search scales its steps by its first run, which must not be cold.
    found = await find_metg(wall_time, tasks, cores=1)  # The work holds the GIL.
    return {
        "metg_us": found.seconds and found.seconds * 1e6,
        "curve": [
            {"granularity_us": point.granularity * 1e6, "efficiency": point.efficiency}
            for point in found.curve
        ],
    }
