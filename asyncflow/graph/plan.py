"""A DAG compiled for running: its tasks in order, and who listens to whom."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from asyncflow.core.errors import AirflowDagCycleException, DefinitionError
from asyncflow.core.rules import Role, TriggerRule
from asyncflow.graph.brackets import listeners_of_brackets
from asyncflow.graph.feeds import FeedPlan, plan_feeds
from asyncflow.graph.ids import former_ids
from asyncflow.graph.sharing import sharing_the_gil
from asyncflow.graph.weights import weights_of

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.task import Task


class Link(Struct, frozen=True):
    """One node's subscription to another, seen from either end."""

    node: int
    role: Role
    paired: bool
    """Both are in one mapped group or one feed, so each index hears only of the same index."""


class Node:
    """One task's place in the plan."""

    __slots__ = (
        "downstream",
        "expansion",
        "feed",
        "feeds_mapping",
        "index",
        "links",
        "rule",
        "source",
        "sources",
        "task",
        "task_id",
        "upstream",
        "waits_for",
        "waits_for_pairs",
        "weight",
    )

    def __init__(self, task: Task, index: int, positions: dict[str, int], weight: int) -> None:
        self.task = task
        self.task_id = task.task_id
        self.index = index
        self.rule = task.trigger_rule
        self.weight = weight
        group = task.mapped_group
        self.expansion = group.expansion if group else task._expansion
        self.feeds_mapping = False
        """Another task is mapped over its whole result."""
        self.feed: FeedPlan | None = None
        """The feed that it produces as a stream, or that it is a stage of."""
        self.source: Node | None = None
        """For a stage, the task that it is mapped over."""
        self.upstream = tuple(sorted(positions[name] for name in task.upstream_task_ids))
        self.downstream: list[int] = []
        """Its listeners along plain edges, the highest priority first."""
        self.links: tuple[Link, ...] | list[Link] = ()
        """Its other listeners."""
        self.sources: tuple[Link, ...] | list[Link] = ()
        """The nodes that it listens to as setups, or only awaits."""
        self.waits_for = self.waits_for_pairs = 0

    def is_paired_with(self, other: Node) -> bool:
        """Whether their instances go together, index by index."""
        if self.expansion is None or other.expansion is None:
            return False
        return self.expansion is other.expansion or (bool(self.feed) and self.feed is other.feed)

    def listen_to(self, other: Node, role: Role) -> None:
        paired = self.expansion is not None and self.is_paired_with(other)
        if other is self.source and not paired:  # The feed already reports on its source.
            return
        self.waits_for += role.one if role else 1
        if not role and not paired:
            other.downstream.append(self.index)
            return
        self.waits_for_pairs += role.one * paired
        other.links = _appended(other.links, Link(self.index, role, paired))
        if role:
            self.sources = _appended(self.sources, Link(other.index, role, paired))


def _appended(links: tuple[Link, ...] | list[Link], link: Link) -> list[Link]:
    """Most nodes have no links, and share the empty tuple."""
    links = links if isinstance(links, list) else []
    links.append(link)
    return links


class Plan:
    """It never changes. A DAG that is changed gets a new plan, and runs keep their own."""

    def __init__(self, dag: DAG, tasks: list[Task]) -> None:
        self.positions = positions = {task.task_id: index for index, task in enumerate(tasks)}
        weights = weights_of(tasks, positions)
        self.nodes = nodes = tuple(
            Node(task, i, positions, weights[i]) for i, task in enumerate(sharing_the_gil(tasks))
        )
        self.feeds = plan_feeds(dag, nodes, positions)
        by_priority = sorted(nodes, key=lambda node: -node.weight)
        for node in sharing_the_gil(by_priority):
            for index in node.upstream:
                node.listen_to(nodes[index], Role.UPSTREAM)
            for name in node.task._takes_outcomes_of:
                if node.expansion and node.expansion is nodes[positions[name]].expansion:
                    raise DefinitionError(
                        f"`{node.task_id}` takes the outcomes of `{name}`, so it must be outside "
                        "their mapped group.",
                        dag.ids.locations[node.task_id],
                    )
            for output in node.expansion.outputs() if node.expansion else ():
                source = nodes[positions[output.operator.task_id]]
                source.feeds_mapping |= not node.feed and bool(source.expansion or output.is_result)
                node.listen_to(source, Role.AWAITED)
        for listener, source_id, role in listeners_of_brackets(dag):
            nodes[positions[listener]].listen_to(nodes[positions[source_id]], role)
        self.openers = tuple(
            node.index
            for node in by_priority
            if not (node.upstream or node.source) or node.rule is TriggerRule.ALWAYS
        )
        """The nodes that may run before any other has ended."""
        self.mapped = tuple(node.index for node in nodes if node.expansion)
        self.deciding = _deciding(tasks, positions)
        """The nodes whose failure fails the run."""
        self.derived: dict[object, Any] = {}
        """What higher layers work out once for each plan."""


def _deciding(tasks: list[Task], positions: dict[str, int]) -> list[int]:
    """The leaves, as they would be without the teardowns whose failure does not count."""
    uncounted = {t.task_id for t in tasks if t.is_teardown and not t.on_failure_fail_dagrun}
    leaves = [t for t in tasks if t.task_id not in uncounted and t.downstream_task_ids <= uncounted]
    return [positions[t.task_id] for t in leaves or tasks if leaves or not t.downstream_task_ids]


def _check_rules(dag: DAG) -> None:
    for task in sharing_the_gil(dag.tasks):
        if task.trigger_rule is TriggerRule.ALL_SUCCESS or task.is_teardown:
            continue
        if dag.fail_fast and task.trigger_rule is not TriggerRule.ALL_DONE_SETUP_SUCCESS:
            place = "is in a DAG with fail_fast"
        elif setup := next((above for above in task.upstream_list if above.is_setup), None):
            place = f"follows the setup `{setup.task_id}`"
        else:
            continue
        raise DefinitionError(
            f"`{task.task_id}` {place}, so its rule must be all_success, not {task.trigger_rule}.",
            dag.ids.locations[task.task_id],
        )


def _check_former_ids(dag: DAG) -> None:
    """A stored run could not tell which of the two tasks it knows by that id."""
    for task in (each for each in sharing_the_gil(dag.tasks) if each._bounds.renamed_from):
        for name in dag.task_dict.keys() & set(former_ids(task)) - {task.task_id}:
            raise DefinitionError(
                f"`{task.task_id}` is renamed from `{name}`, but the DAG has a task of that id. "
                "Give that one another id, or give `renamed_from` its group's prefix.",
                dag.ids.locations[task.task_id],
            )


def compile_plan(dag: DAG) -> Plan:
    """Order the tasks so that each comes after its upstreams, and otherwise as they were made."""
    tasks = dag.tasks
    made = {task.task_id: index for index, task in enumerate(sharing_the_gil(tasks))}
    waiting = [len(task.upstream_task_ids) for task in sharing_the_gil(tasks)]
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    for _ in sharing_the_gil(tasks):
        if not ready:
            break
        task = tasks[heappop(ready)]
        ordered.append(task)
        for name in task.downstream_task_ids:
            waiting[made[name]] -= 1
            if not waiting[made[name]]:
                heappush(ready, made[name])
    if len(ordered) < len(tasks):
        raise _cycle_error(dag, {task.task_id for task in tasks if waiting[made[task.task_id]]})
    _check_rules(dag)
    _check_former_ids(dag)
    return Plan(dag, ordered)


def _cycle_error(dag: DAG, stuck: set[str]) -> AirflowDagCycleException:
    """Every stuck task has a stuck upstream, so walking upstream must reach a cycle."""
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
