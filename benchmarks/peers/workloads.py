"""Graphs of no-op tasks, and the check that every task ran once and after its upstreams."""

import asyncio
from collections import Counter
from time import perf_counter_ns
from typing import NamedTuple

Graph = dict[str, list[str]]
"""Each task's upstreams, in topological order."""

Stamp = tuple[str, str, int, int]
"""A run, a task, and its start and end on a clock that all processes share."""

HEAD = "head"
_stamps: list[Stamp] = []


class CheckFailed(Exception):
    pass


class Case(NamedTuple):
    workload: str
    """A "chain" or a "fan" of `size` tasks, or "many": `size` runs of four tasks at once."""
    size: int

    @property
    def name(self) -> str:
        return f"{self.workload}_{self.size}"

    @property
    def runs(self) -> int:
        return self.size if self.workload == "many" else 1

    def graph(self) -> Graph:
        if self.workload == "chain":
            names = [HEAD, *(f"t{i}" for i in range(1, self.size))]
            return {name: [names[i - 1]] if i else [] for i, name in enumerate(names)}
        middle = [f"m{i}" for i in range(self.size if self.workload == "fan" else 2)]
        return {HEAD: [], **{name: [HEAD] for name in middle}, "tail": middle}


def body(run_id: str, name: str, *_upstream_results: object) -> None:
    start = perf_counter_ns()
    _stamps.append((run_id, name, start, perf_counter_ns()))


async def async_body(run_id: str, name: str) -> None:
    if name == HEAD:  # Or an engine could run the graph in order with no task ever waiting.
        await asyncio.sleep(0)
    body(run_id, name)


def take_stamps() -> list[Stamp]:
    taken, _stamps[:] = _stamps[:], []
    return taken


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
