"""Airflow's names for rescheduling, triggers and notifiers."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow.exceptions import AirflowRescheduleException
from airflow.notifications.basenotifier import BaseNotifier
from airflow.triggers.base import BaseTrigger, TaskSkippedEvent, TaskSuccessEvent
from airflow.triggers.file import FileTrigger
from airflow.triggers.temporal import TimeDeltaTrigger

from asyncflow import DAG, BaseOperator, EmptyOperator, task
from asyncflow.testing import run_dag
from tests.support import now, run_once, run_task, until, virtually


class Defers(BaseOperator):
    def __init__(self, trigger, **kwargs):
        super().__init__(**kwargs)
        self.trigger = trigger

    async def execute(self, context):
        self.defer(trigger=self.trigger, method_name="resume")

    async def resume(self, context, event):
        return event


def test_a_task_reschedules_itself_within_one_try():
    @task
    async def later(task_reschedule_count):
        if not task_reschedule_count:
            raise AirflowRescheduleException(datetime.now(UTC) + timedelta(hours=5))
        return round(now() / 3600)

    instance = virtually(run_task(later))
    assert (instance.try_number, instance.xcoms) == (1, {"return_value": 5})


@pytest.mark.parametrize(
    ("event", "state"), [(TaskSuccessEvent, "success"), (TaskSkippedEvent, "skipped")]
)
async def test_a_trigger_ends_its_task(event, state):
    class Ends(BaseTrigger):
        async def run(self):
            yield event(xcoms={"rows": 3})

    instance = await run_task(lambda: Defers(task_id="t", trigger=Ends()))
    assert (instance.state, instance.xcoms) == (state, {"rows": 3})


def test_end_from_trigger_calls_no_method():
    with DAG("ends") as dag:
        Defers(task_id="t", trigger=TimeDeltaTrigger(timedelta(days=1), end_from_trigger=True))
    instance = run_dag(dag).get_task_instance("t")
    assert (instance.state, instance.xcoms) == ("success", {})


async def test_a_file_trigger_fires_once_the_file_is_there(engine, tmp_path):
    with DAG("files") as dag:
        Defers(task_id="t", trigger=FileTrigger(f"{tmp_path}/*.csv", poke_interval=0))
    run = await engine.start(dag)
    await until(run, "t", "deferred")
    (tmp_path / "a.csv").touch()
    assert (await run.wait()).result("t") is True


async def test_one_notifier_is_rendered_anew_for_each_call():
    sent = []

    class Note(BaseNotifier):
        template_fields = ("text",)

        def __init__(self, text):
            self.text = text

        async def async_notify(self, context):
            sent.append(self.text)

    @task
    async def awaits():
        await Note("awaited")

    note = Note("{{ ti.task_id }} {{ ds }}")
    with DAG("notes", on_success_callback=Note("{{ dag.dag_id }}")) as dag:
        awaits() >> [EmptyOperator(task_id=name, on_success_callback=note) for name in "ab"]
    await run_once(dag)
    assert sorted(sent) == ["a 2024-03-04", "awaited", "b 2024-03-04", "notes"]
