"""Graphs of stand-in tasks, and the check that every task ran once and after its upstreams."""

import asyncio
from collections import Counter
from time import perf_counter_ns, thread_time_ns
from typing import NamedTuple

Graph = dict[str, list[str]]
"""Each task's upstreams, in topological order."""

Stamp = tuple[str, str, int, int]
"""A run, a task, and its start and end on a clock that all processes share."""

HEAD = "head"
WIDTH = 4
ROOTS = {HEAD, *(f"t0_{column}" for column in range(WIDTH))}
_stamps: list[Stamp] = []
_work_ns = 0


class CheckFailed(Exception):
    pass


class Case(NamedTuple):
    workload: str
    """Of `size` tasks, a "chain" or a "fan" of empty ones, a "real" chain, or a "metg" stencil.
    Of `size` runs at once, "many" of four empty tasks, or a "service", which has no graph."""
    size: int

    @property
    def name(self) -> str:
        return f"{self.workload}_{self.size}"

    @property
    def runs(self) -> int:
        return self.size if self.workload == "many" else 1

    def graph(self) -> Graph:
        if self.workload == "metg":
            return stencil(self.size // WIDTH)
        if self.workload in ("chain", "real"):
            names = [HEAD, *(f"t{i}" for i in range(1, self.size))]
            return {name: [names[i - 1]] if i else [] for i, name in enumerate(names)}
        middle = [f"m{i}" for i in range(self.size if self.workload == "fan" else 2)]
        return {HEAD: [], **{name: [HEAD] for name in middle}, "tail": middle}


def stencil(steps: int) -> Graph:
    return {
        f"t{step}_{column}": [
            f"t{step - 1}_{above}" for above in range(WIDTH) if step and abs(above - column) <= 1
        ]
        for step in range(steps)
        for column in range(WIDTH)
    }


def set_work(seconds: float) -> None:
    global _work_ns
    _work_ns = round(seconds * 1e9)


def body(run_id: str, name: str, *_upstream_results: object) -> None:
    start = perf_counter_ns()
    if _work_ns:  # By CPU time, so that waiting for the GIL or a core is not counted as work.
        enough = thread_time_ns() + _work_ns
        while thread_time_ns() < enough:
            pass
    _stamps.append((run_id, name, start, perf_counter_ns()))


async def async_body(run_id: str, name: str) -> None:
    if name in ROOTS:  # Or an engine could run the graph in order with no task ever waiting.
        await asyncio.sleep(0)
    body(run_id, name)


def stamp(run_id: str, name: str, start: int) -> None:
    _stamps.append((run_id, name, start, perf_counter_ns()))


def take_stamps() -> list[Stamp]:
    taken, _stamps[:] = _stamps[:], []
    return taken


def sinks(graph: Graph) -> list[str]:
    """The tasks that none follows, for peers that run only what is asked for."""
    followed = {upstream for upstreams in graph.values() for upstream in upstreams}
    return [name for name in graph if name not in followed]


def levels(graph: Graph) -> list[list[str]]:
    """Tasks by depth, for peers whose workflows are plain code."""
    depths: dict[str, int] = {}
    by_depth: dict[int, list[str]] = {}
    for name, upstreams in graph.items():
        depths[name] = 1 + max((depths[upstream] for upstream in upstreams), default=0)
        by_depth.setdefault(depths[name], []).append(name)
    return list(by_depth.values())


def checked_hops(graph: Graph, run_ids: list[str], stamps: list[Stamp]) -> list[float]:
    """Microseconds from the end of each task's last upstream to its own start."""
    expected = Counter((run_id, name) for run_id in run_ids for name in graph)
    called = Counter((run_id, name) for run_id, name, _, _ in stamps)
    if called != expected:
        missing, extra = (expected - called).total(), (called - expected).total()
        raise CheckFailed(f"of {len(expected)} calls, {missing} missing and {extra} extra")
    starts = {(run_id, name): start for run_id, name, start, _ in stamps}
    ends = {(run_id, name): end for run_id, name, _, end in stamps}
    hops = [
        (starts[run_id, name] - max(ends[run_id, upstream] for upstream in upstreams)) / 1e3
        for run_id in run_ids
        for name, upstreams in graph.items()
        if upstreams
    ]
    if min(hops) < 0:
        raise CheckFailed("a task started before its upstream had ended")
    return hops


def check_work(stamps: list[Stamp], seconds: float) -> None:
    # A little less will do, since the work and the stamps go by different clocks.
    if any(end - start < 0.9 * seconds * 1e9 for _, _, start, end in stamps):
        raise CheckFailed("a task did less than its work")
