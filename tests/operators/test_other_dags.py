"""DAGs that start, contain and wait for other DAGs."""

import asyncio
import json
from datetime import datetime, timedelta

import airflow
import pytest

from asyncflow import (
    DAG,
    EmptyOperator,
    Engine,
    ExternalTaskSensor,
    SubDagOperator,
    TaskGroup,
    TriggerDagRunOperator,
    task,
)
from asyncflow.testing import run_dag
from tests.support import command, eventually, run_once, until, write

DAY = "2024-03-04T00:00:00"


def gated(name="producer", fails=False):
    gate = asyncio.Event()

    @task
    async def work(number):
        await gate.wait()
        assert not fails

    with DAG(name) as dag, TaskGroup("load"):
        work.expand(number=[1, 2]) >> EmptyOperator(task_id="done")
    return dag, gate


def watching(**options):
    with DAG("consumer") as dag:
        ExternalTaskSensor(
            task_id="wait", external_dag_id="producer", poke_interval=3600, **options
        )
    return dag


@pytest.mark.parametrize(
    ("options", "fails", "state"),
    [
        ({}, False, "success"),
        ({"external_task_id": "load.work"}, False, "success"),
        ({"external_task_ids": ["load.work", "load.done"], "mode": "reschedule"}, False, "success"),
        ({"external_task_group_id": "load"}, False, "success"),
        ({"failed_states": ["failed"]}, True, "failed"),
        (
            {"external_task_id": "load.work", "failed_states": ["failed"], "soft_fail": True},
            True,
            "skipped",
        ),
        ({"external_task_id": "load.done", "skipped_states": ["upstream_failed"]}, True, "skipped"),
        ({"execution_date_fn": lambda date, ds: [date]}, False, "success"),
    ],
)
async def test_the_other_runs_event_wakes_the_sensor(engine, options, fails, state):
    producer, gate = gated(fails=fails)
    consumer = await engine.start(watching(**options), logical_date=DAY)
    await until(consumer, "wait", "up_for_reschedule")
    await engine.start(producer, logical_date=DAY)
    gate.set()
    assert (await consumer.wait()).states == {"wait": state}


async def test_only_the_run_with_the_right_date_counts(engine):
    producer, gate = gated()
    gate.set()
    await engine.run(producer, logical_date=DAY)
    early = await engine.run(watching(execution_delta=timedelta(days=1)), logical_date="2024-03-05")
    other = await engine.run(watching(timeout=0), logical_date="2024-03-05")
    missing = await engine.run(watching(external_task_id="load.wrok", check_existence=True))
    assert (early.state, other.state) == ("success", "failed")
    assert "Did you mean `load.work`" in missing.get_task_instance("wait").reason


async def test_one_slot_100_sensors_and_a_parent_that_waits_for_a_child_run():
    opened = []
    defaults = {"pool": "one"}
    with DAG("child", default_args=defaults) as child:
        task(lambda: opened.append(True), task_id="open")()
    with DAG("parent", default_args=defaults, max_active_tasks=1) as parent:
        task.sensor(lambda n: bool(opened), task_id="sense", poke_interval=0.01).expand(
            n=range(100)
        )
        TriggerDagRunOperator(
            task_id="call", trigger_dag_id="child", wait_for_completion=True, priority_weight=0
        )
    run = await run_once(parent, dags=[child], pools={"one": 1}, threads=1)
    assert (run.state, [each.state for each in run.children]) == ("success", ["success"])


async def test_a_triggered_run_s_id_keeps_the_offset_of_its_date():
    date = "2023-01-01T09:00:00+09:00"
    with DAG("parent") as parent:
        TriggerDagRunOperator(task_id="call", trigger_dag_id="child", logical_date=date)
    (child,) = (await run_once(parent, dags=[DAG("child")])).children
    assert (child.run_id, child.logical_date.hour) == (f"manual__{date}", 0)


async def test_reset_dag_run_runs_the_same_run_again(engine):
    with DAG("child") as child:
        task(lambda ti: ti.try_number, task_id="count")()
    with DAG("parent") as parent:
        TriggerDagRunOperator(
            task_id="call",
            trigger_dag_id="child",
            trigger_run_id="fixed",
            reset_dag_run=True,
            wait_for_completion=True,
        )
    first = await engine.run(child, run_id="fixed")
    assert (await engine.run(parent)).children == [first]
    assert first.result("count") == 2


async def test_a_subclass_can_go_on_after_the_wait():
    class Reports(TriggerDagRunOperator):
        def execute(self, context):
            super().execute(context)
            return "after"

    with DAG("parent") as parent:
        Reports(task_id="call", trigger_dag_id="child", wait_for_completion=True)
    assert (await run_once(parent, dags=[DAG("child")])).result("call") == "after"


async def test_a_subdag_runs_in_parallel_under_one_slot_and_retries_only_what_failed():
    barrier, calls = asyncio.Barrier(2), []

    @task
    async def meets(name, ti, data_interval_end):
        calls.append((name, data_interval_end.day))
        if ti.try_number == 1:
            await barrier.wait()
            assert name == "good"

    with airflow.DAG("outer.inner") as inner:
        meets.expand(name=["good", "flaky"]) >> EmptyOperator(task_id="after")
    with airflow.DAG(
        "outer", max_active_tasks=1, schedule="@monthly", start_date=datetime(2024, 1, 1)
    ) as outer:
        SubDagOperator(task_id="inner", subdag=inner, retries=1)
    run = await run_once(outer, delays=False)
    assert run.state == "success"
    assert sorted(calls) == [("flaky", 1), ("flaky", 1), ("good", 1)]
    assert run.children[0].states == {"meets": "success", "after": "success"}


async def test_cancelling_a_parent_cancels_its_subdag():
    inner, _ = gated("outer.inner")
    with DAG("outer") as outer:
        SubDagOperator(task_id="inner", subdag=inner)
    async with Engine() as engine:
        run = await engine.start(outer)
        await until(run, "inner", "deferred")
        await run.cancel()
        assert (await run.children[0].wait()).state == "failed"


def test_the_command_finds_a_triggered_dag_nearby_and_waits_for_it(tmp_path):
    write(tmp_path / "broken.py", "from airflow import DAG\n1 / 0")
    write(
        tmp_path / "elsewhere.py",
        """
        from asyncflow import DAG, BashOperator
        with DAG("child"):
            BashOperator(task_id="slow", bash_command="sleep 0.3; echo {{ params.word }}", pool="p")
        """,
    )
    file = write(
        tmp_path / "parent.py",
        """
        from asyncflow import DAG, TriggerDagRunOperator
        with DAG("parent"):
            TriggerDagRunOperator(task_id="call", trigger_dag_id="child", conf={"word": "hi"})
        """,
    )
    result = command("run", file, "--json", "--pool", "p=1")
    (child,) = json.loads(result.stdout)["triggered"]
    assert (result.returncode, child["tasks"][0]["xcom"]) == (0, {"return_value": "hi"})


def test_inside_another_task_they_wait_in_place():
    calls = []

    def slow(dag_id):
        with DAG(dag_id) as dag:
            task.sensor(lambda task_reschedule_count: task_reschedule_count, task_id="second")()
        return dag

    @task
    def outer(**context):
        calls.append("begun")
        TriggerDagRunOperator(
            task_id="a", trigger_dag_id="child", wait_for_completion=True
        ).execute(context)
        SubDagOperator(task_id="b", subdag=slow("sub")).execute(context)
        TriggerDagRunOperator(task_id="c", trigger_dag_id="child", logical_date=DAY).execute(
            context
        )
        ExternalTaskSensor(task_id="d", external_dag_id="child").execute(context)
        calls.append("ended")

    with DAG("parent") as parent:
        outer()
    run = run_dag(parent, dags=[slow("child")], logical_date=DAY)
    assert calls == ["begun", "ended"], run.get_task_instance("outer").log
    assert [child.state for child in run.children] == ["success"] * 3


def test_execution_date_fn_is_asked_again_at_every_poke():
    asked = []
    consumer = watching(execution_date_fn=lambda date: asked.append(date) or date, timeout=9000)
    assert run_dag(consumer).state == "failed"
    assert len(asked) == 4


class Extended(SubDagOperator):
    def execute(self, context):
        super().execute(context)


@pytest.mark.parametrize("operator", [SubDagOperator, Extended])
@pytest.mark.parametrize(("soft_fail", "state"), [(False, "failed"), (True, "skipped")])
async def test_a_subdag_times_out_as_a_sensor_does(engine, operator, soft_fail, state):
    inner, gate = gated("outer.inner")
    with DAG("outer") as outer:
        operator(task_id="inner", subdag=inner, timeout=0, soft_fail=soft_fail, retries=1)
    run = await engine.run(outer)
    instance = run.get_task_instance("inner")
    assert (instance.state, instance.try_number) == (state, 1)
    assert instance.reason == "the sensor timed out after 0 s"
    gate.set()
    assert (await run.children[0].wait()).state == "success"


def test_the_command_says_why_a_triggered_dags_file_does_not_load(tmp_path):
    write(tmp_path / "other.py", "from asyncflow import DAG\nimport absent\nDAG('child')")
    file = write(
        tmp_path / "parent.py",
        """
        from asyncflow import DAG, TriggerDagRunOperator
        with DAG("parent"):
            TriggerDagRunOperator(task_id="call", trigger_dag_id="child")
        """,
    )
    (call,) = json.loads(command("run", file, "--json").stdout)["tasks"]
    assert "other.py:2: ModuleNotFoundError: No module named 'absent'" in call["reason"]


async def test_an_airflow_sensor_with_its_own_execute_sees_a_run_that_comes_later(engine):
    from airflow.sdk import DAG

    class Logged(ExternalTaskSensor):
        def execute(self, context):
            super().execute(context)

    with DAG("waits") as waits:
        Logged(task_id="s", external_dag_id="late", poke_interval=0.01, timeout=3600)

    run = await engine.start(waits, logical_date="2024-01-01")
    await eventually(lambda: "Waiting for" in run.get_task_instance("s").log)
    await engine.run(DAG("late"), logical_date="2024-01-01")
    assert (await run.wait()).state == "success"
