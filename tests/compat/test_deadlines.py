"""Deadline alerts, and clears that follow an `ExternalTaskMarker`."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import asyncflow.compat
from asyncflow import AsyncClient, Engine, Variable, wait_for_signal
from asyncflow.core.errors import AsyncflowError
from tests.support import client_of, eventually, virtually

asyncflow.compat.install()
DAY = datetime(2024, 1, 1, tzinfo=UTC)


def alerting(heard, reference, interval, work):
    from airflow.sdk import DAG, AsyncCallback, DeadlineAlert, DeadlineReference

    async def alert(text, context):
        run = context["dag_run"]
        heard.append((text, run["dag_run_id"], run["state"], Variable.get("who", None)))

    callback = AsyncCallback(alert, kwargs={"text": "late"})
    deadline = DeadlineAlert(getattr(DeadlineReference, reference), interval, callback)
    with DAG("d", deadline=deadline) as dag:
        work()
    return dag


def test_it_fires_unless_the_run_has_succeeded_in_time():
    from airflow.sdk import task

    @task
    async def work(dag_run):
        await asyncio.sleep(dag_run.conf["takes"])
        assert dag_run.run_id != "failed"

    async def main():
        async with Engine(variables={"who": "ops"}) as engine:
            for name, seconds in {"quick": 1, "failed": 1, "slow": 7200}.items():
                await engine.start(dag, run_id=name, conf={"takes": seconds})
            await engine.join()

    dag = alerting(heard := [], "DAGRUN_QUEUED_AT", timedelta(hours=1), work)
    virtually(main())
    assert sorted(heard) == [
        ("late", "failed", "failed", "ops"),
        ("late", "slow", "running", "ops"),
    ]


async def test_one_engine_fires_it_for_a_parked_run_after_a_restart(store, parked):
    dag = alerting(heard := [], "DAGRUN_LOGICAL_DATE", timedelta(0), lambda: wait_for_signal("go"))
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.start(dag, run_id="r", logical_date=datetime.now(UTC) + timedelta(seconds=2))
        await parked(engine)
    async with Engine(store=store, dags=[dag]), Engine(store=store, dags=[dag]):
        await eventually(lambda: heard)
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.signal(dag, "r", "go")
        await engine.join()
    assert heard == [("late", "r", "running", None)]


async def test_a_notifier_and_a_plain_function_may_be_its_callback():
    from airflow import sdk

    heard = []

    class Note(sdk.BaseNotifier):
        template_fields = ["text"]

        def __init__(self, text, **options):
            super().__init__(**options)
            self.text = text

        async def async_notify(self, context):
            heard.append(self.text)

    callbacks = (
        sdk.AsyncCallback(Note, {"text": "{{ dag_run.dag_id }} is late"}),
        sdk.SyncCallback(lambda: heard.append("plain")),
    )
    past = sdk.DeadlineReference.FIXED_DATETIME(DAY)
    with sdk.DAG(
        "d", deadline=[sdk.DeadlineAlert(past, timedelta(0), e) for e in callbacks]
    ) as dag:
        sdk.task(lambda: None, task_id="t")()
    async with Engine() as engine:
        await engine.run(dag)
        await eventually(lambda: len(heard) == 2)
    assert sorted(heard) == ["d is late", "plain"]


def marking(**options):
    from airflow import DAG
    from airflow.operators.empty import EmptyOperator
    from airflow.sensors.external_task import ExternalTaskMarker

    def dag_of(name, following, **options):
        with DAG(name, schedule=None) as dag:
            EmptyOperator(task_id="aside")
            mark = ExternalTaskMarker(
                task_id="mark", external_dag_id=following, external_task_id="first", **options
            )
            EmptyOperator(task_id="first") >> mark
        return dag

    tomorrow = "{{ (execution_date + macros.timedelta(days=1)).isoformat() }}"
    return (
        dag_of("a", "b", **options),
        dag_of("b", "c", execution_date=tomorrow),
        dag_of("c", "absent"),
    )


async def test_a_backfill_says_which_tasks_its_markers_would_clear():
    from airflow.sdk import DAG
    from airflow.sensors.external_task import ExternalTaskMarker

    with DAG("daily", schedule="@daily", start_date=DAY) as daily:
        ExternalTaskMarker(task_id="mark", external_dag_id="b", external_task_id="first")
    async with Engine(dags=[daily]) as engine:
        await engine.run(daily, logical_date=DAY)
        asked = {"first": "2024-01-01", "last": "2024-01-01", "rerun": "all", "dry_run": True}
        plan = await client_of(engine).post("/api/dags/daily/backfill", json=asked)
    assert plan.json()["marked"] == ["first in b"]


async def test_a_clear_follows_markers_even_from_a_process_without_the_dags(store):
    dags = marking()
    async with Engine(store=store, dags=dags) as engine, AsyncClient(store) as client:
        for dag in dags:
            for days in 0, 1:
                await engine.run(dag, run_id=f"day{days}", logical_date=DAY + timedelta(days))
        run = await client.get_run("a", "day0")
        listed = await run.clear("first", downstream=True, dry_run=True)
        assert len(await run.clear("first", downstream=True)) == 6
        reached = [("a", "day0"), ("b", "day0"), ("c", "day1")]
        wanted = [(*place, name) for place in reached for name in ("first", "mark")]
        assert [(each.dag_id, each.run_id, each.task_id) for each in listed] == wanted
        for dag in dags:
            for run_id in "day0", "day1":
                run = await engine.run(dag, run_id=run_id)
                tries = [run.get_task_instance(name).try_number for name in ("first", "aside")]
                assert tries == [1 + ((dag.dag_id, run_id) in reached), 1]


async def test_past_a_marker_s_depth_nothing_is_cleared():
    dags = marking(recursion_depth=1)
    async with Engine() as engine:
        runs = [
            await engine.run(dag, logical_date=DAY + timedelta(dag.dag_id == "c")) for dag in dags
        ]
        with pytest.raises(AsyncflowError, match="recursion_depth"):
            await runs[0].clear("mark")
        assert {run.state for run in runs} == {"success"}
