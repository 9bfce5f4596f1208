"""`asyncflow.testing`, used as a user's test would use it."""

import asyncio
import time
from datetime import timedelta

import pytest

from asyncflow import (
    DAG,
    AsyncflowError,
    BaseOperator,
    BaseTrigger,
    BashOperator,
    EmptyOperator,
    Limit,
    Resource,
    TimeDeltaTrigger,
    TriggerEvent,
    task,
    wait_for_signal,
)
from asyncflow.testing import FastEngine, run_dag
from tests.support import virtually


@task.sensor(poke_interval=3600)
def arrives(task_reschedule_count):
    return task_reschedule_count == 24


@task(retries=3, retry_delay=86400)
def fetch(client=Resource()):
    raise AssertionError("a test must never get here")


@task.branch
def route(rows):
    return "load" if rows else "nothing"


with DAG("nightly") as nightly:
    rows = fetch()
    arrives() >> rows
    route(rows) >> [
        BashOperator(task_id="load", bash_command="exit {{ undefined }}"),
        EmptyOperator(task_id="nothing"),
    ]
    rows >> EmptyOperator(task_id="alert", trigger_rule="one_failed")


def test_tasks_are_replaced_by_values_and_waits_are_skipped():
    run = run_dag(nightly, replace={"fetch": [1, 2], "load": "loaded"})
    assert (run.state, run.result("load"), run.states["nothing"]) == (
        "success",
        "loaded",
        "skipped",
    )


def test_a_task_is_replaced_by_an_error():
    run = run_dag(nightly, replace={"fetch": ConnectionError("down")})
    assert (run.states["alert"], run.get_task_instance("fetch").try_number) == ("success", 4)


async def test_a_replaced_branch_still_branches():
    async with FastEngine(replace={"arrives": None, "fetch": [1], "route": "nothing"}) as engine:
        run = await engine.run(nightly)
    assert (run.states["nothing"], run.states["load"]) == ("success", "skipped")


def test_a_misspelt_id_is_an_error():
    with pytest.raises(AsyncflowError, match="Did you mean `fetch`"):
        run_dag(nightly, replace={"fetsh": 1})


def test_a_sensor_does_not_outrun_the_task_that_it_waits_for():
    done = []
    with DAG("racing") as dag:
        task(lambda: done.append(time.sleep(0.1)), task_id="writes")()
        task.sensor(lambda: bool(done), task_id="sees", poke_interval=5, timeout=10)()
        task.sensor(lambda: False, task_id="never", poke_interval=3600, soft_fail=True)()
    assert run_dag(dag).states == {"writes": "success", "sees": "success", "never": "skipped"}


class Defers(BaseOperator):
    def __init__(self, make_trigger, wait=None, **kwargs):
        super().__init__(**kwargs)
        self.make_trigger, self.wait = make_trigger, wait

    async def execute(self, context):
        self.defer(trigger=self.make_trigger(), method_name="resume", timeout=self.wait)

    async def resume(self, context, event):
        return "fired"


def test_a_sensor_does_not_outrun_a_users_trigger():
    class Slow(BaseTrigger):
        async def run(self):
            await asyncio.sleep(0.3)
            yield TriggerEvent(None)

    @task.sensor(poke_interval=5, timeout=10)
    async def sees(ti):
        return ti.xcom_pull(task_ids="defers")

    with DAG("racing") as dag:
        Defers(task_id="defers", make_trigger=Slow)
        sees()

    async def main():
        async with FastEngine() as engine:
            return await engine.run(dag)

    assert virtually(main()).states == {"defers": "success", "sees": "success"}


def test_the_limits_of_a_deferral_go_by_the_same_clock_as_its_trigger():
    hour = timedelta(hours=1)
    defaults = {"make_trigger": lambda: TimeDeltaTrigger(2 * hour)}
    with DAG("limits", default_args=defaults) as dag:
        Defers(task_id="late", wait=hour)
        Defers(task_id="overrun", execution_timeout=hour)
        Defers(task_id="in_time", wait=3 * hour)
    assert run_dag(dag).states == {"late": "failed", "overrun": "failed", "in_time": "success"}


async def test_a_signals_timeout_is_jumped_to_only_once_the_test_waits(any_store):
    with DAG("d") as dag:
        wait_for_signal("paid", timeout=3600)
    async with FastEngine(store=any_store, dags=[dag]) as engine:
        for paid in [await engine.start(dag, timeout=1800) for _ in range(2)]:
            await asyncio.to_thread(time.sleep, 0.05)  # The test is at work.
            await engine.signal(dag, paid.run_id, "paid", 8)
            assert (await paid.wait()).result("paid") == 8
        begin = engine.enqueue if any_store else engine.start
        unpaid = await (await begin(dag, start_at=86400)).wait()
        assert unpaid.state == "failed" and not unpaid.was_cancelled


def test_a_replaced_task_with_a_keyed_limit_needs_no_resources():
    @task(limit=Limit(concurrency=2, key=lambda tenant: tenant))
    async def ask(tenant, http=Resource()):
        return await http.get(tenant)

    with DAG("d") as dag:
        ask("acme")
    assert run_dag(dag, replace={"ask": "a stub"}).result("ask") == "a stub"
