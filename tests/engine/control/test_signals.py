import asyncio
from datetime import timedelta

import pytest

from asyncflow import (
    DAG,
    AsyncflowError,
    Engine,
    EngineClosed,
    Resource,
    RunNotFound,
    SignalTooLate,
    TaskGroup,
    task,
    task_group,
    wait_for_signal,
)
from asyncflow.testing import FastEngine
from tests.support import until

with DAG("two") as two:
    wait_for_signal("first") >> wait_for_signal("second", timeout=timedelta(days=3))


async def test_a_signal_is_kept_if_early_and_counts_once(any_store):
    async with Engine(store=any_store) as engine:
        run = await engine.start(two, run_id="r")
        values = [(1, {2}), (3, {4})]
        sent = await asyncio.gather(*(engine.signal(two, "r", "second", each) for each in values))
        assert sorted(sent) == [False, True]  # They race, so either may be the first.
        waiting = await until(run, "first", "up_for_reschedule")
        assert waiting.reason == "waiting for the signal `first`"
        assert await engine.signal("two", "r", "first")
        await run.wait()
        assert (run.result("first"), run.result("second")) == (None, values[sent.index(True)])
        assert not await engine.signal(two, "r", "first")


async def test_a_signal_that_nothing_would_take_is_refused(any_store):
    async with Engine(store=any_store) as engine:
        run = await engine.start(two, run_id="r")
        with pytest.raises(RunNotFound):
            await engine.signal(two, "other", "first")
        with pytest.raises(AsyncflowError, match="signal `frist`. Did you mean `first`"):
            await engine.signal(two, "r", "frist")
        await run.cancel()
        with pytest.raises(SignalTooLate):
            await engine.signal(two, "r", "second")


async def test_after_its_timeout_a_signal_is_too_late_until_the_task_is_cleared(any_store):
    gate = asyncio.Event()
    with DAG("late") as dag:
        task(lambda: None, task_id="open")() >> wait_for_signal("paid", timeout=timedelta(days=3))
        dag.get_task("paid") >> task(gate.wait, task_id="rest", trigger_rule="all_done")()
    async with FastEngine(store=any_store) as engine:
        run = await engine.start(dag, run_id="r")
        failed = await until(run, "paid", "failed")
        assert failed.reason == "the signal `paid` did not come within 259200 s"
        with pytest.raises(SignalTooLate):
            await engine.signal(dag, "r", "paid")
        await run.clear("paid")
        assert await engine.signal(dag, "r", "paid", 5)
        assert await run.wait("paid") == 5
        gate.set()


async def test_a_signal_that_crosses_its_timeout_either_counts_or_is_refused(store):
    async def attempt(engine, other, number):
        with DAG("cross") as dag:
            wait_for_signal("paid", timeout=number / 4000)
        run = await engine.start(dag)
        try:
            counts = await other.signal(dag, run.run_id, "paid")
        except SignalTooLate:
            counts = False
        assert ((await run.wait()).state == "success") == counts

    async with Engine(store=store) as engine, Engine(store=store) as other:
        for number in range(30):
            await attempt(engine, other, number)


async def test_another_engine_s_signal_wakes_the_task(store):
    async with Engine(store=store) as engine, Engine(store=store) as other:
        run = await engine.start(two, run_id="r")
        await until(run, "first", "up_for_reschedule")
        await other.signal("two", "r", "first", "hello")
        assert await (await other.get_run("two", "r")).wait("first") == "hello"


async def test_in_groups(any_store):
    @task_group
    def each(item):
        wait_for_signal("checked")

    with DAG("groups") as dag:
        with TaskGroup("payment"):
            wait_for_signal("paid")
        each.expand(item=["a", "b"])
    async with Engine(store=any_store) as engine:
        run = await engine.start(dag, run_id="r")
        await engine.signal(dag, "r", "paid", 1)
        for index, message in [(-1, "needs a map index"), (2, "0 to 1, and not 2")]:
            with pytest.raises(AsyncflowError, match=message):
                await engine.signal(dag, "r", "checked", map_index=index)
        for index in (1, 0):
            await engine.signal(dag, "r", "each.checked", index, map_index=index)
        await run.wait()
    assert (run.result("payment.paid"), run.result("each.checked")) == (1, [0, 1])


async def test_a_signal_that_was_accepted_beats_a_total_timeout_that_passes_later(store):
    with DAG("tight") as dag:
        wait_for_signal("paid", total_timeout=1e-6)
    async with Engine(store=store) as engine:
        await engine.enqueue(dag, run_id="r")
        assert await engine.signal(dag, "r", "paid", 1)
        assert (await engine.run(dag, run_id="r")).result("paid") == 1
        with pytest.raises(AsyncflowError, match="map_index"):
            await engine.signal(dag, "r", "paid", map_index=-5)


async def test_a_compensation_sees_a_signal_that_its_task_never_took(any_store):
    sent = asyncio.Event()

    async def check():
        await sent.wait()
        raise ValueError("declined")

    @task(trigger_rule="one_failed")
    def undo(ti=Resource()):
        return ti.get_signal("paid"), ti.get_signal("other", "none")

    with DAG("early") as dag:
        task(check)() >> [wait_for_signal("paid"), wait_for_signal("other")] >> undo()
    async with Engine(store=any_store) as engine:
        run = await engine.start(dag)
        assert await engine.signal(dag, run.run_id, "paid", 8)
        sent.set()
        assert await run.wait("undo") == (8, "none")


async def test_a_stream_that_the_engine_cuts_off_does_not_look_complete(store):
    with DAG("waits") as dag:
        wait_for_signal("never")
    async with Engine(store=store) as engine:
        run = await engine.start(dag)
        events = run.events()
        await anext(events)
    with pytest.raises(EngineClosed):
        [event async for event in events]
