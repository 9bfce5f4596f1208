"""A run as plain data: taking that, and restoring the run from it."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from copy import copy
from typing import NamedTuple

from asyncflow.core.events import Event
from asyncflow.core.states import DagRunState
from asyncflow.engine.capacity.slicer import Sliceable
from asyncflow.engine.program import Program
from asyncflow.engine.state.archive import InStore
from asyncflow.engine.state.callbacks import Owed
from asyncflow.engine.state.calls import CalledTask
from asyncflow.engine.state.contents import Contents
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan
from asyncflow.engine.state.phases import FOLLOWED
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.saved import Call, InstanceSnapshot
from asyncflow.runtime.run_info import RunInfo


class Snapshot(NamedTuple):
    state: DagRunState
    reason: str
    started: float | None
    stop_reasons: tuple[str, ...]
    events: list[Event]
    """The latest. A store has any others."""
    instances: list[InstanceSnapshot]
    archives: dict[str, InStore]
    feeds: dict[str, Contents]
    owed: Owed | None = None
    ready_since: dict[tuple[str | None, int], float] = {}
    """For each unfinished instance, its first event since it last ended or was cleared."""
    keeps_room: bool = False


def take(run: RunState) -> Generator[None, None, Snapshot]:
    """It shares nothing with the run that either will change, and leaves out its calls."""
    graph, instances, archives = run.graph, [], {}
    for task in graph.tasks[: len(graph.plan.nodes)]:
        members = list(task.members.values()) if isinstance(task, Fan) else []
        archive = task.archive if isinstance(task, Fan) else None
        if isinstance(archive, InStore):
            archives[task.node.task_id] = archive.copy()
        elif archive:
            for saved in archive.read(list(archive.indexes())):
                instances.append(saved)
                yield
        for each in (task, *members):
            size = len(each.mapped_items or ()) if each is task else 0
            if last := copy(each.last_try):
                last.xcoms = dict(last.xcoms)
            place = each.node.task_id, each.map_index
            counts = each.cleared_at, each.forgiven, size
            instances.append(
                InstanceSnapshot(*place, each.event, last, *counts, each in graph.cut_off)
            )
            yield
    feeds = {name: feed.contents.copy() for name, feed in graph.feeds.items()}
    head = run.bus.run_state, run.bus.run_reason, run.started, graph.stop_reasons
    return Snapshot(*head, [], instances, archives, feeds)


def restore(
    run: RunState, snapshot: Snapshot, info: RunInfo, program: Program
) -> Generator[None, None, None]:
    """Give the run the snapshot's instances and history, under a DAG that may have changed."""
    run.reopen(snapshot.started, snapshot.owed, snapshot.keeps_room)
    run.inbox = None
    run.bus.go_on_from(snapshot.events[-1].time if snapshot.events else info.created)
    graph = InstanceGraph(run, info, program, snapshot.feeds)
    yield from fill(graph, snapshot)
    yield from _resume_total_timeouts(graph, snapshot.ready_since)
    if run.ownership is not FOLLOWED:  # The replay may publish, and so needs the history.
        run.bus.catch_up(snapshot.events, snapshot.state, snapshot.reason)
    yield from graph.replay()
    run.install(graph)
    if run.ownership is FOLLOWED:
        run.bus.catch_up(snapshot.events, snapshot.state, snapshot.reason)
        run.settle()
    else:
        yield from graph.go_on()
        yield from graph.stop_leftover_calls()


def fill(graph: InstanceGraph, snapshot: Snapshot) -> Sliceable:
    graph.stop_reasons = snapshot.stop_reasons
    for saved in snapshot.instances:
        if isinstance(saved.origin, Call):
            if saved.task_id not in graph:
                graph.called_task(Program.unknown_step(graph.info.dag, saved.task_id))
            if isinstance(called := graph[saved.task_id], CalledTask):
                called.restore_call(saved, saved.origin)
        elif instance := _place_for(graph, saved):
            instance.restore(saved)
        yield
    for task_id, archive in snapshot.archives.items():
        if task_id in graph and isinstance(task := graph[task_id], Fan):
            task.archive = archive


def _place_for(graph: InstanceGraph, saved: InstanceSnapshot) -> Instance | None:
    """`None` if the DAG has changed so that it has no place."""
    if saved.task_id not in graph.plan.positions:
        return None
    task = graph[saved.task_id]
    if not isinstance(task, Fan):
        return task if saved.map_index < 0 and not saved.size else None
    if saved.map_index < 0:
        task.stored_size = saved.size
        return None if saved.last_try else task
    member = task.members[saved.map_index] = task.member_class(task, saved.map_index)
    return member


def _resume_total_timeouts(
    graph: InstanceGraph, since: Mapping[tuple[str | None, int], float]
) -> Sliceable:
    offset = graph.run().shared.elapsed() - graph.bus.now()
    for each in graph.everyone() if since else ():
        began = since.get((each.node.task_id, each.map_index))
        if began and (each.step.total_timeout or each.caller):
            each.start_total_timeout(began + offset)
        yield
