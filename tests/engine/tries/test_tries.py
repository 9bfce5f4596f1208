"""Retries, timeouts and callbacks."""

import asyncio
import threading
import time
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

import airflow
import pytest

from asyncflow import DAG, AirflowTaskTimeout, BaseOperator, Engine, Variable, task
from tests.support import now, python, run_once, run_task, until, virtually


def waits_between_tries(dag_class=DAG, **options):
    starts = []

    @task(**options)
    async def fails():
        starts.append(now())
        raise ValueError

    virtually(run_task(fails, dag_class=dag_class))
    return [round(later - earlier, 6) for earlier, later in pairwise(starts)]


def test_the_default_retry_delay_follows_the_dialect():
    assert waits_between_tries(retries=2) == [1, 1]
    assert waits_between_tries(airflow.DAG, retries=1) == [300]
    assert waits_between_tries(airflow.sdk.DAG, retries=1) == [300]


@pytest.mark.parametrize(
    ("dag_class", "backoff", "factor"), [(DAG, True, 2), (DAG, 3, 3), (airflow.DAG, 3, 2)]
)
def test_backoff_grows_until_its_maximum(dag_class, backoff, factor):
    waits = waits_between_tries(
        dag_class, retries=8, retry_delay=10, retry_exponential_backoff=backoff, max_retry_delay=500
    )
    for number, wait in enumerate(waits):
        assert min(10 * factor**number, 500) <= wait <= min(20 * factor**number, 500)


def test_backoff_survives_thousands_of_tries():
    assert waits_between_tries(retries=1100, retry_exponential_backoff=2)[-1] == pytest.approx(
        86400
    )


def test_a_retry_delay_holds_no_slot():
    @task(retries=1, retry_delay=100)
    async def flaky(ti):
        assert ti.try_number == 2

    @task
    async def other():
        return now()

    with DAG("delay", max_active_tasks=1) as dag:
        flaky()
        other()
    assert virtually(run_once(dag)).result("other") == 0


async def test_each_try_has_its_own_log():
    @task(retries=1)
    def flaky(ti):
        print("try", ti.try_number, end="")
        if ti.try_number == 1:
            raise ValueError("too early")
        return {"rows": 3}

    first, second = (await run_task(flaky, delays=False)).tries
    assert (first.state, second.state) == ("up_for_retry", "success")
    assert first.log.startswith("try 1\nTraceback")
    assert first.log.endswith("ValueError: too early")
    assert first.traceback.count('File "') == 1
    assert second.log == "try 2\nReturned {'rows': 3}"


async def test_a_thread_times_out_on_time_and_what_it_does_later_is_dropped(engine):
    release, finished, seen = threading.Event(), threading.Event(), []

    class Stuck(BaseOperator):
        def execute(self, context):
            context["ti"].xcom_push("early", 1)
            release.wait()
            for call in (lambda: context["ti"].xcom_push("late", 2), lambda: Variable.set("a", 1)):
                try:
                    call()
                except AirflowTaskTimeout:
                    seen.append("refused")
            finished.set()
            return "late"

        def on_kill(self):
            seen.append("on_kill")

    def on_failure(context):
        seen.append([type(context["exception"]), context["ti"].xcom_pull(key="early")])

    with DAG("stuck") as dag:
        Stuck(
            task_id="stuck",
            execution_timeout=timedelta(seconds=0.2),
            on_failure_callback=on_failure,
        )
    stuck = (await engine.run(dag)).get_task_instance("stuck")
    assert (stuck.state, stuck.reason) == ("failed", "timed out after 0.2 s")
    assert sorted(seen, key=str) == [[AirflowTaskTimeout, 1], "on_kill"]
    release.set()
    await asyncio.to_thread(finished.wait)
    assert seen[2:] == ["refused", "refused"]
    assert stuck.xcoms == {"early": 1}


async def test_a_retry_waits_for_the_timed_out_thread(engine):
    release, order = threading.Event(), []

    @task(execution_timeout=0.1, retries=1)
    def slow(ti):
        if ti.try_number == 1:
            release.wait()
        order.append(ti.try_number)

    with DAG("overlap") as dag:
        slow()
    run = await engine.start(dag)
    await until(run, "slow", "up_for_retry")
    await engine.run(DAG("meanwhile"))
    release.set()
    assert (await run.wait()).state == "success"
    assert order == [1, 2]


def test_a_thread_that_never_ends_fails_its_instance_and_frees_its_slots():
    release = threading.Event()

    @task(execution_timeout=1, retries=5)
    def stuck():
        release.wait()

    @task(trigger_rule="all_done")
    async def after():
        return now()

    with DAG("never", max_active_tasks=1) as dag:
        stuck() >> after()
    try:
        run = virtually(run_once(dag))
    finally:
        release.set()
    instance = run.get_task_instance("stuck")
    assert (instance.state, instance.try_number, run.result("after")) == ("failed", 1, 31)
    assert "still running" in instance.reason
    assert 'executor="process"' in instance.reason


def test_a_thread_stuck_in_recv_does_not_keep_the_process_alive():
    result = python("""
        import socket, asyncflow
        from tests.support import run_once, virtually

        @asyncflow.task(execution_timeout=1, retries=2)
        def stuck():
            ours, theirs = socket.socketpair()
            ours.recv(1)

        with asyncflow.DAG("recv") as dag:
            stuck()
        print(virtually(run_once(dag)).state)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "failed\n", "")


def test_a_coroutine_times_out_on_time_even_if_it_swallows_the_cancellation():
    steps = []

    @task(execution_timeout=10)
    async def stubborn(ti):
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            await asyncio.sleep(3)
            steps.append("cleaned up")
        return "late"

    @task(trigger_rule="all_failed")
    async def after():
        return now()

    with DAG("swallows") as dag:
        stubborn() >> after()
    run = virtually(run_once(dag))
    assert (run.states["stubborn"], run.result("after")) == ("failed", 10)
    assert run.get_task_instance("stubborn").xcoms == {}
    assert steps == ["cleaned up"]


@pytest.mark.parametrize("then", ["return", "await"])
async def test_a_coroutine_that_blocks_past_its_timeout_fails_and_the_log_says_why(then):
    @task(execution_timeout=0.05)
    async def blocks():
        time.sleep(0.3)
        if then == "await":
            await asyncio.sleep(600)
        return "late"

    instance = await run_task(blocks)
    assert (instance.state, instance.xcoms) == ("failed", {})
    assert "blocked the loop" in instance.log


async def test_waiting_for_a_thread_does_not_count_against_the_timeout():
    release = threading.Event()
    with DAG("queue") as dag:
        task(lambda: release.wait(), task_id="hog")()
        task(lambda: 1, task_id="quick", execution_timeout=60)()
    async with Engine(threads=1) as engine:
        run = await engine.start(dag)
        assert "threads" in (await until(run, "quick", "queued")).reason
        assert run.get_task_instance("quick").tries == []
        release.set()
        assert (await run.wait()).state == "success"


async def test_cancelling_calls_on_kill_and_the_failure_callback(engine):
    seen = []

    class Remote(BaseOperator):
        async def execute(self, context):
            self.job = "job-7"
            await asyncio.sleep(600)

        async def on_kill(self):
            await asyncio.to_thread(int)
            seen.append(self.job)

    async def on_failure(context):
        seen.append(context["ti"].state)

    with DAG("kill") as dag:
        Remote(task_id="remote", retries=3, on_failure_callback=on_failure)
    run = await engine.start(dag)
    await until(run, "remote", "running")
    await run.cancel()
    assert seen == ["job-7", "failed"]
    assert run.get_task_instance("remote").try_number == 1


async def test_a_broken_callback_is_in_the_log_and_changes_nothing():
    def broken(context):
        raise RuntimeError("no pager")

    instance = await run_task(
        task(lambda: 1, task_id="t", on_execute_callback=broken, on_success_callback=broken)
    )
    assert instance.state == "success"
    assert instance.log.count("The callback `broken` raised RuntimeError: no pager") == 2


async def test_a_task_is_not_timed_out_because_another_blocked_the_loop():
    @task(execution_timeout=0.1)
    async def victim():
        for _ in range(3):
            await asyncio.sleep(0)
        return "in time"

    @task
    async def hog():
        await asyncio.sleep(0)
        time.sleep(0.4)

    with DAG("blocked") as dag:
        victim()
        hog()
    assert (await run_once(dag)).result("victim") == "in time"


async def test_stop_iteration_is_reported_as_itself():
    assert (await run_task(task(lambda: next(iter([])), task_id="t"))).reason == "StopIteration"


def test_code_that_outlives_its_timeout_keeps_its_asyncio_task_and_its_log():
    tasks = []

    @task(execution_timeout=10, retries=1, retry_delay=0)
    async def stubborn(ti):
        tasks.append(asyncio.current_task())
        if ti.try_number == 1:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(600)
            with suppress(TimeoutError):
                async with asyncio.timeout(5):
                    await asyncio.sleep(600)
            tasks.append(asyncio.current_task())
            print("left behind until", now())
        return now()

    with DAG("outlives") as dag:
        stubborn()
    run = virtually(run_once(dag))
    first, _ = run.get_task_instance("stubborn").tries
    assert (first.reason, run.result("stubborn")) == ("timed out after 10 s", 15)
    assert "left behind until 15" in first.log and tasks[0] is tasks[1] is not tasks[2]
