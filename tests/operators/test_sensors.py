"""Sensors and deferral."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from asyncflow import (
    DAG,
    BaseOperator,
    BaseSensorOperator,
    BaseTrigger,
    BashSensor,
    DateTimeSensor,
    Engine,
    FileSensor,
    PythonSensor,
    TimeSensor,
    TriggerEvent,
    WaitSensor,
    task,
)
from asyncflow.testing import run_dag
from tests.support import now, run_once, run_task, until, virtually


def pokes_of(until_count=None, **options):
    times = []

    @task.sensor(**options)
    async def sensor():
        times.append(round(now(), 1))
        return len(times) == until_count

    return virtually(run_task(sensor)), times


@pytest.mark.parametrize("mode", ["poke", "reschedule"])
def test_the_last_poke_is_at_the_timeout_and_it_is_not_retried(mode):
    instance, times = pokes_of(mode=mode, poke_interval=60, timeout=150, retries=3)
    assert times == [0, 60, 120, 150]
    assert (instance.state, instance.try_number) == ("failed", 1)
    assert instance.reason == "the sensor timed out after 150 s"


def test_backoff_grows_until_max_wait():
    _, times = pokes_of(9, poke_interval=10, exponential_backoff=True, max_wait=200)
    for number, (earlier, later) in enumerate(pairwise(times)):
        assert min(5 * 2**number, 200) - 0.1 <= later - earlier <= min(10 * 2**number, 200) + 0.1


@pytest.mark.parametrize(
    ("mode", "state", "pokes"), [("poke", "failed", 3), ("reschedule", "success", 9)]
)
def test_execution_timeout_spans_the_pokes_only_in_poke_mode(mode, state, pokes):
    instance, times = pokes_of(9, mode=mode, poke_interval=10, execution_timeout=25)
    assert (instance.state, len(times)) == (state, pokes)


def test_a_long_wait_does_not_grow_the_history():
    with DAG("week") as dag:
        task.sensor(asyncio.sleep, task_id="never", soft_fail=True)(0)

    async def main():
        return [event.state async for event in (await run_once(dag)).events() if event.task_id]

    assert virtually(main()) == ["running", "up_for_reschedule", "skipped"]


class Counting(BaseSensorOperator):
    def __init__(self, **kwargs):
        super().__init__(poke_interval=0, timeout=0.2, **kwargs)
        self.pokes = 0

    def poke(self, context):
        self.pokes += 1
        return self.pokes == 3

    def execute(self, context):
        super().execute(context)
        return self.pokes


async def test_self_lasts_through_the_pokes_only_in_poke_mode():
    assert (await run_task(lambda: Counting(task_id="t"))).xcoms == {"return_value": 3}
    assert (await run_task(lambda: Counting(task_id="t", mode="reschedule"))).state == "failed"


def test_waiting_still_counts_for_the_limit_on_instances():
    @task.sensor(poke_interval=10, max_active_tis_per_dag=1)
    async def second_poke(number, task_reschedule_count):
        return task_reschedule_count == 1

    with DAG("counted") as dag:
        second_poke.expand(number=range(3))

    async def main():
        await run_once(dag)
        return now()

    assert virtually(main()) == 30


async def test_waiting_sensors_hold_no_thread_and_closing_does_not_wait_for_them(tmp_path):
    with DAG("waiting") as dag:
        PythonSensor.partial(task_id="python", python_callable=lambda n: False).expand(
            op_args=[[n] for n in range(50)]
        )
        BashSensor(task_id="bash", bash_command="false")
        FileSensor(task_id="file", filepath=str(tmp_path / "absent"))
        task(lambda: 1, task_id="plain", priority_weight=-1)()
    async with Engine(threads=1, subprocesses=1, grace_period=600) as engine:
        run = await engine.start(dag)
        for task_id, state in [
            ("plain", "success"),
            ("bash", "up_for_reschedule"),
            ("file", "up_for_reschedule"),
        ]:
            await until(run, task_id, state)
    assert run.states == {
        "python": "failed",
        "bash": "failed",
        "file": "failed",
        "plain": "success",
    }


async def test_a_conf_value_cannot_become_a_bash_sensors_code():
    instance = await run_task(
        lambda: BashSensor(task_id="t", bash_command="ls {{ params.x }}"), conf={"x": "$(true)"}
    )
    assert "shell would read" in instance.reason


def test_time_sensors_sleep_until_their_moment():
    soon = datetime.now(UTC) + timedelta(days=2)
    with DAG("times") as dag:
        DateTimeSensor(task_id="date", target_time=soon.isoformat())
        DateTimeSensor(task_id="too_late", target_time=soon, timeout=timedelta(days=1))
        TimeSensor(task_id="time", target_time=datetime.max.time())
        WaitSensor(task_id="wait", time_to_wait=90)
    assert run_dag(dag).states == {
        "date": "success",
        "too_late": "failed",
        "time": "success",
        "wait": "success",
    }


class Slow(BaseTrigger):
    cleaned = 0

    async def run(self):
        self.log.info("listening")
        await asyncio.sleep(100)
        yield TriggerEvent("heard")

    async def cleanup(self):
        Slow.cleaned += 1


class Defers(BaseOperator):
    def __init__(self, wait=None, **kwargs):
        super().__init__(**kwargs)
        self.wait = wait

    async def execute(self, context):
        self.defer(trigger=Slow(), method_name="resume", timeout=self.wait)

    async def resume(self, context, event):
        return event, now()


def test_a_deferred_task_frees_its_slot():
    with DAG("deferred", max_active_tasks=1) as dag:
        Defers(task_id="first")
        Defers(task_id="second")

    async def main():
        run = await run_once(dag)
        return run, [event.state async for event in run.events() if event.task_id == "first"]

    run, states = virtually(main())
    assert run.result("first") == run.result("second") == ("heard", 100)
    assert states == ["running", "deferred", "running", "success"]
    assert run.get_task_instance("first").log.startswith("listening")


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"wait": 5}, "did not fire within 5 s"), ({"execution_timeout": 5}, "timed out after 5 s")],
)
async def test_a_trigger_that_takes_too_long_is_cleaned_up(options, reason):
    before = Slow.cleaned
    instance = await asyncio.to_thread(
        virtually, run_task(lambda: Defers(task_id="t", retries=1, **options))
    )
    assert (instance.state, instance.try_number, Slow.cleaned - before) == ("failed", 2, 2)
    assert reason in instance.reason


def test_a_sensor_can_be_called_without_an_engine():
    assert Counting(task_id="t").execute({}) == 3


@pytest.mark.parametrize("mode", ["poke", "reschedule"])
def test_a_sensor_inside_another_task_waits_in_place(mode):
    calls = []

    def third_poke():
        calls.append("poke")
        return calls.count("poke") % 3 == 0

    def sensor():
        return PythonSensor(task_id="inner", python_callable=third_poke, mode=mode, timeout=150)

    @task
    def blocking(**context):
        calls.append("submit")
        WaitSensor(task_id="first", time_to_wait=timedelta(hours=1)).execute(context)
        sensor().execute(context)

    @task
    async def awaiting(**context):
        calls.append("submit")
        await sensor().aexecute(context)

    with DAG("outer") as dag:
        blocking() >> awaiting()
    assert run_dag(dag).state == "success"
    assert calls == ["submit", "poke", "poke", "poke"] * 2


async def test_stopping_a_task_ends_the_wait_of_a_sensor_inside_it(engine):
    poked, left = threading.Event(), threading.Event()

    @task
    def outer(**context):
        try:
            PythonSensor(task_id="inner", python_callable=poked.set).execute(context)
        finally:
            left.set()

    with DAG("outer") as dag:
        outer()
    run = await engine.start(dag)
    assert await asyncio.to_thread(poked.wait, 30)
    await run.cancel()
    assert await asyncio.to_thread(left.wait, 30)
