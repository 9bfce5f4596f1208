"""What must be waited for as a run ends, and what must not."""

import asyncio
import threading
from collections import Counter

import pytest

from asyncflow import (
    DAG,
    AirflowSkipException,
    Engine,
    PythonSensor,
    TriggerDagRunOperator,
    setup,
    task,
    teardown,
)
from tests.support import run_once, run_task, until, virtually


async def test_a_teardown_waits_for_a_cancelled_thread(engine):
    calls, working, may_end = [], asyncio.Event(), threading.Event()
    loop = asyncio.get_running_loop()

    @task
    def work():
        loop.call_soon_threadsafe(working.set)
        may_end.wait()
        calls.append("work")

    @teardown
    async def down():
        calls.append("down")

    with DAG("brackets") as dag, setup(task(lambda: None, task_id="up"))() >> down():
        work()
    run = await engine.start(dag)
    await working.wait()
    cancelling = asyncio.create_task(run.cancel())
    await until(run, "work", "failed")
    for _ in range(10):
        await asyncio.sleep(0)
    may_end.set()
    await cancelling
    assert calls == ["work", "down"]


@pytest.mark.parametrize("how", ["cancel", "clear"])
def test_a_change_does_not_wait_for_ever_for_a_dags_callback(how):
    async def main():
        called = asyncio.Event()

        async def hang(context):
            if not called.is_set():
                called.set()
                await asyncio.sleep(3600)

        with DAG("hangs", on_success_callback=hang) as dag:
            task(asyncio.sleep)(0)
        async with Engine(cleanup_timeout=2) as engine:
            run = await engine.start(dag)
            await called.wait()
            await getattr(run, how)()
            return (await run.wait()).state, asyncio.get_running_loop().time()

    assert virtually(main()) == ("success", 62)


@pytest.mark.parametrize("how", ["cancel", "fail_fast", "dagrun_timeout", "clear"])
@pytest.mark.parametrize(("seconds", "ends"), [(20, 1), (3600, 0)])
def test_callbacks_get_a_minute_when_their_run_is_stopped(how, seconds, ends):
    async def alert(context):
        calls.append(f"{context['ti'].task_id} begins")
        await asyncio.sleep(seconds)
        calls.append(f"{context['ti'].task_id} ends")

    async def work(number, ti):
        if ti.try_number == 1:
            1 / number
        else:
            raise AirflowSkipException

    async def main():
        options = {"fail_fast": how == "fail_fast", "dagrun_timeout": 2 if "time" in how else None}
        with DAG("d", **options) as dag:
            task(work, task_id="done", on_success_callback=alert)(1)
            task(work, task_id="retried", on_retry_callback=alert, retries=1)(0)
            task(asyncio.sleep)(1) >> task(work, task_id="failed", on_failure_callback=alert)(0)
        async with Engine() as engine:
            run = await engine.start(dag)
            await asyncio.sleep(2)
            if how in ("cancel", "clear"):
                await getattr(run, how)()
            await run.wait()
            await asyncio.sleep(100)
            return Counter(calls)

    calls, names = [], ["done", "retried", "failed"]
    expected = {
        f"{name} {what}": n for name in names for what, n in [("begins", 1), ("ends", ends)]
    }
    assert virtually(main()) == +Counter(expected)


async def test_a_dags_callback_sees_its_tasks_own_times():
    seen = []
    with DAG(
        "times", on_success_callback=lambda context: seen.append(context["ti"].duration)
    ) as dag:
        task(lambda: None, task_id="only")()
    run = await run_once(dag)
    assert seen == [run.get_task_instance("only").duration]


def test_soft_fail_covers_a_timeout_within_a_poke():
    async def hang():
        await asyncio.sleep(60)

    def build():
        PythonSensor(task_id="s", python_callable=hang, soft_fail=True, execution_timeout=1)

    assert virtually(run_task(build)).state == "skipped"


def test_but_not_one_that_passes_while_a_sensor_waits_for_its_slot():
    async def never():
        return False

    with DAG("d", max_active_tasks=1) as dag:
        options = {"soft_fail": True, "execution_timeout": 5, "priority_weight": 2}
        PythonSensor(task_id="s", python_callable=never, poke_interval=1, **options)
        task(asyncio.sleep)(10)
    assert virtually(run_once(dag)).states["s"] == "failed"


async def test_a_trigger_that_overrides_execute_frees_its_slots_for_its_child():
    class Extended(TriggerDagRunOperator):
        def execute(self, context):
            super().execute(context)
            return "after"

    with DAG("child") as child:
        task(lambda: None, task_id="only")()
    with DAG("parent") as parent:
        Extended.partial(task_id="t", trigger_dag_id="child", wait_for_completion=True).expand(
            conf=[{}] * 3
        )
    run = await run_once(parent, dags=[child], threads=1, pools={"default_pool": 1})
    assert run.result("t") == ["after"] * 3
