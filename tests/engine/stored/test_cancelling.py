"""A stored run is cancelled only on purpose, and then for good."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from asyncflow import DAG, Engine, StoreError, task
from tests.store.test_postgres import cable  # noqa: F401


class Order:
    def __init__(self):
        self.began, self.gate, self.stopped = asyncio.Event(), asyncio.Event(), asyncio.Event()

        @task(on_interrupt="rerun")
        async def charge():
            self.began.set()
            try:
                await self.gate.wait()
            finally:
                self.stopped.set()

        with DAG("order") as self.dag:
            charge() >> task(lambda: "shipped", task_id="ship")()


async def test_cancelling_the_caller_of_a_stored_run_only_stops_the_waiting(store):
    order = Order()
    async with Engine(store=store) as engine:
        caller = asyncio.create_task(engine.run(order.dag, run_id="r"))
        await order.began.wait()
        caller.cancel()
        await asyncio.wait([caller])
        order.gate.set()
        assert (await (await engine.get_run(order.dag, "r")).wait()).state == "success"


@pytest.mark.parametrize("how", ["run", "start"])
async def test_in_memory_it_spares_a_run_that_another_has_joined(engine, how):
    order = Order()
    caller = asyncio.create_task(engine.run(order.dag, run_id="r"))
    await order.began.wait()
    other = asyncio.create_task(getattr(engine, how)(order.dag, run_id="r"))
    await asyncio.sleep(0)
    caller.cancel()
    await asyncio.wait([caller])
    order.gate.set()
    assert (await (await other).wait()).state == "success"


async def test_a_cancel_that_cannot_be_stored_stops_the_tries_and_raises(store_file):
    order = Order()
    async with Engine(store=store_file) as engine:
        run = await engine.start(order.dag)
        await order.began.wait()
        with closing(sqlite3.connect(store_file, isolation_level=None)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            cancelling = asyncio.create_task(run.cancel())
            await order.stopped.wait()
            assert not cancelling.done()
            with pytest.raises(StoreError, match="is not on disk"):
                await cancelling
        assert (await run.wait()).reason == "the run was cancelled"


async def test_a_cancel_outlasts_the_lease_that_it_was_made_under(cable, database):  # noqa: F811
    order = Order()
    async with Engine(store=cable.url, lease=1) as engine:
        run = await engine.start(order.dag, run_id="r")
        await order.began.wait()
        async with Engine(dags=[order.dag], store=database) as rival:
            order.began.clear()
            cable.pull()
            with pytest.raises(StoreError, match="is not on disk"):
                await run.cancel()
            await order.began.wait()
            cable.is_cut = False
            elsewhere = await (await rival.get_run(order.dag, "r")).wait()
            assert elsewhere.reason == "the run was cancelled"


async def test_a_cancel_from_another_engine_is_kept_through_an_outage(store_file):
    order = Order()
    async with Engine(store=store_file) as engine, Engine(store=store_file) as other:
        run = await engine.start(order.dag, run_id="r")
        await order.began.wait()
        followed = await other.get_run("order", "r")
        with closing(sqlite3.connect(store_file, isolation_level=None)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="is not on disk"):
                await followed.cancel()
        assert (await run.wait()).reason == "the run was cancelled"


async def test_a_teardown_that_an_outage_kept_from_beginning_still_runs(cable):  # noqa: F811
    order, tries = Order(), []
    with order.dag:
        hold = task(lambda: None, task_id="hold")()
        release = task(lambda ti: tries.append(ti.try_number), task_id="release")()
        hold >> order.dag.get_task("charge") >> release.as_teardown(setups=hold)
    async with Engine(dags=[order.dag], store=cable.url, lease=1) as engine:
        run = await engine.start(order.dag)
        await order.began.wait()
        cable.pull()
        with pytest.raises(StoreError, match="is not on disk"):
            await run.cancel()
        cable.is_cut = False
        assert ((await run.wait()).states["release"], tries) == ("success", [1])
