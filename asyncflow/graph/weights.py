"""Which of a run's waiting tasks gets a free slot first."""

from __future__ import annotations

from collections import defaultdict
from enum import StrEnum
from typing import TYPE_CHECKING

from asyncflow.graph.sharing import sharing_the_gil

if TYPE_CHECKING:
    from asyncflow.graph.task import Task

EXACT_UP_TO = 5000
"""An exact sum takes quadratic time, so a DAG with more tasks counts only the heaviest path."""


class WeightRule(StrEnum):
    """Whose `priority_weight` adds to a task's own."""

    DOWNSTREAM = "downstream"
    """A task's own `priority_weight`, and that of every task below it."""
    UPSTREAM = "upstream"
    ABSOLUTE = "absolute"


def weights_of(tasks: list[Task], positions: dict[str, int]) -> list[int]:
    """`tasks` are in topological order."""
    sums = {
        rule: _sums(tasks, positions, upstream=rule == WeightRule.UPSTREAM)
        for rule in {task.weight_rule for task in tasks} - {WeightRule.ABSOLUTE}
    }
    return [
        sums[task.weight_rule][index] if task.weight_rule in sums else task.priority_weight
        for index, task in enumerate(tasks)
    ]


def _sums(tasks: list[Task], positions: dict[str, int], upstream: bool) -> list[int]:
    exact = len(tasks) <= EXACT_UP_TO
    # A set of tasks is an integer with a bit for each.
    having_weight: defaultdict[int, int] = defaultdict(int)
    reached = [0] * len(tasks)
    sums = [0] * len(tasks)
    for index in sharing_the_gil(range(len(tasks))[:: 1 if upstream else -1]):
        weight = tasks[index].priority_weight
        nearest = [positions[name] for name in tasks[index].get_direct_relative_ids(upstream)]
        if exact:
            having_weight[weight] |= 1 << index
            reached[index] = 1 << index
            for other in nearest:
                reached[index] |= reached[other]
        if exact and len(nearest) > 1:
            sums[index] = sum(
                w * (reached[index] & having).bit_count() for w, having in having_weight.items()
            )
        else:
            sums[index] = weight + max((sums[other] for other in nearest), default=0)
    return sums
