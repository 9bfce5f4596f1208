"""Reading a stored run into a snapshot, and judging whether it can go on. It all blocks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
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
from asyncflow.engine.state.archive import InStore
from asyncflow.engine.state.callbacks import Owed
from asyncflow.engine.state.contents import Contents
from asyncflow.engine.state.saved import Call, InstanceSnapshot
from asyncflow.engine.state.shared import Shared
from asyncflow.engine.state.snapshot import Snapshot
from asyncflow.engine.state.tries import Try
from asyncflow.engine.stored.inputs import read_inputs, with_secrets
from asyncflow.graph.sharing import sharing_the_gil
from asyncflow.runtime.run_info import LOST, RunInfo
from asyncflow.store import history, streams
from asyncflow.store.graphs import Shape
from asyncflow.store.rows import Inputs, RunRow, TryDetail, TryRow, unpack
from asyncflow.store.store import Store, StoredRun

_NO_DETAIL = TryDetail()
ORIGIN = Call | int
_PAGE = 4096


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
    row, events, names = found.row, found.events, (found.row.dag_id, found.row.run_id)
    is_taken = row.owner == reader
    to_elapsed = shared.elapsed() - max(time(), events[-1].time if events else 0)
    instances = _instances(store, names, sharing_the_gil(found.tries), to_elapsed)
    failures, ready_since = _gist(chain(_earlier_events(store, row, events), events), is_taken)
    stop_reasons = (*failures, *([row.reason] if row.stop else ()))
    head = DagRunState(row.state), row.reason, row.started, stop_reasons, events, instances
    archives: dict[str, InStore] = {}
    for task_id, state, first, last in found.settled:
        if task_id not in archives:
            archives[task_id] = InStore(partial(read_instances, store, key, names, task_id))
        archives[task_id].mark(range(first, last + 1), TaskInstanceState(state))
    keeps_room = bool(row.keeps_room) and row.state == DagRunState.RUNNING
    feeds = _feeds(store, found, is_taken)
    snapshot = Snapshot(*head, archives, feeds, _owed(row), ready_since, keeps_room)
    requests = history.requests_to(store, reader) if is_taken else []
    inputs = with_secrets(store, row, read_inputs(store, row), is_taken)
    return Saved(row, found.shape, inputs, snapshot, requests)


def read_instances(
    store: Store, key: int, names: tuple[str, str], task_id: str, indexes: Sequence[int]
) -> list[InstanceSnapshot]:
    return _instances(store, names, streams.tries(store, key, task_id, indexes), 0)


def _instances(
    store: Store, names: tuple[str, str], rows: Iterable[TryRow], to_elapsed: float
) -> list[InstanceSnapshot]:
    instances: dict[tuple[str, int], InstanceSnapshot] = {}
    for each in rows:
        place = each.task_id, each.map_index
        last = instances[place].last_try if place in instances else None
        if each.number and each.started is not None:
            last = _try_of(store, each, last)
            last.waiting_since = each.started + to_elapsed
        state = TaskInstanceState(each.state) if each.state else None
        event = Event(*names, *place, each.number, state, each.why, each.changed)
        counts = each.cleared_at, each.forgiven, each.size or 0
        origin = unpack(each.origin, ORIGIN) if each.origin else None
        instances[place] = InstanceSnapshot(
            *place, event, last, *counts, each.was_cut_off, _owed(each), origin
        )
    return list(instances.values())


def _earlier_events(store: Store, row: RunRow, latest: list[Event]) -> Iterator[Event]:
    count = latest[0].number - 1 if latest else 0
    for after in range(0, count, _PAGE):
        names = row.dag_id, row.run_id
        yield from streams.events(store, row.id, names, after, min(_PAGE, count - after))


def _gist(events: Iterable[Event], is_taken: bool) -> tuple[set[str], dict[Any, float]]:
    """Why the run has failed each time, and `Snapshot.ready_since`."""
    failures, since = set(), dict[Any, float]()
    for event in events:
        if event.task_id is None:
            failures |= {event.reason} if event.state == "failed" else set()
        elif not is_taken:
            continue
        elif event.state is None or event.state in FINISHED:
            since.pop((event.task_id, event.map_index), None)
        else:
            since.setdefault((event.task_id, event.map_index), event.time)
    return failures, since


def _feeds(store: Store, found: StoredRun, is_taken: bool) -> dict[str, Contents]:
    feeds = {}
    listed = {name for t in found.shape.tasks if not t.feed for name in t.mapped_over or ()}
    for name, size in found.streams.items():
        contents = feeds[name] = Contents(partial(streams.items, store, found.row.id, name))
        contents.size = size
        if is_taken and name in listed:  # Its whole list is read on the loop.
            contents.values = dict(enumerate(contents.items(range(size))))
    for name, batches in found.batches.items():
        contents = feeds[name] = Contents()
        for indexes in batches:
            contents.add_batch(indexes)
    return feeds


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
        None
        if detail.error is None
        else StoredError(detail.error, detail.traceback or "", detail.error_data),
        AirflowTaskTerminated(detail.reason) if detail.was_stopped and is_over else None,
        xcoms_of(store, row),
        tuple(detail.skips),
        rendered=detail.rendered,
        sources=detail.sources,
        label=detail.label,
        callbacks=detail.callbacks,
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
    instances = saved.snapshot.instances
    tried = [
        (each.task_id, each.last_try)
        for each in instances
        if each.last_try
        and each.last_try.number > each.cleared_at
        and (each.task_id in before or each.origin)
    ]
    # A caller that has ended has no more use for its calls.
    ended = {(e.task_id, e.map_index) for e in instances if e.event and e.event.state in FINISHED}
    replayed = [
        (each.task_id, each.last_try)
        for each in instances
        if each.last_try and isinstance(each.origin, Call)
        if each.origin.caller and tuple(each.origin.caller) not in ended
    ]
    unreadable = (
        f"a stored value of `{task_id}` cannot be read: {value.problem}"
        for task_id, last in [*(each for each in tried if each[0] in before), *replayed]
        for value in last.xcoms.values()
        if type(value) is Undecodable
    )
    started = {*dict(tried), *saved.snapshot.archives}
    return objection(before, sorted(started), info.dag) or next(unreadable, None)


def lack_of_input(info: RunInfo) -> str | None:
    if isinstance(info.input, Undecodable):
        return f"its input cannot be read: {info.input.problem}"
    if info.dag.input_model and info.input is None:
        return "the DAG takes an input now, and the run has none"
    return None


def _lack(saved: Saved, info: RunInfo, program: Program) -> str | None:
    if isinstance(saved.inputs, Undecodable):
        return f"its conf cannot be read: {saved.inputs.problem}"
    if lack := lack_of_input(info):
        return lack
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
