"""Making a DAG's runs for a range of the past."""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import chain, takewhile
from time import time
from typing import TYPE_CHECKING, Literal

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError, BackfillStuck, RunConflict
from asyncflow.core.states import DagRunState, DagRunType
from asyncflow.engine.engine import Engine
from asyncflow.engine.run import Run
from asyncflow.engine.starting import RunRequest, create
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
    host, dates = engine._host, runs_between(dag, first, last)
    host.require_open()
    name = f"{dag.dag_id} {to_utc(first)} {to_utc(last)} {rerun}"
    began = await _begin(engine, name) if rerun == "all" else time()
    states: Counter[DagRunState] = Counter()
    in_order = asyncio.Lock()  # A run may wait for the one before it, so that must stand first.

    async def work() -> None:
        while True:
            async with in_order:
                date = next(dates, None)
                if date is None or date.run_after.timestamp() > host.clock.now():
                    return
                run = await _run_for(engine, dag, date, rerun, began)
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
    if host.keeper:
        await host.keeper.journal.call(lambda db: db.execute(_FINISH, (name,)).rowcount)
    return states


_BEGIN = (
    "INSERT INTO backfills VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET began = backfills.began "
    "RETURNING began"
)
_FINISH = "DELETE FROM backfills WHERE name = ?"


async def _begin(engine: Engine, name: str) -> float:
    """When it first began. A run that has ended since then is not run again."""
    now, keeper = time(), engine._host.keeper
    if keeper is None:
        return now
    return float(
        await keeper.journal.call(lambda db: db.execute(_BEGIN, (name, now)).fetchall()[0][0])
    )


async def _end_of(run: Run) -> DagRunState:
    ending, stuck = asyncio.ensure_future(run.wait()), run._flow.stuck
    try:
        await asyncio.wait([ending, stuck], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        if not ending.done():
            raise BackfillStuck(f"{stuck.result()}. Rerun what has failed, or mark that task.")
        return ending.result().state
    finally:
        ending.cancel()


async def _run_for(engine: Engine, dag: DAG, date: DagRunInfo, rerun: Rerun, began: float) -> Run:
    host = engine._host
    request = RunRequest.for_date(dag, DagRunType.BACKFILL_JOB, date)
    logical_time, wanted = date.logical_date.timestamp(), request.run_id or ""

    def is_free(db: Connection) -> bool:
        taken = "SELECT 1 FROM runs WHERE dag_id = ? AND logical_time = ?"
        return not db.execute(taken, (dag.dag_id, logical_time)).fetchone()

    while not (run_id := host.runs.run_id_at(dag.dag_id, logical_time)):
        if host.runs.info_of(dag, wanted):
            raise RunConflict(
                f"The run {wanted} of `{dag.dag_id}` exists, with another logical date."
            )
        if flow := await create(host, request, is_free):
            return Run(flow)
    run = await engine.start(dag, run_id=run_id)
    if (run._flow.info.ended or began) < began:
        if rerun == "all":
            await run.clear()
        elif rerun == "failed" and run.state is DagRunState.FAILED:
            await run.retry()
    return run
