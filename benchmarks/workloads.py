"""Graphs of no-op tasks, and the check that every task ran once and after its upstreams."""

from contextvars import ContextVar
from time import perf_counter_ns

Graph = dict[str, list[str]]
"""Each task's upstreams, in topological order."""

STAMPS: list[tuple[int, str, int, int]] = []
run_number: ContextVar[int] = ContextVar("run_number")


def body(name: str) -> None:
    start = perf_counter_ns()
    STAMPS.append((run_number.get(), name, start, perf_counter_ns()))


def chain(length: int) -> Graph:
    return {f"t{i}": [f"t{i - 1}"] if i else [] for i in range(length)}


def fan(width: int) -> Graph:
    middle = [f"m{i}" for i in range(width)]
    return {"head": [], **{name: ["head"] for name in middle}, "tail": middle}


def take_hops(graph: Graph, runs: int) -> list[float]:
    """Microseconds from each task's last upstream's end to its own start. Empties the stamps."""
    seen = {(run, name): (start, end) for run, name, start, end in STAMPS}
    if not len(STAMPS) == len(seen) == len(graph) * runs:
        raise RuntimeError(f"{len(STAMPS)} calls for {len(graph) * runs} tasks")
    STAMPS.clear()
    hops = [
        (seen[run, name][0] - max(seen[run, upstream][1] for upstream in upstreams)) / 1e3
        for run in range(runs)
        for name, upstreams in graph.items()
        if upstreams
    ]
    if min(hops) < 0:
        raise RuntimeError("a task started before its upstream had ended")
    return hops
