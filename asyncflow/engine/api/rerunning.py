"""What `Run.clear`, `retry` and `mark` do: find the instances, and then ask for the change."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from asyncflow.core.errors import ArgumentError, AsyncflowError
from asyncflow.core.states import FAILED, SKIPPED, SUCCESS, TaskInstanceState
from asyncflow.engine.api.markers import marked
from asyncflow.engine.api.records import InstanceRecord
from asyncflow.engine.control.operations import (
    affected,
    marked_and_freed,
    operate,
    refuse_if_called,
)
from asyncflow.engine.control.recalling import recalled
from asyncflow.engine.control.requests import Clear, Mark, Rerun, Retry
from asyncflow.engine.control.storage import refresh, storage_of
from asyncflow.engine.program import Program
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState
from asyncflow.graph.ids import UNBOUND
from asyncflow.graph.plan import Node


class Marked(NamedTuple):
    marked: list[InstanceRecord]
    freed: list[InstanceRecord]
    """Those that wait again, and so may run."""


async def clear(
    run: RunState,
    places: Sequence[tuple[str | None, int | None]],
    *,
    dry_run: bool,
    follows_markers: bool = True,
    **how: bool,
) -> list[InstanceRecord]:
    request = structs.replace(Clear(*places[0]), others=list(places[1:]), **how)
    found = await _renew(run, request, dry_run=True)
    seen = {(run, part.task_id) for part in request.parts()}
    others = await _clears_by_markers(run, found, seen, None) if follows_markers else []
    if not dry_run:
        await _carry_out(run, request, found)
    for other, its_request in others:
        found += await _renew(other, its_request, dry_run)
    return found


async def _clears_by_markers(
    run: RunState, cleared: list[InstanceRecord], seen: set[tuple[RunState, Any]], left: int | None
) -> list[tuple[RunState, Clear]]:
    """The clears of other runs that the markers among these lead to, however far."""
    tasks = filter(None, (run.info.dag.task_dict.get(each.task_id) for each in cleared))
    names, found = {task.task_id: None for task in tasks if task.marked_task}, []
    for other, task_id, depth in await marked(run, names):
        if (other, task_id) in seen:
            continue
        if (depth := depth if left is None else left) < 1:
            raise AsyncflowError(f"The markers above `{task_id}` are past their recursion_depth.")
        seen.add((other, task_id))
        below = await _renew(other, request := Clear(task_id, downstream=True), dry_run=True)
        found += [(other, request), *await _clears_by_markers(other, below, seen, depth - 1)]
    return found


async def retry(run: RunState, dry_run: bool) -> list[InstanceRecord]:
    return await _renew(run, Retry(), dry_run)


async def _renew(run: RunState, request: Clear | Retry, dry_run: bool) -> list[InstanceRecord]:
    def in_order() -> Generator[None, None, list[InstanceRecord]]:
        by_task: list[dict[int, InstanceRecord]] = [{} for _ in run.graph.plan.nodes]
        for each in (yield from affected(run.graph, request)):
            by_task[each.node.index][each.map_index] = InstanceRecord(run, each)
            yield
        # A task whose instances are deleted stands for them all.
        return [
            records[index]
            for node, records in zip(run.graph.plan.nodes, by_task, strict=True)
            for index in ([-1] if node.source and -1 in records else sorted(records))
        ]

    await refresh(run)
    async with recalled(run, request):
        records = await run.perform(in_order())
    records = await _under_current_dag(run, records) if records else records
    if not dry_run:
        await _carry_out(run, request, records)
    return records


async def _carry_out(run: RunState, request: Rerun, records: list[InstanceRecord]) -> None:
    if records or run.info.dag.version == UNBOUND:
        await operate(run, request)


async def mark(
    run: RunState, task_id: str, state: str, map_index: int | Iterable[int] | None, dry_run: bool
) -> Marked:
    def find() -> Generator[None, None, Marked]:
        both = yield from marked_and_freed(run.graph, request)
        return Marked(*([InstanceRecord(run, each) for each in some] for some in both))

    if state not in (SUCCESS, FAILED, SKIPPED):
        raise ArgumentError(f"A task is marked as success, failed or skipped, not {state!r}.")
    await refresh(run)
    one, among = (None, [*map_index]) if isinstance(map_index, Iterable) else (map_index, None)
    for index in [one] if among is None else among:
        run.graph.require(task_id, index)
    refuse_if_called(run.graph, task_id)
    request = Mark(task_id, TaskInstanceState(state), one, among)
    async with recalled(run, request):
        found = await run.perform(find())
    if found.marked:
        found.freed[:] = await _under_current_dag(run, found.freed)
    if found.marked and not dry_run:
        await operate(run, request)
    return found


async def _under_current_dag(run: RunState, records: list[InstanceRecord]) -> list[InstanceRecord]:
    """Without the tasks that its DAG has lost, and with those that it has gained.

    A run takes on such changes when any of it runs again.
    """
    dag = None if run.info.dag.version == UNBOUND else await storage_of(run).code_if_any(run)
    if dag is None or dag is run.info.dag:
        return records
    known = {*run.graph.positions}
    names = (t.task_id for t in dag.tasks if known.isdisjoint([t.task_id, t._bounds.renamed_from]))
    steps = (Program.unknown_step(dag, name) for name in names)
    kept = {name for task in dag.tasks for name in (task.task_id, task._bounds.renamed_from)}
    lost = run.graph.plan.positions.keys() - kept
    gained = (Instance(run.graph, Node(step.task, 0, {}, 0), step) for step in steps)
    return [e for e in records if e.task_id not in lost] + [InstanceRecord(run, e) for e in gained]
