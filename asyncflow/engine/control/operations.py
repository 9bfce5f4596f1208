"""Carrying out a request on a run that is in this engine's hands."""

from __future__ import annotations

import asyncio
from collections.abc import Container, Generator
from contextlib import suppress
from functools import partial
from typing import Any

from asyncflow.core.errors import AirflowSkipException, ArgumentError, AsyncflowError
from asyncflow.core.states import FAILURES, SKIPPED, UPSTREAM_FAILED, TaskInstanceState
from asyncflow.engine.control.changes import objection_to_swap
from asyncflow.engine.control.recalling import forgetting, recalled
from asyncflow.engine.control.requests import Cancel, CancelLosers, Clear, Mark, Request, Retry
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.state import selection
from asyncflow.engine.state.calls import CalledTask
from asyncflow.engine.state.clearing import clear
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.phases import EDITED, ENDING, FOLLOWED, OWNED
from asyncflow.engine.state.renewal import renewed
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.stages import Stage
from asyncflow.engine.state.stopping import BRIEF_CALLBACK_WAIT, Stop
from asyncflow.graph.dag import DAG
from asyncflow.runtime.calls import without_blocking


async def operate(run: RunState, request: Request) -> None:
    """Have it carried out, wherever the run is."""
    run.shared.require_open()
    await storage_of(run).request(run, request)


async def skip_losers(run: RunState, task_id: str) -> None:
    if selection.losers(run.graph, task_id):
        await operate(run, CancelLosers(task_id))


async def apply(run: RunState, request: Request) -> bool:
    """Returns false if the run has passed out of this engine's hands meanwhile."""
    if isinstance(request, Cancel):
        await _cancel(run, request.reason)
    elif isinstance(request, CancelLosers):
        await run.perform(_cancel_losers(run, request.task_id))
    else:
        return await _rerun_when_free(run, request)
    return True


async def _rerun_when_free(run: RunState, request: Clear | Retry | Mark) -> bool:
    """A run that is being stopped ends first, even if that begins while this gets ready."""
    storage, dag = storage_of(run), run.info.dag
    if run.ownership is OWNED:
        await storage.compiler.prepare(dag := await storage.catalog.current(dag))
    input = run.info.input
    if dag is not run.info.dag:
        input = await without_blocking(renewed, input, dag, fallback=run.shared.io_threads.run)
    has_waited = False
    while True:
        async with recalled(run, request):
            is_busy = (run.stopper or run.phase is ENDING) and not run.is_settled
            if not is_busy or (has_waited and run.is_calling_back):
                return await run.perform(_rerun(run, request, dag, input))
        run.hurry_end()
        has_waited = True
        with suppress(TimeoutError):
            async with asyncio.timeout(BRIEF_CALLBACK_WAIT):
                await run.until_settled(is_wanted=False)


async def _cancel(run: RunState, reason: str) -> None:
    if run.ownership is not EDITED:
        run.cancel(reason)
    elif run.info.ended is None:
        await run.perform(_cancel_without_dag(run, reason))
    await run.until_swept()


def _cancel_without_dag(run: RunState, reason: str) -> Generator[None, None, None]:
    """Its teardowns cannot run, nor can its DAG's callback."""
    for instance in run.graph.everyone():
        instance.close_try(reason)
        yield
    run.stop(Stop.KILL, reason, is_resumed=True)
    run.sweep(_conclude(run))


def _conclude(run: RunState) -> Generator[None, None, None]:
    yield
    run.conclude(calls_back=False)


def _cancel_losers(run: RunState, task_id: str) -> Generator[None, None, None]:
    cause = AirflowSkipException(f"`{task_id}` has ended without it")
    for loser in selection.losers(run.graph, task_id) if run.ownership is OWNED else ():
        yield from loser.cut_short(cause, SKIPPED)


def affected(graph: InstanceGraph, request: Clear | Retry) -> selection.Selection:
    """The instances that the request would make wait again."""
    yield from graph.take_out_all()
    if isinstance(request, Retry):
        return (yield from selection.to_retry(graph))
    for part in (parts := request.parts()):
        refuse_if_called(graph, part.task_id)
    related = partial(selection.related, graph, down=request.downstream, up=request.upstream)
    named = (each for part in parts for each in related(part.task_id, part.map_index))
    chosen = yield from selection.to_clear(graph, named, request.only_failed)
    forgotten = forgetting(graph, request).streams
    emptied = [f for f in graph.feeds.values() if f.plan.root.task_id in forgotten]
    chosen |= {graph[feed.plan.root.task_id]: None for feed in emptied if feed.contents.size}
    return chosen | {stage: None for feed in emptied for stage in feed.stages if stage.items}


def refuse_if_called(graph: InstanceGraph, task_id: str | None) -> None:
    if task_id and isinstance(graph[task_id], CalledTask):
        raise ArgumentError(
            f"`{task_id}` is called by other tasks, so only they can run it again. Retry the run "
            "to repeat the calls that failed, or clear the caller to repeat all."
        )


def _rerun(
    run: RunState, request: Clear | Retry | Mark, dag: DAG, input: Any
) -> Generator[None, None, bool]:
    if run.ownership is FOLLOWED:
        return False
    graph, marks = run.graph, dict[Instance, tuple[TaskInstanceState, str]]()
    if isinstance(request, Mark):
        marked, cleared = yield from marked_and_freed(graph, request)
        marks = dict.fromkeys(marked, (request.state, selection.reason_for_mark(request.state)))
    else:
        cleared = yield from affected(graph, request)
    program = graph.program
    if (cleared or marks) and dag is not run.info.dag:
        program = storage_of(run).compiler.program_for(dag, run.info.resources)
        if problem := (yield from objection_to_swap(graph, dag, cleared)):
            raise AsyncflowError(
                f"The run {run.info.run_id} cannot go on under its DAG as that is now: {problem}. "
                "Clear those tasks too, or start a new run."
            )
    if run.ownership is OWNED:
        run.shared.require_open()
    if cleared or marks:
        yield from clear(run, dag, input, program, cleared, marks, forgetting(graph, request))
    return True


def marked_and_freed(
    graph: InstanceGraph, mark: Mark
) -> Generator[None, None, tuple[dict[Instance, None], dict[Instance, None]]]:
    yield from graph.take_out_all()
    marked, among = dict[Instance, None](), None if mark.among is None else set(mark.among)
    for each in graph.named(mark.task_id, mark.map_index):
        if among is None or each.map_index in among:
            marked[each] = None
        yield
    task, is_whole = graph[mark.task_id], mark.map_index is None and among is None
    shortfall = task.shortfall if is_whole and isinstance(task, Stage) else ""
    if shortfall and all(each.state is mark.state for each in marked):
        raise ArgumentError(
            f"Each instance of `{mark.task_id}` is {mark.state} already, but {shortfall}. "
            "Mark that task, or retry the run."
        )
    return marked, (yield from _freed_by(graph, mark, marked)) if marked else {}


def _freed_by(graph: InstanceGraph, mark: Mark, marked: Container[Instance]) -> selection.Selection:
    """Those below it that its failure, or a cancellation, had kept from running.

    Their setups and teardowns come with them, as in a clear.
    """
    freed: dict[Instance, None] = {}
    if mark.state not in FAILURES:
        below = yield from affected(graph, Clear(mark.task_id, mark.map_index, downstream=True))
        for each in below:
            if (each.state is UPSTREAM_FAILED or each in graph.cut_off) and each not in marked:
                freed[each] = None
            yield
    whole = yield from selection.completed(graph, freed)
    return {each: None for each in whole if each not in marked}
