"""Each call that may read the store has an awaitable form, which gives the same."""

import asyncio
from datetime import timedelta

import pytest

from asyncflow import (
    DAG,
    Asset,
    Connection,
    Engine,
    Setting,
    Store,
    Variable,
    task,
    wait_for_signal,
)
from tests.support import run_task

table = Asset("table")


@task(outlets=[table])
async def make(ti):
    print("making")
    await ti.axcom_push("rows", list(range(10_000)))
    return "made"


@task(inlets=[table])
async def look_back(ti, dag_run, inlet_events, **context):
    if (earlier := await dag_run.aget_previous_dagrun()) is None:
        return None
    made = await earlier.aget_task_instance("make")
    return [
        earlier.run_id,
        (await ti.aget_previous_dagrun()).run_id,
        (await ti.aget_previous_ti()).state,
        await earlier.aget_state(),
        len(await earlier.aget_task_instances()),
        await made.axcom_pull("make"),
        len(await ti.axcom_pull("make", key="rows", run_id="first")),
        (await ti.aget_task_states("awaiting", task_ids=["make"], run_ids=["first"]))["first"][
            "make"
        ],
        await ti.aget_signal("go"),
        len(await inlet_events.aget(table)),
        await ti.get_template_context().aget("prev_start_date_success") == earlier.start_date,
    ]


with DAG("awaiting", on_success_callback=lambda context: print("all done")) as awaiting:
    [make(), wait_for_signal("go")] >> look_back()


async def run_with_signal(engine, run_id):
    run = await engine.start(awaiting, run_id=run_id)
    await engine.signal(awaiting, run_id, "go", f"for {run_id}")
    return await run.wait()


async def test_a_task_looks_at_an_earlier_run(any_store):
    async with Engine(store=any_store) as engine:
        await run_with_signal(engine, "first")
        seen = (await run_with_signal(engine, "second")).result("look_back")
    assert seen == [
        *("first", "first", "success", "success", 3, "made", 10_000, "success", "for second", 2),
        True,
    ]


async def test_logs(store):
    async with Engine(store=store) as engine:
        await run_with_signal(engine, "first")
    async with Engine(store=store) as engine:
        run = await engine.get_run(awaiting, "first")
        record = run.get_task_instance("make")
        assert await run.aget_log() == "all done"
        assert await record.aget_log() == await record.tries[0].aget_log() == record.log
        assert [entry.text for entry in await record.tries[0].aget_output()] == ["making"]


async def test_a_store(store_file, database):
    async with Engine(store=store_file) as engine:
        await run_with_signal(engine, "first")
        store = engine.store
        await store.aput("variable", {"city": Setting("Busan")})
        assert [*await store.anames("variable")] == ["city"]
        assert await store.aget("variable", "city") == "Busan"
        assert [run.run_id for run in await store.alist_runs()] == ["first"]
    store = Store(store_file)
    await store.acopy_to(database)
    assert await store.aprune(timedelta(0)) == 1
    store.close()
    copy = Store(database)
    assert len(await copy.alist_runs()) == 1
    copy.close()


@pytest.mark.parametrize("writer", ["its own store", "another's"])
async def test_a_try_sees_all_that_was_set_before_it_began(store, writer):
    @task
    async def read():
        return Variable.get("turn"), Connection.get("db").port

    with DAG("reading") as reading:
        read()
    async with Engine(store=store) as engine:
        other = await asyncio.to_thread(Store, store)
        target = engine.store if writer == "its own store" else other
        for turn in range(1, 30):
            await target.aput("variable", {"turn": Setting(str(turn))})
            await target.aput("connection", {"db": Setting(f"http://127.0.0.1:{turn}")})
            assert (await engine.run(reading)).result("read") == (str(turn), turn)
        other.close()


async def test_a_task_reads_what_it_has_just_set(store):
    @task
    async def count():
        for turn in range(50):
            Variable.set("turn", str(turn))
            assert Variable.get("turn") == str(turn)
            await asyncio.sleep(0)

    assert (await run_task(count, store=store)).state == "success"
