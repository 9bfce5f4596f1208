"""What a store costs stays in proportion: to prune it, to resume from it, and to write it."""

import asyncio
from datetime import timedelta

import psutil
import pytest

from asyncflow import (
    DAG,
    DefinitionError,
    Engine,
    RunNotFound,
    Store,
    TriggerDagRunOperator,
    task,
    wait_for_signal,
)
from asyncflow.store import pruning
from tests.support import COMMAND, command, run_once, until, wait_until, write

with DAG("waits") as waits:
    wait_for_signal("paid")
with DAG("talks") as talks:
    task(lambda: [print("a line " * 100) for _ in range(1500)] and bytes(300_000), task_id="t")()
TABLES = "runs", "inputs", "tries", "events", "logs", "signals", "graphs", "pruned"


def rows_in(store):
    return {name: count for name in TABLES if (count := len(store.query(f"SELECT 1 FROM {name}")))}


async def test_pruning_deletes_only_ended_runs(store):
    async with Engine(store=store, grace_period=0) as engine:
        await engine.run(DAG("empty"), run_id="r")
        await engine.start(waits)
        assert engine.store.prune(timedelta(days=1)) == 0
        assert engine.store.prune(0, "other") == 0
        assert engine.store.prune(0, dry_run=True) == engine.store.prune(0) == 1
        assert [run.dag_id for run in engine.store.list_runs()] == ["waits"]
        with pytest.raises(RunNotFound):
            await engine.get_run("empty", "r")


async def test_pruning_needs_little_room_and_gives_room_back(store_file):
    async with Engine(store=store_file) as engine:
        for _ in range(20):
            await engine.run(talks)
    full, log = store_file.stat().st_size, store_file.with_name("state.db-wal")
    with Store(store_file) as store:
        largest = max(log.stat().st_size for _ in pruning.steps(store.database, float("inf")))
    assert full > 25_000_000 and largest < 2_000_000 and store_file.stat().st_size < 400_000


async def test_a_pruning_that_was_cut_off_is_finished_by_the_next(store):
    await run_once(talks, {"a": 1}, store=store)
    with Store(store) as stored:
        assert next(pruning.steps(stored.database, float("inf"))) == 1
        assert stored.list_runs() == [] and "logs" in rows_in(stored)
        assert (stored.prune(0), rows_in(stored)) == (0, {})


async def test_an_engine_keeps_runs_for_as_long_as_it_is_told(store):
    for keep_runs in (None, timedelta(days=90)):
        async with Engine(store=store, keep_runs=keep_runs, grace_period=0) as engine:
            await engine.run(DAG("empty"))
            await engine.start(waits)
    async with Engine(store=store, keep_runs=0) as engine:
        await engine.run(DAG("empty"))
        listed = engine.store.list_runs
        await asyncio.to_thread(wait_until, lambda: [r.dag_id for r in listed()] == ["waits"] * 2)
    with pytest.raises(DefinitionError, match="needs a store"):
        Engine(keep_runs=60)


async def test_so_does_serve(store_file, tmp_path, spawn):
    await run_once(DAG("empty"), store=store_file)
    words = "serve", write(tmp_path / "dags" / "none.py", "").parent, "--store", store_file
    assert "such as 90d" in command(*words, "--keep-runs", "90").stderr
    spawn([*COMMAND, *map(str, words), "--no-web", "--keep-runs", "0.1s"])
    with Store(store_file) as store:
        await asyncio.to_thread(wait_until, lambda: not store.list_runs())


async def test_a_large_value_is_read_and_written_once(store_file):
    @task(on_success_callback=lambda _: None)
    async def load(item):
        return item

    with DAG("d") as dag:
        task(lambda: bytes(8_000_000), task_id="source")() >> load.expand(item=list(range(300)))
    dag.get_task("load").pool = "narrow"
    before = psutil.Process().io_counters()
    assert (await run_once(dag, store=store_file, pools={"narrow": 4})).state == "success"
    assert psutil.Process().io_counters().read_chars - before.read_chars < 5 * 8_000_000


async def test_waiting_runs_resume_behind_the_opening_and_share_their_searches(store, monkeypatch):
    @task.sensor(poke_interval=600)
    def arrived():
        """Unlike a wait for a signal, a poke may have left a command behind."""
        return is_there

    with DAG("waits") as dag:
        arrived() >> wait_for_signal("paid")
    is_there = False
    async with Engine(store=store) as engine:
        runs = await asyncio.gather(*(engine.start(dag, run_id=f"r{n}") for n in range(200)))
        await asyncio.gather(*(until(run, "arrived", "up_for_reschedule") for run in runs))
    searches, pids, is_there = [], psutil.pids, True
    monkeypatch.setattr(psutil, "pids", lambda: searches.append(1) or pids())
    async with Engine(dags=[dag], store=store) as engine:
        assert not all(run.is_owned for run in engine.store.list_runs(limit=200))
        assert (await engine.get_run(dag, "r199")).is_running_here
        await asyncio.gather(*(engine.signal(dag, f"r{n}", "paid") for n in range(200)))
        await engine.join()
        assert {run.state for run in engine.store.list_runs(limit=200)} == {"success"}
    assert 0 < len(searches) < 100


async def test_pruning_spares_a_run_until_the_one_that_started_it_has_ended(store):
    with DAG("parent") as parent:
        TriggerDagRunOperator(task_id="start", trigger_dag_id="child") >> wait_for_signal("go")
    async with Engine(dags=[parent, DAG("child")], store=store) as engine:
        run = await engine.start(parent)
        await run.wait("start")
        await (await engine.get_run("child", engine.store.list_runs("child")[0].run_id)).wait()
        assert engine.store.prune(0) == 0
        await run.cancel()
        await run.wait()
        assert engine.store.prune(0) == 2
