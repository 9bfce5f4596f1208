"""A write that the store refuses fails its owner, and nothing else."""

import asyncio
import os
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from asyncflow import (
    DAG,
    Asset,
    AssetAlias,
    EmptyOperator,
    Engine,
    Limit,
    Scheduler,
    StoreError,
    Variable,
    mask_secret,
    task,
    wait_for_signal,
)
from tests.store.refusing import refuse
from tests.store.test_store import read_back
from tests.support import client_of, run_once

LATIN_1 = os.fsdecode(b"caf\xe9.csv")


@task
async def say(word):
    return word


def tries_of(run):
    return {each.name: (each.state, each.try_number) for each in run.get_task_instances()}


async def assert_stored_as_it_is(store, run):
    stored = await read_back(store, run)
    assert (stored.state, tries_of(stored)) == (run.state, tries_of(run))
    assert [each async for each in stored.events()] == [each async for each in run.events()]


async def test_a_refused_result_fails_its_task_and_spares_all_others(store):
    refuse(store, "tries", "xcoms")
    called, gate = [], asyncio.Event()
    callbacks = {
        f"on_{end}_callback": lambda context, end=end: called.append(end)
        for end in ("success", "failure")
    }
    with DAG("d") as dag:
        bad = say.override(task_id="bad", **callbacks)("poison")
        bad >> task(lambda: called.append("below"), task_id="below")()
        bad >> task(gate.set, task_id="cleanup", trigger_rule="all_done")()
        say.override(task_id="beside")("fine")
        task(gate.wait, task_id="slow")()
    with DAG("other") as other:
        say("fine")
    async with Engine(store=store) as engine:
        run, bystander = await asyncio.gather(engine.run(dag), engine.run(other))
        assert engine.store_error is None
    assert tries_of(run) == {
        "bad": ("failed", 1),
        "below": ("upstream_failed", 0),
        **dict.fromkeys(("cleanup", "beside", "slow"), ("success", 1)),
    }
    assert (bystander.state, called) == ("success", ["failure"])
    assert "no_poison_in_tries" in run.get_task_instance("bad").reason
    assert "success" not in [each.state async for each in run.events() if each.task_id == "bad"]
    await assert_stored_as_it_is(store, run)


async def test_a_run_does_not_succeed_on_a_last_result_that_is_refused(store):
    refuse(store, "tries", "xcoms")
    called, rows = [], Asset("rows")
    with DAG(
        "d",
        on_success_callback=lambda _: called.append("success"),
        on_failure_callback=lambda _: called.append("failure"),
    ) as dag:
        say.override(outlets=[rows]).expand(word=["a", "poison", "b", "poison"])
    with DAG("reads") as reads:
        task(lambda inlet_events: len(inlet_events[rows]), task_id="count", inlets=[rows])()
    run = await run_once(dag, store=store)
    assert [each.state for each in run.get_task_instances()] == ["success", "failed"] * 2
    assert (run.state, called) == ("failed", ["failure"])
    assert "success" not in [each.state async for each in run.events() if not each.task_id]
    assert (await run_once(reads, store=store)).result("count") == 2
    await assert_stored_as_it_is(store, run)


async def test_a_refused_list_expands_nothing(store):
    refuse(store, "tries", "xcoms")
    with DAG("d") as dag:
        say.override(task_id="each").expand(word=say(["a", "poison"]))
    run = await run_once(dag, store=store)
    assert tries_of(run) == {"say": ("failed", 1), "each": ("upstream_failed", 0)}
    await assert_stored_as_it_is(store, run)


async def test_a_refused_variable_fails_the_try_that_set_it(store):
    refuse(store, "settings", "name")

    @task(retries=1, retry_delay=0)
    async def sets(ti):
        Variable.set("poison" if ti.try_number == 1 else "fine", "1")
        await asyncio.sleep(3600 * (ti.try_number == 1))

    with DAG("d") as dag:
        sets()
        task(lambda: Variable.set("poison too", "1"), task_id="brief")()
    run = await run_once(dag, store=store)
    assert tries_of(run) == {"sets": ("success", 2), "brief": ("failed", 1)}
    assert "no_poison_in_settings" in run.get_task_instance("sets").tries[0].reason


async def test_a_refused_call_raises_to_its_caller_alone(store):
    refuse(store, "inputs", "data")
    with DAG("d") as dag:
        EmptyOperator(task_id="nothing")
    async with Engine(store=store) as engine:
        starts = (engine.run(dag, conf={"word": word}) for word in ("a", "poison", "b"))
        first, refusal, last = await asyncio.gather(*starts, return_exceptions=True)
        assert (first.state, last.state, engine.store_error) == ("success", "success", None)
        assert isinstance(refusal, StoreError) and "no_poison_in_inputs" in str(refusal)
        assert len(await engine.store.alist_runs()) == 2


async def test_a_refused_line_leaves_a_note_in_its_log(store):
    refuse(store, "logs", "text", "Zz")
    with DAG("d") as dag:
        task(lambda: [print(word) for word in ("one", "Zz", "two")], task_id="talk")()
    run = await read_back(store, await run_once(dag, store=store))
    lines = [e.text for e in run.get_task_instance("talk").tries[0].output]
    assert run.state == "success" and {"one", "two"} < set(lines) and "Zz" not in lines
    assert any("could not be stored" in line for line in lines)


@pytest.mark.parametrize("where", [("tries", "task_id"), ("events", "data")])
async def test_a_run_that_cannot_be_recorded_at_all_is_held(store, where):
    refuse(store, *where)
    with DAG("d") as dag:
        say("a") >> say.override(task_id="poison")("b")
    async with Engine(dags=[dag], store=store) as engine:
        run = await engine.run(dag)
        assert run.state == "held" and "no_poison_in" in run.reason
        assert (await engine.run(DAG("empty"))).state == "success"


async def test_so_is_one_whose_hold_is_refused_too(store):
    refuse(store, "tries", "task_id")
    refuse(store, "runs", "reason")
    with DAG("d") as dag:
        say.override(task_id="poison")("b")
    async with Engine(store=store) as engine:
        run = await engine.run(dag)
        for each in (run, await engine.get_run("d", run.run_id)):
            assert each.state == "held" and "no_poison_in_runs" in each.reason


async def test_a_dag_in_a_folder_with_a_latin_1_name_is_scheduled(store):
    with DAG("d", schedule="@once", start_date=datetime(2024, 1, 1, tzinfo=UTC)) as dag:
        say("a")
    dag.fileloc = f"/{LATIN_1}/d.py"
    async with Engine(store=store) as engine, Scheduler(engine, [dag]) as scheduler:
        await scheduler.join()
        assert [run.state for run in engine.store.list_runs()] == ["success"]


async def test_odd_values_stop_nothing(store):
    mask_secret("hunter2")
    files = AssetAlias("files")

    @task(outlets=[files])
    def announce(outlet_events):
        outlet_events[files].add(Asset(f"file:///in/{LATIN_1}"))

    with DAG("d") as dag:
        announce()
        task(lambda: 10**5000, task_id="huge")()
        say.override(limit=Limit(concurrency=1, key=lambda word: word))(LATIN_1)
    run = await read_back(store, await run_once(dag, store=store))
    assert run.states == {"announce": "failed", "huge": "success", "say": "success"}
    assert "must be Unicode text" in run.get_task_instance("announce").reason
    assert run.result("huge") == 10**5000


async def test_two_clears_of_one_mapped_task_in_one_commit(store):
    with DAG("d") as dag:
        say.expand(word=["a", "b", "c"]) >> wait_for_signal("go")
    async with Engine(store=store, grace_period=0) as engine:
        await (run := await engine.start(dag)).wait("say")
        await asyncio.gather(run.clear("say", 0), run.clear("say", 1))
        await run.wait("say")
        assert [each.try_number for each in run.get_task_instances("say")] == [2, 2, 1]


async def test_health_recovers_with_nothing_left_to_write(store_file, monkeypatch, caplog):
    monkeypatch.setattr("asyncflow.store.sqlite.connection.LOCK_WAIT", 0.1)
    recovered = asyncio.Event()
    caplog.handler.addFilter(lambda record: ("again" in record.msg and recovered.set()) or True)
    async with Engine(store=store_file) as engine:
        api = client_of(engine)
        with closing(sqlite3.connect(store_file, isolation_level=None)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked"):
                await engine.start(DAG("empty"))
            assert (await api.get("/health")).status_code == 503
        await recovered.wait()
        assert (engine.store_error, (await api.get("/health")).status_code) == (None, 200)
