"""A run as data, with one function to take it and one to restore it."""

from __future__ import annotations

from collections.abc import Generator
from copy import copy
from typing import NamedTuple

from asyncflow.core.events import Event
from asyncflow.core.states import FINISHED, DagRunState
from asyncflow.engine.capacity.slicer import Sliceable
from asyncflow.engine.program import Program
from asyncflow.engine.state.callbacks import Owed
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan, Member
from asyncflow.engine.state.phases import FOLLOWED
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.tries import Try
from asyncflow.runtime.run_info import RunInfo


class InstanceSnapshot(NamedTuple):
    task_id: str
    map_index: int
    event: Event | None
    """Its latest, which holds its state and the reason."""
    last_try: Try | None
    cleared_at: int
    forgiven: int
    size: int
    """For a mapped task itself, into how many instances it has expanded."""
    was_cut_off: bool
    owed: Owed | None = None


class Snapshot(NamedTuple):
    state: DagRunState
    reason: str
    started: float | None
    stop_reasons: tuple[str, ...]
    events: list[Event]
    instances: list[InstanceSnapshot]
    owed: Owed | None = None


def take(run: RunState) -> Generator[None, None, Snapshot]:
    """It shares nothing with the run that either will change."""
    graph, instances = run.graph, []
    for task in graph.tasks:
        members = list(task.members.values()) if isinstance(task, Fan) else []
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
    bus = run.bus
    head = bus.run_state, bus.run_reason, run.started, graph.stop_reasons
    return Snapshot(*head, list(bus.history), instances)


def restore(
    run: RunState, snapshot: Snapshot, info: RunInfo, program: Program
) -> Generator[None, None, None]:
    """Give the run the snapshot's instances and history, under a DAG that may have changed."""
    run.reopen(snapshot.started, snapshot.owed)
    run.bus.go_on_from(snapshot.events[-1].time if snapshot.events else info.created)
    graph = InstanceGraph(run, info, program)
    yield from fill(graph, snapshot)
    yield from _resume_total_timeouts(graph, snapshot.events)
    if run.ownership is not FOLLOWED:  # The replay may publish, and so needs the history.
        run.bus.catch_up(snapshot.events, snapshot.state, snapshot.reason)
    yield from graph.replay()
    run.install(graph)
    if run.ownership is FOLLOWED:
        run.bus.catch_up(snapshot.events, snapshot.state, snapshot.reason)
        run.settle()
    else:
        yield from graph.go_on()


def fill(graph: InstanceGraph, snapshot: Snapshot) -> Sliceable:
    graph.stop_reasons = snapshot.stop_reasons
    for saved in snapshot.instances:
        if instance := _place_for(graph, saved):
            instance.event, instance.last_try = saved.event, saved.last_try
            instance.state = saved.event.state if saved.event else None  # type: ignore[assignment]
            instance.try_number = saved.last_try.number if saved.last_try else 0
            instance.cleared_at, instance.forgiven = saved.cleared_at, saved.forgiven
            if saved.was_cut_off:
                graph.cut_off.add(instance)
            if saved.owed:
                graph.owed[instance] = saved.owed
        yield


def _place_for(graph: InstanceGraph, saved: InstanceSnapshot) -> Instance | None:
    """`None` if the DAG has changed so that it has no place."""
    if saved.task_id not in graph:
        return None
    task = graph[saved.task_id]
    if not isinstance(task, Fan):
        return task if saved.map_index < 0 and not saved.size else None
    if saved.map_index < 0:
        task.stored_size = saved.size
        return None if saved.last_try else task
    member = task.members[saved.map_index] = Member(task, saved.map_index)
    return member


def _resume_total_timeouts(graph: InstanceGraph, events: list[Event]) -> Sliceable:
    """Each began at its instance's first event since that last ended or was cleared."""
    timed = {step.task.task_id for step in graph.program.steps if step.total_timeout}
    since: dict[tuple[str | None, int], float] = {}
    for event in events if timed else ():
        if event.state is None or event.state in FINISHED:
            since.pop((event.task_id, event.map_index), None)
        elif event.task_id in timed:
            since.setdefault((event.task_id, event.map_index), event.time)
        yield
    offset = graph.run().shared.elapsed() - graph.bus.now()
    for each in graph.everyone() if since else ():
        if began := since.get((each.node.task_id, each.map_index)):
            each.start_total_timeout(began + offset)
        yield
