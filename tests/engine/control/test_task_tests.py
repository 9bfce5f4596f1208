"""`engine.test_task(like=run)` only reads that run."""

import asyncio

import pytest

from asyncflow import DAG, Asset, Engine, Resource, task, wait_for_signal
from tests.support import until

with DAG("sums") as sums:

    @task
    async def first():
        return 41

    @task
    async def second(number):
        return number + 1

    second(first())

with DAG("squares") as squares:

    @task
    async def square(number):
        return number**2

    task(sum, task_id="second")(square.override(task_id="first").expand(number=[2, 3]))


@pytest.mark.parametrize(("dag", "results"), [(sums, (41, 42)), (squares, ([4, 9], 13))])
async def test_a_runs_results_outlast_a_task_test(any_store, dag, results):
    async with Engine(store=any_store, history=40) as engine:
        run = await engine.run(dag)
        assert (await engine.test_task(dag, "second", like=run)).result("second") == results[1]
        await asyncio.gather(*(engine.run(DAG("empty")) for _ in range(100)))
        assert (run.result("first"), run.result("second")) == results
        assert [each.number for each in run.get_task_instance("second").tries] == [1]


async def test_a_run_can_be_cleared_long_after_a_task_test(any_store):
    async with Engine(dags=[sums], store=any_store) as engine:
        run = await engine.run(sums)
        await engine.test_task(sums, "second", like=run)
        await asyncio.gather(*(engine.run(DAG("empty")) for _ in range(100)))
        await run.clear("first", downstream=True)
        assert await asyncio.wait_for(run.wait("second"), 30) == 42
        assert [each.try_number for each in run.get_task_instances()] == [2, 2]


class Order:
    """`first` waits for the gate, and a test of `side` for ever."""

    def __init__(self):
        self.gate, self.is_testing = asyncio.Event(), asyncio.Event()

        @task
        async def side(run_id):
            if run_id != "r":
                self.is_testing.set()
                await asyncio.Future()

        with DAG("order") as self.dag:
            first = task(self.gate.wait, task_id="first", on_interrupt="rerun")
            first() >> task(lambda: "charged", task_id="charge")()
            side()

    async def test_side(self, engine):
        run = await engine.start(self.dag, run_id="r")
        await until(run, "first", "running")
        await run.wait("side")
        testing = asyncio.create_task(engine.test_task(self.dag, "side", like=run))
        await self.is_testing.wait()
        return run, testing


ALL_WELL = {"first": "success", "charge": "success", "side": "success"}


async def test_closing_during_a_task_test_leaves_the_run_to_be_resumed(store):
    order = Order()
    async with Engine(store=store, grace_period=0) as engine:
        _, testing = await order.test_side(engine)
    await asyncio.gather(testing, return_exceptions=True)
    order.gate.set()
    async with Engine(dags=[order.dag], store=store) as engine:
        run = await engine.run(order.dag, run_id="r")
        assert (run.state, run.states) == ("success", ALL_WELL)


async def test_cancelling_a_task_test_leaves_the_run_going(any_store):
    order = Order()
    async with Engine(store=any_store, grace_period=0) as engine:
        run, testing = await order.test_side(engine)
        testing.cancel()
        await asyncio.wait([testing])
        order.gate.set()
        assert ((await run.wait()).state, run.states) == ("success", ALL_WELL)


async def test_it_has_the_runs_resources_and_needs_no_others(engine):
    with DAG("d") as dag:
        task(lambda: 1, task_id="plain")()
        task(lambda key=Resource(): key.upper(), task_id="needy")()
    run = await engine.run(dag, resources={"key": "abc"})
    assert (await engine.test_task(dag, "plain")).result("plain") == 1
    assert (await engine.test_task(dag, "needy", like=run)).result("needy") == "ABC"


async def test_it_reads_an_assets_state_and_leaves_it_as_it_was(any_store):
    @task(outlets=[Asset("rows")])
    def load(asset_state_store):
        asset_state_store.set("done", asset_state_store.get("done", 0) + 1)
        return asset_state_store.get("done")

    with DAG("d") as dag:
        load()
    async with Engine(store=any_store) as engine:
        run = await engine.run(dag)
        assert (await engine.test_task(dag, "load", like=run)).result("load") == 2
        assert (await engine.run(dag)).result("load") == 2


async def test_it_has_the_runs_signals(any_store):
    with DAG("d") as dag:
        wait_for_signal("paid")
    async with Engine(store=any_store) as engine:
        run = await engine.start(dag)
        await engine.signal(dag, run.run_id, "paid", 7)
        assert (await engine.test_task(dag, "paid", like=await run.wait())).result("paid") == 7
