"""Runs that wait for room under `max_active_runs` start in order, whichever engine has them."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from asyncflow import DAG, AsyncClient, Engine, task
from tests.support import eventually


def one_at_a_time(**options):
    """A DAG, the numbers of its runs as they start, and the event that lets them end."""
    started, may_end = [], asyncio.Event()

    @task(**options)
    async def note(run_id):
        started.append(int(run_id))
        await may_end.wait()

    with DAG("d", max_active_runs=1) as dag:
        note()
    return dag, started, may_end


@pytest.mark.parametrize("is_handed_over", [False, True])
async def test_runs_start_in_order_across_engines(store, is_handed_over):
    dag, started, may_end = one_at_a_time()
    async with Engine(dags=[dag], store=store) as first, AsyncExitStack() as exits:
        second = await exits.enter_async_context(Engine(dags=[dag], store=store))
        engines = first, second, second, second, first, first, second, first
        runs = [await each.start(dag, run_id=str(n)) for n, each in enumerate(engines)]
        await eventually(lambda: all("max_active_runs" in run.reason for run in runs[1:]))
        if is_handed_over:
            await exits.aclose()
        may_end.set()
        await eventually(lambda: len(started) == len(runs))
    assert started == sorted(started)


async def test_a_run_does_not_wait_for_an_older_one_that_is_not_due(store):
    with DAG("d", max_active_runs=1) as dag:
        task(lambda: 1, task_id="a")()
    async with Engine(store=store) as first, Engine(store=store) as second:
        await second.start(dag, start_at=3600)
        assert (await first.run(dag)).state == "success"


async def test_inherited_runs_start_in_order_and_before_later_ones(store):
    dag, started, may_end = one_at_a_time(on_interrupt="rerun")
    async with Engine(dags=[dag], store=store, grace_period=0) as engine:
        runs = [await engine.start(dag, run_id=str(n)) for n in range(30)]
        await eventually(lambda: started and "max_active_runs" in runs[-1].reason)
    async with AsyncClient(store) as client:
        for number in range(30, 40):
            await client.enqueue("d", run_id=str(number))
    may_end.set()
    async with Engine(dags=[dag], store=store):
        await eventually(lambda: len(started) == 41)
    assert started == [0, *range(40)]


async def test_an_engine_with_no_room_takes_the_older_runs_that_another_leaves(store, monkeypatch):
    monkeypatch.setattr("asyncflow.engine.stored.claims._MOST_WAITING", 3)
    dag, started, may_end = one_at_a_time(on_interrupt="rerun")
    async with AsyncExitStack() as exits, AsyncClient(store) as client:
        await exits.enter_async_context(Engine(dags=[dag], store=store, grace_period=0))
        for number in range(12):
            await client.enqueue("d", run_id=str(number))
        async with Engine(store=store) as reader:
            await eventually(lambda: started and _waiting(reader) == 3)
            async with Engine(dags=[dag], store=store):
                await eventually(lambda: _waiting(reader) == 6)
                await exits.aclose()
                await eventually(lambda: len(started) == 2)
                may_end.set()
                await eventually(lambda: len(started) == 13)
    assert started == [0, *range(12)]


def _waiting(engine):
    return sum("max_active_runs" in run.reason for run in engine.store.list_runs())
