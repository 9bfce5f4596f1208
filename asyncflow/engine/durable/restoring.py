"""A run as the store has it, put back into instances."""

from __future__ import annotations

from collections import Counter
from time import time
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.errors import AirflowTaskTerminated, StoredError
from asyncflow.core.events import Event
from asyncflow.core.states import FINISHED, RUNNING, DagRunState, TaskInstanceState
from asyncflow.core.values import Undecodable
from asyncflow.core.wording import listing
from asyncflow.engine.attempt import Attempt
from asyncflow.engine.durable.inputs import unpack_inputs
from asyncflow.engine.mapping import Fan, Member
from asyncflow.engine.resources import loss_of
from asyncflow.runtime.orphans import marked_processes
from asyncflow.runtime.run_info import LOST, RunInfo
from asyncflow.store import codec
from asyncflow.store.graphs import Shape, read_shape, snapshot_of
from asyncflow.store.rows import Inputs, RunRow, TryDetail, TryRow, unpack
from asyncflow.store.store import Store

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance
    from asyncflow.engine.program import Program
    from asyncflow.graph.dag import DAG

_NO_DETAIL = TryDetail()


class Saved(NamedTuple):
    row: RunRow
    shape: Shape
    inputs: Inputs | Undecodable
    tries: list[tuple[TryRow, dict[str, Any]]]
    """Each with its XComs."""
    events: list[Event]
    orphans: set[str]


def xcoms_of(row: TryRow) -> dict[str, Any]:
    encoded = unpack(row.xcoms, dict[str, bytes]) if row.xcoms else {}
    return {key: codec.decode_or_mark(data) for key, data in encoded.items()}


def read(store: Store, key: int, reader: str) -> Saved | None:
    """It blocks, so it is for a thread."""
    if (found := store.load(key)) is None:
        return None
    row, graph, tries, events = found
    has_open_try = row.owner == reader and any(each.started and not each.ended for each in tries)
    orphans = set(marked_processes().values()) if has_open_try else set()
    return Saved(
        row,
        read_shape(graph),
        unpack_inputs(store, row),
        [(each, xcoms_of(each)) for each in tries],
        events,
        orphans,
    )


def objection(saved: Saved, dag: DAG) -> str | None:
    """Why going on under this DAG might repeat work, or give a wrong result."""
    before = {task.task_id: task for task in saved.shape.tasks}
    latest = {(row.task_id, row.map_index): (row, xcoms) for row, xcoms in saved.tries}
    started = {
        row.task_id: None
        for row, _ in latest.values()
        if row.number > row.cleared_at and row.task_id in before
    }
    if gone := [name for name in started if name not in dag.task_dict]:
        return f"{listing(gone)} had started, and the DAG has no such task now"
    if new := sorted(dag.reachable(started, upstream=True) - before.keys()):
        return f"the DAG has the new task {listing(new)} above one that had started"
    now = {task.task_id: task.mapped_digest for task in read_shape(snapshot_of(dag).data).tasks}
    if remapped := [name for name in started if before[name].mapped_digest != now[name]]:
        return f"{listing(remapped)} had started, and what it is mapped over has changed"
    for row, xcoms in latest.values():
        for value in (
            xcoms.values() if row.number > row.cleared_at and row.task_id in started else ()
        ):
            if type(value) is Undecodable:
                return f"a stored value of `{row.task_id}` cannot be read: {value.problem}"
    return None


def lack(saved: Saved, info: RunInfo, program: Program) -> str | None:
    """What the run cannot go on without, whoever insists."""
    for what, value in (("conf", saved.inputs), ("input", info.input)):
        if isinstance(value, Undecodable):
            return f"its {what} cannot be read: {value.problem}"
    if info.dag.input_model and info.input is None:
        return "the DAG takes an input now, and the run has none"
    lost = {name for name, value in info.resources.items() if value is LOST}
    ended = _ended_tasks(saved) if lost else set()
    for step in program.steps if lost else ():
        for name in lost.intersection(step.task.required_resources()):
            if step.task.task_id not in ended:
                return f"`{step.task.task_id}` needs {loss_of(name)}"
    return None


def _ended_tasks(saved: Saved) -> set[str]:
    latest = {(row.task_id, row.map_index): row for row, _ in saved.tries}
    counts = Counter(row.task_id for row in latest.values() if row.state in FINISHED)
    return {
        name
        for (name, index), row in latest.items()
        if index < 0 and counts[name] == (row.size or 1)
    }


def restore(flow: Flow, saved: Saved) -> None:
    """Fill a flow's fresh instances, and give it its history."""
    flow.orphans = saved.orphans
    for row, xcoms in saved.tries:
        if instance := _instance_for(flow, row):
            _apply(instance, row, xcoms)
    flow.bus.catch_up(saved.events, DagRunState(saved.row.state), saved.row.reason)
    if timed := {step.task.task_id for step in flow.program.steps if step.total_timeout}:
        since: dict[tuple[str, int], float] = {}
        flow.ready_since = since
        for event in saved.events:
            if event.task_id in timed and (event.state is None or event.state in FINISHED):
                since.pop((event.task_id, event.map_index), None)
            elif event.task_id in timed:
                since.setdefault((event.task_id, event.map_index), event.time)


def _instance_for(flow: Flow, row: TryRow) -> Instance | None:
    """`None` if the DAG has changed so that the row has no place."""
    if row.task_id not in flow.plan.positions:
        return None
    instance = flow.instance_of(row.task_id)
    if not isinstance(instance, Fan):
        return instance if row.map_index < 0 and row.size is None else None
    if row.map_index < 0:
        instance.stored_size = row.size
        return instance if not row.number else None
    if row.map_index not in instance.members:
        instance.members[row.map_index] = Member(instance, row.map_index)
    return instance.members[row.map_index]


def _apply(instance: Instance, row: TryRow, xcoms: dict[str, Any]) -> None:
    info = instance.flow.info
    instance.state = TaskInstanceState(row.state) if row.state else None
    source = info.dag_id, info.run_id, row.task_id, row.map_index, row.number
    instance.event = Event(*source, instance.state, row.why, row.changed)
    instance.try_number, instance.cleared_at, instance.forgiven = (
        row.number,
        row.cleared_at,
        row.forgiven,
    )
    if row.was_cut_off:
        instance.flow.cut_off.add(instance)
    if not row.number or row.started is None:
        return
    detail: TryDetail = unpack(row.detail, TryDetail) if row.detail else _NO_DETAIL
    attempt = instance.attempt = Attempt(instance)
    attempt.state = TaskInstanceState(row.outcome or RUNNING)
    attempt.started, attempt.ended, attempt.xcoms = row.started, row.ended, xcoms
    attempt.lag = row.lag or 0
    attempt.is_restored, attempt.is_over = True, row.ended is not None
    attempt.reason, attempt.rendered, attempt.label = detail.reason, detail.rendered, detail.label
    attempt.skips, attempt.retry_delay, attempt.wait = (
        tuple(detail.skips),
        detail.retry_delay,
        detail.wait,
    )
    attempt.returned, attempt.is_paused = detail.returned, detail.wait is not None
    attempt.waiting_since = attempt.timed_from = instance.flow.host.elapsed() - (
        time() - row.started
    )
    if detail.error is not None:
        attempt.error = StoredError(detail.error, detail.traceback or "")
    if detail.was_stopped and attempt.is_over:
        attempt.interruption = AirflowTaskTerminated(detail.reason)
    if not attempt.is_over and row.xcoms:
        attempt.unsaved = unpack(row.xcoms, dict[str, bytes])
