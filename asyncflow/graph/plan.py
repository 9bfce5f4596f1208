"""A DAG compiled for running: its tasks in order, with edges as positions in that order."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AirflowDagCycleException

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.task import Task


class Node:
    """One task's place in the plan."""

    __slots__ = ("downstream", "index", "rule", "task", "task_id", "upstream")

    def __init__(self, task: Task, index: int, positions: dict[str, int]) -> None:
        self.task = task
        self.task_id = task.task_id
        self.index = index
        self.rule = task.trigger_rule
        self.upstream = tuple(sorted(positions[name] for name in task.upstream_task_ids))
        self.downstream = tuple(sorted(positions[name] for name in task.downstream_task_ids))


class Plan:
    """Its nodes never change. A DAG that is changed gets a new plan, and runs keep their own."""

    def __init__(self, tasks: list[Task]) -> None:
        self.positions = {task.task_id: index for index, task in enumerate(tasks)}
        self.nodes = tuple(Node(task, index, self.positions) for index, task in enumerate(tasks))
        self.deciding = tuple(node.index for node in self.nodes if not node.downstream)
        """The nodes whose failure fails the run."""
        self.derived: dict[object, Any] = {}
        """What higher layers work out once for each plan."""


def compile_plan(dag: DAG) -> Plan:
    """Order the tasks so that each comes after its upstreams, and otherwise as they were made."""
    tasks = dag.tasks
    made = {task.task_id: index for index, task in enumerate(tasks)}
    waiting = [len(task.upstream_task_ids) for task in tasks]
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        task = tasks[heappop(ready)]
        ordered.append(task)
        for name in task.downstream_task_ids:
            waiting[made[name]] -= 1
            if not waiting[made[name]]:
                heappush(ready, made[name])
    if len(ordered) < len(tasks):
        raise _cycle_error(dag, {task.task_id for task in tasks if waiting[made[task.task_id]]})
    return Plan(ordered)


def _cycle_error(dag: DAG, stuck: set[str]) -> AirflowDagCycleException:
    """Every stuck task has a stuck upstream, so a walk upwards must come round."""
    steps: dict[str, int] = {}
    name = min(stuck)
    while name not in steps:
        steps[name] = len(steps)
        name = min(dag.task_dict[name].upstream_task_ids & stuck)
    cycle = list(steps)[steps[name] :][::-1]
    edges = {(cycle[index - 1], cycle[index]): index for index in range(len(cycle))}
    closing = next(edge for edge in reversed(dag.back_edges) if edge in edges)
    path = cycle[edges[closing] :] + cycle[: edges[closing] + 1]
    if len(path) > 20:
        path[10:-9] = [f"({len(path) - 19} more)"]
    message = f"The DAG `{dag.dag_id}` has a cycle: {' >> '.join(path)}"
    return AirflowDagCycleException(message, dag.back_edges[closing])
