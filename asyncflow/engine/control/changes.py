"""Whether a run can go on under a DAG that has changed since the run began."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping

from asyncflow.core.wording import listing
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.graph.dag import DAG
from asyncflow.graph.plan import Node


def objection(before: Mapping[str, str | None], started: Collection[str], dag: DAG) -> str | None:
    """Why going on might repeat work, or give a wrong result.

    before: the run's tasks, each with the digest of what it is mapped over.
    """
    if taken := [name for name in started if name not in before and name in dag.task_dict]:
        return f"{listing(taken)} had been called, and the DAG has a task of that name now"
    started = [name for name in started if name in before]
    if gone := [name for name in started if name not in dag.task_dict]:
        return f"{listing(gone)} had started, and the DAG has no such task now"
    if new := sorted(dag.reachable(started, upstream=True) - before.keys()):
        return f"the DAG has the new task {listing(new)} above one that had started"
    nodes, positions = dag.plan.nodes, dag.plan.positions
    if remapped := [name for name in started if before[name] != _digest(nodes[positions[name]])]:
        return f"{listing(remapped)} had started, and what it is mapped over has changed"
    return None


def objection_to_swap(
    graph: InstanceGraph, dag: DAG, cleared: Collection[Instance]
) -> Generator[None, None, str | None]:
    """The same for a run in memory, once these instances have been cleared."""
    started: dict[str, None] = {}
    for each in graph.everyone():
        if each.has_had_a_try and each not in cleared:
            started[each.node.task_id] = None
        yield
    return objection({node.task_id: _digest(node) for node in graph.plan.nodes}, started, dag)


def _digest(node: Node) -> str | None:
    from asyncflow.store.graphs import digest_of

    return digest_of(node)
