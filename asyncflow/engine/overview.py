"""What the page and the command see of a run, beyond what `Run` offers to applications.

It suits runs of any size: counts and pages, with no record made for each instance.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.dates import iso
from asyncflow.core.events import LogEntry
from asyncflow.core.states import (
    FAILED,
    FAILURES,
    FINISHED,
    RUNNING,
    SKIPPED,
    SUCCESS,
    UPSTREAM_FAILED,
)
from asyncflow.core.values import to_json_data
from asyncflow.engine.instance import Instance
from asyncflow.engine.mapping import Fan
from asyncflow.engine.operations import task_named
from asyncflow.engine.reasons import why
from asyncflow.engine.records import InstanceRecord, TryRecord
from asyncflow.engine.registry import Listed
from asyncflow.engine.run import Run
from asyncflow.engine.tolerance import allowed_failures
from asyncflow.runtime.log import abbreviated
from asyncflow.runtime.secrets import MASK, is_sensitive, mask, mask_data

if TYPE_CHECKING:
    from asyncflow.graph.task import Task
    from asyncflow.store.graphs import Shape
    from asyncflow.store.store import Store

WAITING = "waiting"
"""The name of the state `None`."""
_PAGE_CHARACTERS, _PAGE_ENTRIES = 100_000, 1000
_state = attrgetter("state")


def listed(run: Run) -> Listed:
    info = run._flow.info
    return Listed(run.run_id, run.run_type, run.state, info.logical_time, info.created, info.ended)


def stored_graph(run: Run) -> str | None:
    """The hash of its graph, if the run was only read from a store."""
    return run._flow.graph if run._flow.is_passive else None


class Mark(NamedTuple):
    """How far a run has got."""

    events: int
    state: str


def mark_of(run: Run) -> Mark:
    return Mark(len(run._flow.bus.history), run.state)


async def next_event(run: Run) -> None:
    await run._flow.bus.changed()


async def committed(run: Run) -> None:
    """Until the store, if any, has all that the run has done and logged."""
    if journal := run._flow.bus.journal:
        await journal.committed()


def shown(value: Any, run: Run) -> Any:
    """As JSON data, without the secrets that the run knows."""
    return mask_data(to_json_data(value), run._flow.info.secrets)


def xcoms_in_brief(record: InstanceRecord) -> dict[str, str]:
    secrets = record._flow.info.secrets
    return {
        key: MASK if is_sensitive(key) else mask(abbreviated(value), secrets)
        for key, value in record._instance.xcoms.items()
    }


def child_of(record: InstanceRecord, fields: dict[str, str]) -> tuple[str, str] | None:
    """The ids of the SubDAG's run or the triggered run. `fields` are those that a try rendered."""
    instance, run = record._instance, Run(record._flow)
    if instance.node.task.operator_name == "SubDagOperator" and record.try_number:
        return f"{run.dag_id}.{record.task_id}", run.run_id
    run_id = instance.xcoms.get("trigger_run_id")
    started = (each.dag_id for each in run.children if each.run_id == run_id)
    dag_id = run_id and next(started, fields.get("trigger_dag_id"))
    return (dag_id, str(run_id)) if dag_id else None


def task_of(run: Run, task_id: str) -> Task:
    return task_named(run._flow, task_id).node.task


def reason_of(run: Run, task_id: str) -> str:
    """Of a mapped task, that of the whole."""
    return why(task_named(run._flow, task_id))


class Standing(NamedTuple):
    state: str
    try_number: int
    counts: dict[str, int] | None
    """For a mapped task that has expanded: its instances, by state."""


def _standing(task: Instance) -> Standing:
    if not (isinstance(task, Fan) and task.items is not None):
        return Standing(task.state or WAITING, task.try_number, None)
    counts = Counter(map(_state, task.members.values()))
    counts[None] += len(task.items) - len(task.members)
    named = {state or WAITING: count for state, count in counts.items() if count}
    return Standing(task.summary() or WAITING, 0, named)


def standing_of(run: Run, task_id: str) -> Standing:
    return _standing(task_named(run._flow, task_id))


def standings(run: Run) -> dict[str, Standing]:
    return {task.node.task_id: _standing(task) for task in run._flow.instances}


def stored_standings(store: Store, key: int, shape: Shape) -> dict[str, Standing]:
    """But for try numbers, and without restoring the run. It blocks, so it is for a thread."""
    counts: dict[str, Counter[str | None]] = defaultdict(Counter)
    sizes: dict[str, int] = {}
    for task_id, state, size, count in store.count_states(key):
        if size:
            sizes[task_id] = size
        else:
            counts[task_id][state] += count
    found = {}
    for task in shape.tasks:
        tally, size = counts[task.task_id], sizes.get(task.task_id)
        named = {state or WAITING: count for state, count in tally.items()} if size else None
        found[task.task_id] = Standing(_summary(tally, size, task.max_failures), 0, named)
    return found


def is_in_doubt(shape: Shape, stored: dict[str, Standing]) -> bool:
    """Whether `max_failures` covers a failure depends on its cause, which counts do not give."""
    states = {state for each in stored.values() for state in each.counts or ()}
    return bool(states & FAILURES) and any(task.max_failures for task in shape.tasks)


def _summary(counts: Counter[str | None], size: int | None, max_failures: float | None) -> str:
    """`Fan.summary` as far as counts can tell: see `is_in_doubt`."""
    if size is None:
        return next(iter(counts), None) or WAITING
    if sum(counts[state] for state in FINISHED) < size:
        return RUNNING if any(counts) else WAITING
    if 0 < counts[FAILED] + counts[UPSTREAM_FAILED] <= (allowed_failures(max_failures, size) or 0):
        return SUCCESS
    return next(state for state in (FAILED, UPSTREAM_FAILED, SUCCESS, SKIPPED) if counts[state])


@dataclass
class InstanceLine:
    task_id: str
    map_index: int
    name: str
    state: str | None
    try_number: int
    reason: str
    duration: float | None

    @classmethod
    def of(cls, record: InstanceRecord) -> InstanceLine:
        return cls(*(getattr(record, name) for name in InstanceLine.__annotations__))


@dataclass
class TryLine:
    number: int
    state: str
    reason: str
    started: str | None
    ended: str | None
    traceback: str | None
    rendered_fields: dict[str, str]

    @classmethod
    def of(cls, each: TryRecord) -> TryLine:
        times = iso(each.started), iso(each.ended)
        return cls(
            each.number, each.state, each.reason, *times, each.traceback, each.rendered_fields
        )


def instances(
    run: Run, task_id: str | None, state: str | None, offset: int, limit: int
) -> list[InstanceLine]:
    def places(task: Instance) -> Iterator[tuple[Instance, int]]:
        if not (isinstance(task, Fan) and task.items is not None):
            return iter([(task, -1)] if state in (None, task.state or WAITING) else ())
        members = task.members
        indexes = (
            index
            for index in range(len(task.items))
            if state is None or state == ((index in members and members[index].state) or WAITING)
        )
        return zip(repeat(task), indexes)

    tasks = run._flow.instances if task_id is None else [task_named(run._flow, task_id)]
    found = (place for task in tasks for place in places(task))
    chosen = islice(found, offset, offset + limit)
    return [InstanceLine.of(InstanceRecord(task.at(index))) for task, index in chosen]


class LogPage(NamedTuple):
    entries: list[LogEntry]
    first: int
    """The place of the first of them, to give as `before`."""
    last: int
    has_earlier: bool


def log_page(record: TryRecord, *, before: int | None = None, after: int = 0) -> LogPage:
    """The end of what lies between two places in a try's log."""
    attempt, before = record._attempt, before or 2**62
    if attempt.flow.key and (keeper := attempt.flow.host.keeper):
        backwards = keeper.store.log_backwards(attempt.log_source, before)
    else:
        kept = attempt.log.numbered() if attempt.log else []
        backwards = (each for each in reversed(kept) if each[0] < before)
    found: list[tuple[int, LogEntry]] = []
    size, has_earlier = 0, False
    for place, entry in backwards:
        if place <= after or (
            has_earlier := size > _PAGE_CHARACTERS or len(found) == _PAGE_ENTRIES
        ):
            break
        found.append((place, entry))
        size += len(entry.text)
    first, last = (found[-1][0], found[0][0]) if found else (after, after)
    return LogPage([entry for _, entry in reversed(found)], first, last, has_earlier)


async def whole_log(record: TryRecord) -> AsyncIterator[list[LogEntry]]:
    """All of it so far, in pieces, as a stored one may not fit in memory."""
    attempt, position = record._attempt, 0
    host = attempt.flow.host
    if (keeper := host.keeper) is None:
        yield record.output
        return
    while found := await host.in_thread(
        partial(keeper.store.log, attempt.log_source, position, 32)
    ):
        position = found[-1][0]
        yield [entry for _, entry in found]
