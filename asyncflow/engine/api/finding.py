"""Searching the runs and the task instances of all DAGs, in memory or in a store."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any

from asyncflow.core.errors import ArgumentError, RunNotFound
from asyncflow.core.search import OF_THE_RUN, OF_THE_TRY, Filter, InstanceFacts, RunFacts, Search
from asyncflow.core.states import DagRunType
from asyncflow.engine.api import overview
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.records import InstanceRecord, instance_of
from asyncflow.engine.api.run import Run, state_of
from asyncflow.engine.control.history import History
from asyncflow.engine.state.mapping import Fan
from asyncflow.engine.state.run import RunState
from asyncflow.store import search as stored

_MOST_RUNS_READ = 200
_SLICE = 200


def _span(started: float | None, ended: float | None) -> tuple[float | None, ...]:
    return started, ended, ended - started if started and ended else None


def _facts_of(run: RunState) -> RunFacts:
    info = run.info
    is_scheduled = info.run_type in (DagRunType.SCHEDULED, DagRunType.BACKFILL_JOB)
    due = info.logical_time if is_scheduled else info.start_at or info.created
    own = info.dag_id, info.run_id, info.logical_time, due, info.run_type, run.bus.run_state
    return RunFacts(info.created, *own, *_span(run.started, info.ended))


async def find_runs(engine: Engine, search: Search) -> tuple[list[RunFacts], int]:
    """A page, and the size of the whole. No stored run is loaded."""

    def in_memory(history: History) -> tuple[list[RunFacts], int]:
        named = {each.field: set(each.value) for each in search.filters if each.relation == "in"}
        runs = (
            history.get(dag_id, run_id)
            for dag_id in named.get("dag_id") or history.dag_ids()
            for run_id in named.get("run_id") or [info.run_id for info in history.all_of(dag_id)]
        )
        return search.among(_facts_of(run) for run in runs if run)

    internals, search = internals_of(engine), search.then_by("key")
    if store := internals.store:
        return await internals.read(partial(stored.runs, store, search))
    return await internals.ask(in_memory)


async def _instances_in(run: Run, facts: RunFacts, search: Search) -> list[InstanceFacts]:
    """All of them, with their tries' facts only if the search is about those."""

    def scan() -> Generator[None, None, list[InstanceFacts]]:
        found, shared = [], facts[:5]
        for task, index in overview.places(state_of(run).graph, None):
            state = task.state_at(index) if isinstance(task, Fan) else task.state
            found.append(InstanceFacts(*shared, task.node.task_id, index, state))
            yield
        return found

    found = await state_of(run).look(scan())
    if any(each[0] in OF_THE_TRY for each in (*search.filters, *search.orders)):
        for position, each in enumerate(found):
            record = await overview.instance(run, each.task_id, each.map_index)
            if last := instance_of(record).last_try:
                of_try = last.number, *_span(last.started, last.ended)
                changes: dict[str, Any] = dict(zip(OF_THE_TRY, of_try, strict=True))
                found[position] = each._replace(**changes)
            if position % _SLICE == 0:
                await asyncio.sleep(0)
    return found


async def find_instances(engine: Engine, search: Search) -> tuple[list[InstanceFacts], int]:
    """A store answers for all but the instances that wait, for which their runs are read."""
    internals, search = internals_of(engine), search.then_by("key", "task_id", "map_index")
    store, of_runs = internals.store, Search([f for f in search.filters if f.field in OF_THE_RUN])
    head = search._replace(offset=0, limit=min(search.offset + search.limit, Search().limit))
    runs, count = await find_runs(engine, of_runs._replace(limit=1) if store else of_runs)
    found: list[InstanceFacts] = []
    total = 0
    if store and count > 1:
        may_wait = all(each.holds_for(None) for each in search.filters if each.field == "state")
        if not (runs := await _unfinished(engine, of_runs) if may_wait else []):
            return await internals.read(partial(stored.instances, store, search, ended=may_wait))
        # One that ends meanwhile is to be counted once.
        others = head.where(Filter("key", "not in", [each.key for each in runs]))
        found, total = await internals.read(partial(stored.instances, store, others, ended=True))
    for facts in runs:
        with suppress(RunNotFound):  # It has been pruned meanwhile.
            run = await engine.get_run(facts.dag_id, facts.run_id)
            every = await _instances_in(run, facts, search)
            some, count = await internals.in_thread(partial(head.among, every))
            found += some
            total += count
    return (await internals.in_thread(partial(search._replace(filters=()).among, found)))[0], total


async def _unfinished(engine: Engine, search: Search) -> list[RunFacts]:
    search = search.where(Filter("ended", "in", [None]))._replace(limit=_MOST_RUNS_READ)
    runs, count = await find_runs(engine, search)
    if count > _MOST_RUNS_READ:
        raise ArgumentError(
            f"That takes in {count:,} unfinished runs, and at most {_MOST_RUNS_READ} are read. "
            "Name the states that you want, or fewer runs."
        )
    return runs


def tries_before_clearing(record: InstanceRecord) -> int:
    return instance_of(record).cleared_at
