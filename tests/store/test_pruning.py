"""Pruning keeps what a schedule or a backfill still needs."""

import asyncio
from datetime import UTC, datetime, timedelta

from asyncflow import DAG, Asset, Engine, Scheduler, Store, task, wait_for_signal
from asyncflow.store import pruning
from tests.scheduler.test_assets import consumer
from tests.support import client_of, eventually, until
from tests.web.test_backfills import DAYS, PATH, ended, every_six_hours


def daily(days, **options):
    first, last = (datetime(2024, 1, day, tzinfo=UTC) for day in (1, days))
    return DAG("d", schedule="@daily", start_date=first, end_date=last, catchup=True, **options)


def days_in(store):
    return sorted(int(run.run_id[19:21]) for run in store.list_runs("d"))


async def test_updates_wait_for_a_consumer_that_is_gone_for_a_while(store, monkeypatch):
    seen, a, b = [], Asset("a"), Asset("b")
    dag = consumer(seen, [a, b])
    async with Engine(dags=[dag], store=store) as engine, Scheduler(engine) as scheduler:

        async def prune_while_it_is_gone():
            for _ in range(3):
                await engine.update_asset(a)
            scheduler.remove("consumer")
            await scheduler.join()
            await engine.store.aprune(0)
            await scheduler.add([dag])
            await engine.update_asset(b)
            await scheduler.join()

        await prune_while_it_is_gone()
        monkeypatch.setattr(pruning, "_KEPT_FOR_A_GONE_DAG", 0)
        await prune_while_it_is_gone()
    assert ["".join(name for name, _ in each) for each in seen] == ["aaab", "ab"]


async def test_the_failed_run_that_later_ones_wait_for_can_still_be_marked(store):
    with daily(4, max_active_runs=2) as dag:
        task(lambda ds: 1 / (ds != "2024-01-02"), task_id="t", depends_on_past=True)()
    async with Engine(dags=[dag], store=store) as engine, Scheduler(engine) as scheduler:
        await eventually(lambda: len(days_in(engine.store)) == 4)
        assert engine.store.prune(0, dry_run=True) == await engine.store.aprune(0) == 1
        failed = engine.store.list_runs(state="failed")[0]
        await (await engine.get_run(dag, failed.run_id)).mark("t", "success")
        await scheduler.join()
        assert [run.state for run in engine.store.list_runs()] == ["success"] * 3
        await engine.store.aprune(0)
        assert days_in(engine.store) == [4]


async def test_a_task_goes_on_if_the_manual_run_that_it_waited_for_is_pruned(store):
    with DAG("d") as dag:
        task(lambda run_id: 1 / (run_id != "first"), task_id="t", depends_on_past=True)()
    async with Engine(store=store) as engine:
        await engine.run(dag, run_id="first")
        await until(second := await engine.start(dag), "t", "queued")
        await engine.store.aprune(0)
        assert (await second.wait()).state == "success"


async def test_failures_in_a_row_are_still_counted(store):
    with daily(9, max_active_runs=1, max_consecutive_failed_dag_runs=3) as dag:
        wait_for_signal("go")
    async with Engine(dags=[dag], store=store) as engine, Scheduler(engine) as scheduler:
        for day in 1, 2, 3:
            await eventually(lambda day=day: day in days_in(engine.store))
            await engine.store.aprune(0)
            await (await engine.get_run(dag, engine.store.list_runs()[0].run_id)).cancel()
        await eventually(lambda: scheduler.status("d").is_paused or 4 in days_in(engine.store))
        assert days_in(engine.store) == [1, 2, 3]


async def test_a_backfill_that_goes_on_repeats_no_date(store):
    begun, may_end = [], asyncio.Event()
    dag = every_six_hours(begun, may_end)
    async with Engine(store=store, dags=[dag], grace_period=0) as engine:
        await client_of(engine).post(PATH, json=DAYS)
        await eventually(lambda: len(begun) == 2)
    may_end.set()
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.join()
        assert await engine.store.aprune(0) == 0
        assert (await ended(client_of(engine)))["ended"] == {"success": 4}
        assert await engine.store.aprune(0) == 4
    assert begun == [0, 6, 6, 12, 18]


async def test_a_run_stays_until_its_deadline_alert_is_called(store):
    from airflow.sdk import DAG, AsyncCallback, DeadlineAlert, DeadlineReference

    alert = DeadlineAlert(
        reference=DeadlineReference.DAGRUN_QUEUED_AT,
        interval=timedelta(hours=1),
        callback=AsyncCallback(asyncio.sleep, kwargs={"delay": 0}),
    )
    with DAG("d", deadline=alert) as dag:
        task(lambda run_id: 1 / (run_id == "good"), task_id="t")()
    async with Engine(store=store, dags=[dag]) as engine:
        for run_id in "good", "bad":
            await engine.run(dag, run_id=run_id)
    with Store(store) as stored:
        stored.prune(0)
        assert "bad" in [run.run_id for run in stored.list_runs()]


async def test_a_failed_run_can_be_retried_with_its_older_child(store):
    with DAG("child") as child:
        task(lambda: "paid", task_id="pay")()

    async def order(ti):
        return (await child.call()).result("pay"), 1 / (ti.try_number - 1)

    with DAG("d") as dag:
        task(order)()
    async with Engine(store=store) as engine:
        await engine.run(dag, run_id="r")
    async with Engine(store=store, dags=[dag, child]) as engine:
        (parent,) = engine.store.list_runs("d")
        assert await engine.store.aprune(0, dag_id="child") == 0
        steps = pruning.steps(engine.store.database, parent.ended)
        assert await asyncio.to_thread(sum, steps) == 0
        await (run := await engine.get_run(dag, "r")).retry()
        assert await run.wait("order") == ("paid", 1)
