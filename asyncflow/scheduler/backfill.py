"""Making a DAG's runs for a range of the past."""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import chain, takewhile
from time import time
from typing import TYPE_CHECKING, Literal

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import (
    ArgumentError,
    BackfillStuck,
    DagNotFound,
    DefinitionError,
    RunConflict,
)
from asyncflow.core.states import DagRunState, DagRunType
from asyncflow.engine.api import overview
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.internals import History, Internals, RunRequest
from asyncflow.engine.api.run import Run
from asyncflow.graph.arguments import at_least, convert, optional
from asyncflow.graph.dag import DAG
from asyncflow.graph.timetables import DagRunInfo
from asyncflow.scheduler.schedule import CATCHING_UP_AT_ONCE

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.store.database import Connection

Rerun = Literal["none", "failed", "all"]


def _end_of_range(last: datetime | str) -> DateTime:
    """A date with no time stands for its whole day."""
    is_a_day = isinstance(last, str) and re.fullmatch(r"\d{4}-?\d\d-?\d\d", last)
    return to_utc(last).end_of("day") if is_a_day else to_utc(last)


def runs_between(dag: DAG, first: datetime | str, last: datetime | str) -> Iterator[DagRunInfo]:
    """Those that its schedule has with a logical date in this closed range."""
    first, last = convert("first", first, to_utc), convert("last", last, _end_of_range)
    if first > last:
        raise ArgumentError(f"The range is empty, as {first} is after {last}.")
    if dag.timetable.active_runs_limit:
        raise ArgumentError(f"`{dag.dag_id}` runs continuously, so it has no dates to fill.")
    return dag.calendar.between(first, last)


def due_between(dag: DAG, first: datetime | str, last: datetime | str) -> Iterator[DagRunInfo]:
    """Those of them whose time has come. It raises if there is none."""
    now = time()
    due = takewhile(lambda run: run.run_after.timestamp() <= now, runs_between(dag, first, last))
    if (earliest := next(due, None)) is None:
        raise ArgumentError(f"The schedule of `{dag.dag_id}` has no run in that range that is due.")
    return chain([earliest], due)


async def backfill(
    engine: Engine,
    dag: DAG,
    first: datetime | str,
    last: datetime | str,
    *,
    rerun: Rerun = "none",
    max_active_runs: int | None = None,
    on_end: Callable[[Run], object] | None = None,
) -> Counter[DagRunState]:
    """See that each date in the range that is due has an ended run. Returns how they ended.

    A date that has a run keeps it, and `rerun` says which of those run again. After a stop, the
    same call goes on from where it was. `on_end` is called with each date's run. It raises
    `BackfillStuck` rather than wait for ever, and leaves the runs that wait as they are.
    """
    if rerun not in ("none", "failed", "all"):
        raise ArgumentError(f'`rerun` is "none", "failed" or "all", not {rerun!r}.')
    width = convert("max_active_runs", max_active_runs, optional(at_least(1)))
    internals, dates = internals_of(engine), runs_between(dag, first, last)
    internals.require_open()
    name = f"{dag.dag_id} {to_utc(first)} {to_utc(last)} {rerun}"
    began = await _begin(internals, name) if rerun == "all" else time()
    states = await fill(engine, dag, dates, rerun, began, width, on_end)
    if internals.store:
        from asyncflow.store.schedules import end_backfill

        await internals.commit(partial(end_backfill, name=name))
    return states


async def fill(
    engine: Engine,
    dag: DAG,
    dates: Iterator[DagRunInfo],
    rerun: Rerun,
    began: float,
    width: int | None = None,
    on_end: Callable[[Run], object] | None = None,
) -> Counter[DagRunState]:
    """A run that has ended since it `began` is not run again.

    If a date's run is refused, those that are under way finish before it raises.
    """
    internals, states = internals_of(engine), Counter[DagRunState]()
    in_order = asyncio.Lock()  # A run may wait for the one before it, so they start in order.

    refusals: list[Exception] = []

    async def work() -> None:
        while True:
            async with in_order:
                date = next(dates, None)
                if refusals or date is None or date.run_after.timestamp() > internals.clock.now():
                    return None
                try:
                    run = await _run_for(engine, dag, date, rerun, began)
                except (DefinitionError, DagNotFound, RunConflict) as error:
                    return refusals.append(error)
            states[await _end_of(run)] += 1
            if on_end:
                on_end(run)

    count = width or dag.max_active_runs or CATCHING_UP_AT_ONCE
    workers = [asyncio.ensure_future(work()) for _ in range(count)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    if refusals:
        raise refusals[0]
    return states


async def _begin(internals: Internals, name: str) -> float:
    """When this backfill first began, which is earlier than now if it was interrupted."""
    if internals.store is None:
        return time()
    from asyncflow.store.schedules import begin_backfill

    return await internals.commit(partial(begin_backfill, name=name, now=time()))


async def _end_of(run: Run) -> DagRunState:
    ending, stuck = asyncio.ensure_future(run.wait()), overview.stuck(run)
    try:
        await asyncio.wait([ending, stuck], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        if not ending.done():
            raise BackfillStuck(f"{stuck.result()}. Rerun what has failed, or mark that task.")
        return ending.result().state
    finally:
        ending.cancel()


async def _run_for(engine: Engine, dag: DAG, date: DagRunInfo, rerun: Rerun, began: float) -> Run:
    internals = internals_of(engine)
    request = RunRequest.for_date(dag, DagRunType.BACKFILL_JOB, date)
    logical_time, wanted = date.logical_date.timestamp(), request.run_id or ""

    def is_free(db: Connection) -> bool:
        from asyncflow.store.history import is_date_free

        return is_date_free(db, dag.dag_id, logical_time)

    def look(runs: History) -> str | None:
        is_named = runs.info_of(dag, wanted)
        if not (run_id := runs.run_id_at(dag.dag_id, logical_time)) and is_named:
            raise RunConflict(
                f"The run {wanted} of `{dag.dag_id}` exists, with another logical date."
            )
        return run_id

    while not (run_id := await internals.ask(look)):
        request.dag = await internals.catalog.current(dag) if internals.catalog.source else dag
        if run := await internals.create(request, is_free):
            return run
    run = await engine.start(dag, run_id=run_id)
    if (overview.listed(run).ended or began) < began:
        if rerun == "all":
            await run.clear()
        elif rerun == "failed" and run.state is DagRunState.FAILED:
            await run.retry()
    return run
