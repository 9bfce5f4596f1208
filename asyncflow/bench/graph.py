"""The shape of a workflow as plain data, for any engine to run."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from asyncflow.core.errors import ArgumentError
from asyncflow.core.wording import listing

MOST_TASKS, MOST_EDGES = 2_000_000, 5_000_000


class Graph(NamedTuple):
    name: str
    upstreams: dict[str, list[str]]
    """By task. Each task comes after its upstreams."""
    weights: dict[str, float]
    """By task, its work as a multiple of the mean."""

    @property
    def edges(self) -> int:
        return sum(map(len, self.upstreams.values()))

    @property
    def parallelism(self) -> float:
        """All the work over that of the critical path, which bounds the speed-up on any cores."""
        ends: dict[str, float] = {}
        for name, above in self.upstreams.items():
            ends[name] = self.weights[name] + max((ends[each] for each in above), default=0)
        return len(ends) / max(ends.values())


def make_graph(
    name: str,
    upstreams: Mapping[str, Iterable[str]],
    runtimes: Mapping[str, float] | None = None,
) -> Graph:
    """Check the tasks and put them in order. One that has no runtime gets the mean."""
    above = {task: sorted(set(names)) for task, names in upstreams.items()}
    check_size(name, len(above), sum(map(len, above.values())))
    for task, names in above.items():
        if unknown := [each for each in names if each not in above]:
            raise ArgumentError(f"In {name}, `{task}` follows the unknown {listing(unknown)}.")
    if not any(above.values()):
        raise ArgumentError(f"In {name} no task follows another, so there is no hop to measure.")
    try:
        order = list(TopologicalSorter(above).static_order())
    except CycleError as error:
        raise ArgumentError(f"{name} has a cycle through {listing(error.args[1][1:])}.") from None
    weights = dict.fromkeys(order, 1.0)
    if runtimes and (mean := sum(runtimes.values()) / len(runtimes)):
        weights |= {task: seconds / mean for task, seconds in runtimes.items()}
    return Graph(name, {task: above[task] for task in order}, weights)


def check_size(name: str, tasks: int, edges: int) -> None:
    if tasks > MOST_TASKS or edges > MOST_EDGES:
        raise ArgumentError(
            f"{name} is too large: a graph may have {MOST_TASKS:,} tasks and {MOST_EDGES:,} edges."
        )
