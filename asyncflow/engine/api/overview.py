"""What the page and the command see of a run, beyond what `Run` offers to applications.

It suits runs of any size: counts and pages, with no record made for each instance.
"""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.dates import iso
from asyncflow.core.errors import TaskNotFound
from asyncflow.core.rules import BIT, FAILURE
from asyncflow.core.states import DEFERRED, SUCCESS
from asyncflow.core.values import to_json_data
from asyncflow.engine.api.records import InstanceRecord, TryRecord, instance_of
from asyncflow.engine.api.run import Run, state_of
from asyncflow.engine.control.history import Listed
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan, summarise
from asyncflow.engine.state.phases import GOING
from asyncflow.engine.state.reasons import why
from asyncflow.engine.state.run import RunState
from asyncflow.engine.subscribers import Topics
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.secrets import mask_data

if TYPE_CHECKING:
    from asyncflow.core.events import AssetUpdate
    from asyncflow.engine.api.profiling import Timeline
    from asyncflow.graph.task import Task
    from asyncflow.store.graphs import Shape
    from asyncflow.store.rows import StateCount

WAITING = "waiting"
"""The name of the state `None`."""
_DEEPEST_INDENT = 8
_state = attrgetter("state")


def listed(run: Run) -> Listed:
    return Listed.of(state_of(run).info, run.state)


def stored_graph(run: Run) -> str | None:
    """The hash of its graph, if the run was only read from a store."""
    return storage_of(state_of(run)).outline_hash(state_of(run))


class Progress(NamedTuple):
    """How far a run has got."""

    events: int
    state: str


def progress_of(run: Run) -> Progress:
    return Progress(state_of(run).bus.count, run.state)


async def next_event(run: Run) -> None:
    await state_of(run).bus.changed()


def stuck(run: Run) -> asyncio.Future[str]:
    """Resolved, with the reason, if it cannot go on until someone mends an earlier run."""
    return state_of(run).stuck


def is_at_work(run: Run, idling: Container[object]) -> bool:
    """Whether a try is under way and not waiting. A trigger works, unless its try is `idling`."""
    return bool(state_of(run).sweeps) or any(
        (record := each.open_try)
        and (not record.is_paused or each.state is DEFERRED)
        and each.attempt not in idling
        and not (each.attempt and each.attempt.is_idle)
        for each in state_of(run).graph.current()
    )


def is_awaited(run: Run) -> bool:
    """By the application, and not only by a task."""
    state = state_of(run)
    return state.phase in GOING and (bool(state.outside_waiters) or state.bus.has_readers)


def on_run_change(topics: Topics, callback: Callable[[Run], object]) -> Callable[[], None]:
    return topics.run_changes.add(lambda state: callback(Run(state)))


def shown(value: Any, run: Run) -> Any:
    """As JSON data, without the secrets that the run knows. A large value needs a thread."""
    return mask_data(to_json_data(value), state_of(run).info.secrets)


def child_of(run: Run, record: InstanceRecord, fields: dict[str, str]) -> tuple[str, str] | None:
    """The ids of the SubDAG's run or the triggered run. `fields` are those that a try rendered."""
    instance = instance_of(record)
    if instance.node.task.operator_name == "SubDagOperator" and record.try_number:
        return f"{run.dag_id}.{record.task_id}", run.run_id
    run_id = instance.xcoms.get("trigger_run_id")
    started = (each.dag_id for each in run.children if each.run_id == run_id)
    dag_id = run_id and next(started, fields.get("trigger_dag_id"))
    return (dag_id, str(run_id)) if dag_id else None


def updates_behind(run: Run) -> Sequence[AssetUpdate]:
    """Those of the assets that started it."""
    return state_of(run).info.updates


async def indexes_in(run: Run, task_id: str, state: str) -> list[int]:
    """Those of a mapped task's instances that are in that state."""

    def find() -> Generator[None, None, list[int]]:
        found = []
        for task, index in places(state_of(run).graph, task_id):
            if state == (
                (task.state_at(index) if isinstance(task, Fan) else task.state) or WAITING
            ):
                found.append(index)
            yield
        return found

    return await state_of(run).look(find())


def task_of(run: Run, task_id: str) -> Task:
    return state_of(run).graph[task_id].node.task


def has_instance(run: Run, task_id: str, map_index: int | None) -> bool:
    try:
        return state_of(run).graph.require(task_id, map_index) is not None
    except TaskNotFound:
        return False


def reason_of(run: Run, task_id: str) -> str:
    """Of a mapped task, that of the whole."""
    return why(state_of(run).graph[task_id])


class Standing(NamedTuple):
    state: str
    try_number: int
    counts: dict[str, int] | None
    """For a mapped task that has expanded: its instances, by state."""


def _by_name(counts: Counter[Any], size: int) -> dict[str, int]:
    counts[None] += size - counts.total()
    return {state or WAITING: count for state, count in counts.items() if count}


def _counts(task: Instance) -> Counter[Any]:
    if not (isinstance(task, Fan) and task.items is not None):
        return Counter([task.state])
    counts: Counter[Any] = Counter(map(_state, task.members.values()))
    counts.update(task.archive.counts() if task.archive else {})
    return counts


def _standing(task: Instance) -> Standing:
    if not (isinstance(task, Fan) and task.items is not None):
        return Standing(task.state or WAITING, task.try_number, None)
    return Standing(task.summary() or WAITING, 0, _by_name(_counts(task), len(task.items)))


def standing_of(run: Run, task_id: str) -> Standing:
    return _standing(state_of(run).graph[task_id])


def standings(run: Run) -> dict[str, Standing]:
    return {task.node.task_id: _standing(task) for task in state_of(run).graph.tasks}


def count_instances(run: Run) -> Counter[str | None]:
    counts: Counter[str | None] = Counter()
    for task in state_of(run).graph.tasks:
        counts.update(_counts(task))
    return counts


def standings_from(rows: Iterable[StateCount], shape: Shape) -> dict[str, Standing] | None:
    """The same, but for try numbers, from a store's counts. `None` if those cannot tell.

    They cannot where a mapped task has a failure, as what that counts as depends on its cause, nor
    where its list is being made anew, nor for called tasks, whose calls may have been forgotten.
    """
    own, members = {}, defaultdict[str, list["StateCount"]](list)
    for row in rows:
        members[row.task_id].append(row) if row.is_member else own.update({row.task_id: row})
    if members.keys() - {task.task_id for task in shape.tasks}:
        return None
    found: dict[str, Standing] = {}
    for task in shape.tasks:
        whole, parts = own.get(task.task_id), members[task.task_id]
        if not (whole and whole.size):
            found[task.task_id] = Standing((whole and whole.state) or WAITING, 0, None)
            continue
        counts: Counter[Any] = Counter()
        for part in parts:
            counts[part.state] += part.instances
        ended = sum(BIT.get(state, 0) for state in counts)
        if ended & FAILURE or any(found[name].state != SUCCESS for name in task.mapped_over or ()):
            return None
        is_done = sum(count for state, count in counts.items() if state in BIT) == whole.size
        state = summarise(ended, is_done, any(part.has_had_a_try for part in parts))
        found[task.task_id] = Standing(state or WAITING, 0, _by_name(counts, whole.size))
    return found


@dataclass
class InstanceLine:
    task_id: str
    map_index: int
    name: str
    state: str | None
    try_number: int
    reason: str
    duration: float | None
    caller: tuple[str, int] | None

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


def places(graph: InstanceGraph, task_id: str | None) -> Iterator[tuple[Instance, int]]:
    """Tasks and map indexes, in the order of `graph.each`."""
    for task in graph.tasks[: len(graph.plan.nodes)] if task_id is None else [graph[task_id]]:
        for index in range(len(task.mapped_items or ())) or [-1]:
            yield task, index
            if graph.ledgers and task_id is None:
                calls = graph.calls_below((task.node.task_id, index))
                yield from ((each.fan, each.map_index) for each in calls)
    if task_id is None:
        yield from ((each.fan, each.map_index) for each in graph.stray_calls())


def indents(lines: Iterable[InstanceRecord | InstanceLine | Timeline]) -> list[int]:
    """How far each is set in, so that calls show under those of their callers that are listed."""
    depths: dict[object, int] = {}
    for each in lines:
        depths[each.task_id, each.map_index] = min(depths.get(each.caller, -1) + 1, _DEEPEST_INDENT)
    return list(depths.values())


async def instances(
    run: Run, task_id: str | None, state: str | None, offset: int, limit: int
) -> list[InstanceLine]:
    def find() -> Generator[None, None, list[tuple[Instance, int]]]:
        found, skipped = list[tuple[Instance, int]](), 0
        for task, index in places(owner.graph, task_id):
            own = task.state_at(index) if isinstance(task, Fan) else task.state
            if state in (None, own or WAITING):
                skipped += 1
                if skipped > offset:
                    found.append((task, index))
            if len(found) == limit:
                break
            yield
        return found

    owner = state_of(run)
    return [InstanceLine.of(await _record(owner, *place)) for place in await owner.look(find())]


async def instance(run: Run, task_id: str, map_index: int) -> InstanceRecord:
    """`get_task_instance`, for one that may be only in the store."""
    owner = state_of(run)
    return await _record(owner, owner.graph.require(task_id, map_index), map_index)


async def _record(owner: RunState, task: Instance, index: int) -> InstanceRecord:
    return InstanceRecord(owner, await without_blocking(task.at, index))


def calls_of(run: Run, record: InstanceRecord, most: int) -> tuple[list[InstanceLine], int]:
    """Its latest calls, and how many it has made."""
    owner = state_of(run)
    calls = owner.graph.calls_of((record.task_id, record.map_index))
    return [InstanceLine.of(InstanceRecord(owner, each)) for each in calls[-most:]], len(calls)


def name_seen_from(run: Run, record: InstanceRecord) -> str:
    """A clear may reach other runs, through markers."""
    is_own = (record.dag_id, record.run_id) == (run.dag_id, run.run_id)
    return record.name if is_own else f"{record.name} in {record.dag_id} {record.run_id}"


def count_calls(run: Run, record: InstanceRecord) -> int:
    ledger = state_of(run).graph.ledgers.get((record.task_id, record.map_index))
    return len(ledger.calls) if ledger else 0


def is_called(run: Run, task_id: str) -> bool:
    return task_id not in state_of(run).graph.plan.positions


def unsuccessful(run: Run) -> list[InstanceRecord]:
    """Of a large run, without reading what is archived."""
    owner = state_of(run)
    return [InstanceRecord(owner, e) for e in owner.graph.current() if e.state is not SUCCESS]
