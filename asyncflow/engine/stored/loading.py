"""Reading a stored run into a snapshot, and judging whether it can go on. It all blocks."""

from __future__ import annotations

from collections import Counter
from time import time
from typing import Any, NamedTuple

from msgspec import json

from asyncflow.core.errors import AirflowTaskTerminated, StoredError
from asyncflow.core.events import Event
from asyncflow.core.states import FINISHED, RUNNING, DagRunState, TaskInstanceState
from asyncflow.core.values import Undecodable
from asyncflow.engine.control.changes import objection
from asyncflow.engine.control.resources import loss_of
from asyncflow.engine.program import Program
from asyncflow.engine.state.callbacks import Owed
from asyncflow.engine.state.shared import Shared
from asyncflow.engine.state.snapshot import InstanceSnapshot, Snapshot
from asyncflow.engine.state.tries import Try
from asyncflow.engine.stored.inputs import read_inputs
from asyncflow.graph.sharing import sharing_the_gil
from asyncflow.runtime.run_info import LOST, RunInfo
from asyncflow.store import history
from asyncflow.store.graphs import Shape, read_shape
from asyncflow.store.rows import Inputs, RunRow, TryDetail, TryRow, unpack
from asyncflow.store.store import Store

_NO_DETAIL = TryDetail()


class Saved(NamedTuple):
    row: RunRow
    shape: Shape
    inputs: Inputs | Undecodable
    snapshot: Snapshot
    requests: list[tuple[int, str, str, bytes]]
    """Those that wait for the reader, if it has taken the run."""


def xcoms_of(store: Store, row: TryRow) -> dict[str, Any]:
    encoded = unpack(row.xcoms, dict[str, bytes]) if row.xcoms else {}
    return {key: store.codec.decode(data) for key, data in encoded.items()}


def load(shared: Shared, store: Store, key: int, reader: str) -> Saved | None:
    if (found := store.load(key)) is None:
        return None
    row, graph, tries, events = found
    is_taken = row.owner == reader
    instances: dict[tuple[str, int], InstanceSnapshot] = {}
    to_elapsed = shared.elapsed() - max(time(), events[-1].time if events else 0)
    for each in sharing_the_gil(tries):
        place = each.task_id, each.map_index
        last = instances[place].last_try if place in instances else None
        if each.number and each.started is not None:
            last = _try_of(store, each, last)
            last.waiting_since = each.started + to_elapsed
        state = TaskInstanceState(each.state) if each.state else None
        event = Event(row.dag_id, row.run_id, *place, each.number, state, each.why, each.changed)
        counts = each.cleared_at, each.forgiven, each.size or 0
        instances[place] = InstanceSnapshot(
            *place, event, last, *counts, each.was_cut_off, _owed(each)
        )
    failures = {e.reason for e in events if e.task_id is None and e.state == "failed"}
    stop_reasons = (*failures, *([row.reason] if row.stop else ()))
    head = DagRunState(row.state), row.reason, row.started, stop_reasons
    snapshot = Snapshot(*head, events, list(instances.values()), _owed(row))
    requests = history.requests_to(store, reader) if is_taken else []
    return Saved(row, read_shape(graph), read_inputs(store, row), snapshot, requests)


def _owed(row: RunRow | TryRow) -> Owed | None:
    return json.decode(row.owed, type=Owed) if row.owed else None


def _try_of(store: Store, row: TryRow, previous: Try | None) -> Try:
    detail: TryDetail = unpack(row.detail, TryDetail) if row.detail else _NO_DETAIL
    is_over = row.ended is not None
    may_push = not is_over or row.owed is not None
    return Try(
        row.number,
        previous,
        row.started or 0,
        row.ended,
        TaskInstanceState(row.outcome or RUNNING),
        detail.reason,
        None if detail.error is None else StoredError(detail.error, detail.traceback or ""),
        AirflowTaskTerminated(detail.reason) if detail.was_stopped and is_over else None,
        xcoms_of(store, row),
        tuple(detail.skips),
        rendered=detail.rendered,
        sources=detail.sources,
        label=detail.label,
        lag=row.lag or 0,
        retry_delay=detail.retry_delay,
        is_paused=detail.wait is not None,
        is_over=is_over,
        wait=detail.wait,
        unsaved=unpack(row.xcoms, dict[str, bytes]) if row.xcoms and may_push else None,
        returned=detail.returned,
        is_restored=True,
    )


def problem_with(saved: Saved, info: RunInfo, program: Program, force: bool) -> str | None:
    """Why the run must be held under this DAG. `force` overrules all but what it lacks."""
    if (lack := _lack(saved, info, program)) or force:
        return lack
    before = {task.task_id: task.mapped_digest for task in saved.shape.tasks}
    tried = [
        (each.task_id, each.last_try)
        for each in saved.snapshot.instances
        if each.last_try and each.last_try.number > each.cleared_at and each.task_id in before
    ]
    unreadable = (
        f"a stored value of `{task_id}` cannot be read: {value.problem}"
        for task_id, last in tried
        for value in last.xcoms.values()
        if type(value) is Undecodable
    )
    return objection(before, dict(tried), info.dag) or next(unreadable, None)


def _lack(saved: Saved, info: RunInfo, program: Program) -> str | None:
    for what, value in (("conf", saved.inputs), ("input", info.input)):
        if isinstance(value, Undecodable):
            return f"its {what} cannot be read: {value.problem}"
    if info.dag.input_model and info.input is None:
        return "the DAG takes an input now, and the run has none"
    lost = {name for name, value in info.resources.items() if value is LOST}
    ended = _ended_tasks(saved.snapshot.instances) if lost else set()
    for step in program.steps if lost else ():
        for name in lost.intersection(step.task.required_resources()):
            if step.task.task_id not in ended:
                return f"`{step.task.task_id}` needs {loss_of(name)}"
    return None


def _ended_tasks(instances: list[InstanceSnapshot]) -> set[str]:
    counts = Counter(e.task_id for e in instances if e.event and e.event.state in FINISHED)
    return {e.task_id for e in instances if e.map_index < 0 and counts[e.task_id] == (e.size or 1)}
