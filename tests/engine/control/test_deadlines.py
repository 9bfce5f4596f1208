import asyncio
import threading

import pytest

from asyncflow import DAG, EmptyOperator, Engine, NoResult, setup, task, teardown, wait_for_signal
from asyncflow.testing import FastEngine
from tests.support import now, run_once, until, virtually


@task
async def sleep(seconds):
    await asyncio.sleep(seconds)
    return seconds


def test_a_run_s_timeout_counts_its_queueing_and_leaves_its_teardown():
    with DAG("slow", max_active_runs=1) as dag:
        opened = setup(sleep.override(task_id="open"))(0)
        closed = teardown(sleep.override(task_id="close"))(0)
        opened >> sleep(100) >> closed
        opened >> closed

    async def main():
        async with Engine() as engine:
            first = await engine.start(dag, timeout=10)
            second = await engine.run(dag, timeout=3)
            assert (second.state, second.reason) == ("failed", "the run timed out after 3 s")
            assert now() == pytest.approx(3, abs=0.1)
            await first.wait()
            assert first.states == {"open": "success", "close": "success", "sleep": "failed"}
            await first.retry()
            assert (await first.wait()).state == "success"

    virtually(main())


@pytest.mark.parametrize(
    ("options", "seconds", "tries", "reason"),
    [
        ({}, 100, 1, "has passed"),
        ({"execution_timeout": 4, "retry_delay": 0}, 100, 3, "has passed"),
        ({"retry_delay": 60}, 1, 1, "has passed, and its last try ended with ValueError: no"),
        ({"pool": "taken"}, 1, 0, "has passed before it could start"),
    ],
)
def test_a_total_timeout_fails_its_task_in_the_ordinary_way(options, seconds, tries, reason):
    heard = []

    async def on_failure(context):
        heard.append(("callback", now()))

    @task(total_timeout=10, retries=9, on_failure_callback=on_failure, **options)
    async def call():
        await asyncio.sleep(seconds)
        raise ValueError("no")

    @task(trigger_rule="one_failed")
    async def fallback():
        heard.append(("fallback", now()))

    with DAG("bounded", pools={"taken": 1}) as dag:
        sleep.override(task_id="hog", pool="taken")(50)
        sleep(5) >> call() >> fallback()
    run = virtually(run_once(dag))
    instance = run.get_task_instance("call")
    assert (instance.state, instance.try_number) == ("failed", tries)
    assert instance.reason == f"its total_timeout of 10 s {reason}"
    assert (sorted(heard), run.state) == ([("callback", 15), ("fallback", 15)], "success")


async def test_a_total_timeout_does_not_wait_for_a_thread():
    release = threading.Event()
    with DAG("stuck") as dag:
        stuck = task(lambda: release.wait(), task_id="stuck", total_timeout=0.01, retries=3)()
        stuck >> task(release.set, task_id="fallback", trigger_rule="one_failed")()
    assert (await run_once(dag)).states == {"stuck": "failed", "fallback": "success"}


@pytest.mark.parametrize("kind", ["run", "task"])
async def test_a_deadline_stands_across_a_restart(kind, store, monkeypatch):
    with DAG("kept") as dag:
        task.sensor(
            lambda: False, task_id="never", total_timeout=3600 if kind == "task" else None
        )()
    async with Engine(store=store) as engine:
        run = await engine.start(dag, run_id="r", timeout=3600 if kind == "run" else None)
        await until(run, "never", "up_for_reschedule")
    later = run.logical_date.timestamp() + 3601
    monkeypatch.setattr("asyncflow.engine.state.bus.time", lambda: later)
    async with Engine(store=store) as engine:
        run = await engine.run(dag, run_id="r")
    assert run.state == "failed" and "3600 s" in run.get_task_instance("never").reason


async def test_the_fast_engine_skips_to_a_deadline_only_while_something_waits():
    with DAG("fast") as dag:
        task(lambda: None, task_id="work")() >> wait_for_signal("never", timeout=9999)
    async with FastEngine() as engine:
        run = await engine.run(dag, timeout=3600)
    assert (run.states["work"], run.reason) == ("success", "the run timed out after 3600 s")


@pytest.mark.parametrize(("cancel", "ends", "loser"), [(False, 9, "success"), (True, 1, "skipped")])
def test_waiting_for_the_winner_of_a_race(cancel, ends, loser):
    @task(trigger_rule="one_success")
    async def answer(values):
        return values

    with DAG("race") as dag:
        racers = [sleep.override(task_id=name)(n) for name, n in [("fast", 1), ("slow", 9)]]
        answer(racers) >> EmptyOperator(task_id="audit")

    async def main():
        async with Engine() as engine:
            run = await engine.start(dag)
            assert (await run.wait("answer", cancel_losers=cancel), now()) == ([1, None], 1)
            await run.wait()
            assert (now(), run.state, run.states["slow"]) == (ends, "success", loser)
            assert run.states["audit"] == "success"

    virtually(main())


async def test_waiting_for_a_task_that_fails_raises_from_its_error(any_store):
    with DAG("broken") as dag:
        task(lambda: 1 / 0, task_id="divide")() >> sleep(0)
    async with Engine(store=any_store) as engine:
        with pytest.raises(NoResult, match="upstream_failed") as caught:
            await (await engine.start(dag)).wait("sleep")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
