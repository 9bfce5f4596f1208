"""Which instances a clear, a retry or a mark reaches."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator

from asyncflow.core.rules import Role
from asyncflow.core.states import FAILURES, FINISHED, SKIPPED, TaskInstanceState
from asyncflow.engine.state.calls import Called
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.reasons import tasks_heard_by
from asyncflow.engine.state.stages import Stage

Selection = Generator[None, None, dict[Instance, None]]
"""Sliceable that end with the chosen instances."""


def related(
    graph: InstanceGraph, task_id: str | None, map_index: int | None, *, down: bool, up: bool
) -> Iterator[Instance]:
    """A task's instances, and those below or above them. With no task, all."""
    if task_id is None:
        yield from graph.everyone()
        return
    origin = graph[task_id]
    yield from origin.everyone(all=True) if map_index is None else graph.named(task_id, map_index)
    for task in reached(graph, task_id, down=down, up=up):
        is_paired = (
            map_index is not None and map_index >= 0 and task.node.is_paired_with(origin.node)
        )
        yield from [task.at(map_index or 0)] if is_paired else task.everyone(all=False)


def reached(graph: InstanceGraph, task_id: str, *, down: bool, up: bool) -> Iterator[Instance]:
    """The tasks below or above one."""
    nodes = graph.plan.nodes
    for upstream in [way for way, is_asked in ((False, down), (True, up)) if is_asked]:
        found = {task_id}
        for node in reversed(nodes) if upstream else nodes:
            if not found.isdisjoint(node.task.get_direct_relative_ids(not upstream)):
                found.add(node.task_id)
                yield graph.tasks[node.index]


def to_clear(graph: InstanceGraph, instances: Iterable[Instance], only_failed: bool) -> Selection:
    """Never a call, which only its caller can make again."""
    chosen: dict[Instance, None] = {}
    for each in instances:
        is_wanted = each.state in FAILURES if only_failed else each.state is not None
        if is_wanted and type(each) is not Called:
            chosen[each] = None
        yield
    return (yield from completed(graph, chosen))


def to_retry(graph: InstanceGraph) -> Selection:
    """What failed, and what a failure or a cancellation kept from running."""
    chosen: dict[Instance, None] = {}
    has_failure = graph.bus.run_state == "failed"
    for each in (each for each in graph.everyone() if type(each) is not Called):
        has_failure |= each.state in FAILURES
        if each.state in FAILURES or (each.state is SKIPPED and not _stays_skipped(each)):
            chosen[each] = None
        yield
    return (yield from completed(graph, chosen if has_failure else {}))


def reason_for_mark(state: TaskInstanceState) -> str:
    return f"it was marked as {state}"


def _stays_skipped(instance: Instance) -> bool:
    """Another that was skipped without a try is judged anew, and a branch skips it again."""
    if instance.event and instance.event.reason == reason_for_mark(SKIPPED):
        return True
    last = instance.last_try if instance.has_had_a_try else None
    return last is not None and last.state is SKIPPED and last.interruption is None


def completed(graph: InstanceGraph, chosen: dict[Instance, None]) -> Selection:
    """With the others that must run again if those do."""
    for feed in graph.feeds.values():
        if graph.tasks[feed.plan.root.index] in chosen:
            # A stage that has ended without an item would take none of the stream's new ones.
            ended = (each for each in feed.stages if each.items is None and each.state in FINISHED)
            chosen |= dict.fromkeys(ended)
    return (yield from _with_brackets(graph, chosen))


def _with_brackets(graph: InstanceGraph, chosen: dict[Instance, None]) -> Selection:
    """Work that runs again needs its setups again, if their teardowns have had their turn."""
    seen = set()
    for each in list(chosen) if any(node.task.is_setup for node in graph.plan.nodes) else ():
        yield
        key = (each.node, each.map_index if each.node.waits_for_pairs else None)
        if key in seen or each.node.task.is_teardown:
            continue
        seen.add(key)
        setups = [each] if each.node.task.is_setup else []
        for role in Role.UPSTREAM, Role.SETUP:
            above = (task for task in tasks_heard_by(each, role) if task.node.task.is_setup)
            setups += filter(None, (_beside(each, task) for task in above))
        for setup in setups:
            for name in setup.node.task.downstream_task_ids & graph.plan.positions.keys():
                teardown = graph[name].node.task.is_teardown and _beside(setup, graph[name])
                if teardown and teardown.summary() is not None:
                    both = *setup.everyone(all=False), *teardown.everyone(all=False)
                    chosen |= dict.fromkeys(both)
    return chosen


def _beside(instance: Instance, task: Instance) -> Instance | None:
    """At the same index, if they are paired. One that was left in the store is to be forgotten."""
    if not instance.node.is_paired_with(task.node):
        return task
    is_stored = isinstance(task, Stage) and task.stored_among([instance.map_index])
    return None if is_stored else task.at(instance.map_index)


def losers(graph: InstanceGraph, task_id: str) -> list[Instance]:
    """The unfinished tasks above one, from the bottom up, so that no end decides another."""
    above = graph.info.dag.reachable([task_id], upstream=True)
    return [
        each
        for each in reversed(graph.tasks)
        if each.node.task_id in above
        and each.summary() not in FINISHED
        and not each.node.task.is_teardown
    ]
