"""The grid shows a mapped task in the state that `run.states` gives, however wide it is."""

import asyncio
import re

import pytest

from asyncflow import DAG, Engine, task, task_group
from tests.support import client_of


async def forgiven(engine, size):
    """A failure that `max_failures` covers, also for the task below it in the group."""

    @task(max_failures=1)
    async def invert(item):
        return 1 / item

    @task
    async def below(item):
        return item

    with DAG("d") as dag:
        task_group(lambda item: below(invert(item)), group_id="each").expand(item=[*range(size)])
    return await engine.run(dag)


async def cancelled(engine, size):
    """One that it does not cover."""

    @task(max_failures=1)
    async def work(item):
        if item == 0:
            await asyncio.Future()

    with DAG("d") as dag:
        work.expand(item=[*range(size)])
    run, left = await engine.start(dag), size - 1
    async for event in run.events():
        if not (left := left - (event.state == "success")):
            break
    return await run.cancel()


async def grid_of(engine):
    page = (await client_of(engine).get("/dags/d/grid")).text
    return {
        name: state for state, name in re.findall(r'data-state="(\w+)"[^>]*task=([\w.]+)', page)
    }


@pytest.mark.parametrize(
    ("make", "size"), [(forgiven, 10), (forgiven, 3000), (cancelled, 10), (cancelled, 6000)]
)
async def test_the_grid_agrees_with_the_run(any_store, make, size):
    async with Engine(store=any_store) as engine:
        states = (await make(engine, size)).states
        assert await grid_of(engine) == states
    if any_store:
        async with Engine(store=any_store) as engine:
            assert await grid_of(engine) == states
