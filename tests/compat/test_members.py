"""Each public member of Airflow's classes is there and right, or says that it is not."""

import copy
import json
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import asyncflow.compat
from asyncflow import Engine, Scheduler, check_dags, load_dags, task
from asyncflow.compat.standins.absent import AbsentMember
from asyncflow.compat.versions import VERSION_SETTING
from tests.compat import specimens
from tests.compat.members import definitions, plain
from tests.support import command, run_once, run_task, write

asyncflow.compat.install()
# The manual lists these, under "Attributes that differ".
OTHER_VALUES = {
    "extra_links": "TriggerDagRunOperator mapped_trigger ExternalTaskMarker ExternalTaskSensor",
}


def recorded(version):
    return json.loads(Path(__file__).with_name(f"members{version}.json").read_text())


def differences(owner, real):
    found = {}
    for name in real["names"].split():
        try:
            value = plain(getattr(owner, name))
        except AbsentMember:
            continue
        except AttributeError:
            found[name] = "missing"
        else:
            if real["values"].get(name, value) != value:
                found[name] = value, real["values"][name]
    return found


@pytest.mark.parametrize("version", [2, 3])
async def test_they_are_as_recorded_from_airflow(version):
    from airflow import DAG
    from airflow.decorators import task

    owners, found = definitions(version), {}

    @task
    def look(ti, dag_run, macros):
        running = {"TaskInstance": ti, "DagRun": dag_run, "macros": macros}
        for kind, real in recorded(version).items():
            found[kind] = differences((owners | running)[kind], real)

    with DAG("looking", schedule=None) as dag:
        look()
    assert (await run_once(dag)).state == "success"
    assert found == {kind: {} for kind in recorded(version)}


@pytest.mark.parametrize("make", specimens.KINDS)
@pytest.mark.parametrize("version", [2, 3])
def test_so_are_those_of_every_kind_of_dag_group_and_task(version, make, monkeypatch):
    monkeypatch.setenv(VERSION_SETTING, str(version))  # For a task that is in no DAG.
    records = json.loads(Path(__file__).with_name(f"specimens{version}.json").read_text())
    first, found = {}, {}
    for name, owner in make(version).items():
        record = records[f"{make.__name__}/{name}"]
        first = first or record["values"]
        real = first | record["values"]
        for member in record["lacks"].split():
            del real[member]
        skipped = {member for member, names in OTHER_VALUES.items() if name in names.split()}
        skipped |= {"is_async", "partial_kwargs"}
        values = {k: v for k, v in real.items() if v != {} and k not in skipped}
        names = " ".join(real.keys() - {"is_paused", "latest_execution_date"})  # Only in a task.
        if different := differences(owner, {"names": names, "values": values}):
            found[name] = different
    assert found == {}


@pytest.mark.parametrize(
    ("version", "name", "has", "lacks"),
    [
        (2, "mapped", "pool email cwd retries", "task_id"),
        (2, "task_mapped", "pool retries op_kwargs", "email queue"),
        (3, "mapped", "queue retries cwd", "pool email max_active_tis_per_dag"),
        (3, "task_mapped", "op_kwargs executor_config", "pool retries retry_delay"),
    ],
)
def test_partial_kwargs_lack_what_airflows_lack_so_setdefault_acts_alike(version, name, has, lacks):
    keys = specimens.tasks(version)[name].partial_kwargs.keys()
    assert keys & {*has.split(), *lacks.split()} == set(has.split())


def test_timetables_and_other_objects_are_as_in_airflow():
    from airflow.timetables.assets import AssetOrTimeSchedule
    from airflow.timetables.datasets import DatasetOrTimeSchedule
    from jinja2 import StrictUndefined

    old, new = specimens.dags(2), specimens.dags(3)
    summaries = [old[name].timetable.summary for name in ("hours", "days", "assets", "preset")]
    assert summaries == ["5:00:00", "2 days, 0:01:00", "Dataset", "0 0 * * *"]
    both = DatasetOrTimeSchedule(timetable=old["cron"].timetable, datasets=old["assets"].schedule)
    assert both.summary == "Dataset or 5 4 * * 1"
    both = AssetOrTimeSchedule(timetable=new["cron"].timetable, assets=new["assets"].schedule)
    assert both.summary == "Asset or 5 4 * * 1"
    assert new["cron"].timetable.expression == "5 4 * * 1"
    assert new["hours"].timetable.delta == timedelta(hours=5)
    assert old["none"].template_undefined is StrictUndefined
    assert isinstance(old["none"].relative_fileloc, Path)

    tasks = specimens.tasks(2)
    assert tasks["BashOperator"].output_processor("line") == "line"
    assert tasks["task_mapped"].op_kwargs_expand_input.value == {"x": [1, 2]}
    assert tasks["task_mapped_kwargs"].partial_kwargs["op_kwargs"] == {}
    assert [tasks["mapped"].partial_kwargs[name] for name in ("cwd", "owner")] == ["/", "airflow"]


@pytest.mark.parametrize("executor", ["local", "isolated"])
async def test_an_output_in_a_text_is_the_template_that_airflow_makes(tmp_path, executor):
    file = write(
        tmp_path / "d.py",
        """
        from airflow.sdk import DAG, task

        @task
        def echo(value):
            return value

        with DAG("d"):
            first = echo("a")
            first >> echo.override(task_id="second")(f"{first}b")
        """,
    )
    dag = load_dags(file)["d"]
    pull = "task_instance.xcom_pull(task_ids='echo', dag_id='d', key='return_value')"
    assert dag.get_task("second").op_args == (f"{{{{ {pull} }}}}b",)
    async with Engine(executor=executor) as engine:
        assert (await engine.run(dag)).result("second") == "ab"


def test_what_is_not_given_is_airflows_sentinel():
    from airflow.sdk.definitions._internal.types import NOTSET, SET_DURING_EXECUTION

    old, new = specimens.tasks(2), specimens.tasks(3)
    assert old["TriggerDagRunOperator"].logical_date is None
    assert new["TriggerDagRunOperator"].logical_date is NOTSET
    assert old["task_bash"].bash_command is new["task_bash"].bash_command is SET_DURING_EXECUTION


def test_wait_for_downstream_that_is_assigned_later_leaves_depends_on_past():
    task = specimens.tasks(2)["base"]
    task.wait_for_downstream = True
    assert task.depends_on_past is False


def test_a_field_that_airflow_lacks_is_listed_once_it_holds_a_template():
    from airflow import DAG
    from airflow.operators.email import EmailOperator

    mail = {"to": "a@b.c", "subject": "s", "html_content": "h"}
    with DAG("d", schedule=None):
        task = EmailOperator(task_id="t", cc="{{ who }}", bcc=["d@e.f"], **mail)
    assert task.template_fields == ("to", "cc", "subject", "html_content", "files")
    task.render_template_fields({"who": "g@h.i"})
    assert task.cc == "g@h.i"


def test_the_empty_defaults_of_a_compiled_dag_are_not_changed_in_place():
    tasks = specimens.tasks(3)
    task, other = tasks["base"], tasks["BashOperator"]
    task.dag.validate()
    with pytest.raises(TypeError, match="assign a new value"):
        task.executor_config["key"] = 1
    with pytest.raises(TypeError, match="assign a new value"):
        task.outlets.append("out")
    copy.deepcopy(task.executor_config)["key"] = 1
    task.inlets += ["in"]
    assert (task.inlets, other.inlets, other.executor_config) == (["in"], [], {})


async def test_a_sensor_can_skip_tasks():
    from airflow import DAG
    from airflow.operators.empty import EmptyOperator
    from airflow.sensors.base import BaseSensorOperator

    class Gate(BaseSensorOperator):
        def poke(self, context):
            self.skip(context["dag_run"], context["logical_date"], self.downstream_list)
            return True

    with DAG("d", schedule=None) as dag:
        Gate(task_id="gate") >> EmptyOperator(task_id="below")
    assert (await run_once(dag)).states == {"gate": "success", "below": "skipped"}


async def test_a_paused_dag_is_not_triggered_if_that_was_asked():
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sdk import DAG

    with DAG("caller") as caller:
        TriggerDagRunOperator(task_id="t", trigger_dag_id="called", fail_when_dag_is_paused=True)
    async with Engine(dags=[caller, DAG("called")]) as engine, Scheduler(engine) as scheduler:
        assert (await engine.run(caller)).state == "success"
        await scheduler.pause("called")
        (instance,) = (await engine.run(caller)).get_task_instances()
        assert "`called` is paused" in str(instance.error)


@pytest.mark.parametrize(
    ("schedule", "hour", "intervals"),
    [
        ("@daily", 0, ["02T00 03T00", "03T00 04T00"]),
        ("@daily", 6, ["02T06 03T00", "03T00 04T00"]),
        (None, 6, ["02T06 03T12"]),
    ],
)
def test_an_airflow_2_operator_runs_alone_for_each_interval(schedule, hour, intervals):
    from airflow import DAG
    from airflow.operators.python import PythonOperator

    seen, ends = [], ["{{ data_interval_start }}", "{{ data_interval_end }}"]

    def note(start, end):
        seen.append(" ".join(each[8:13].replace(" ", "T") for each in (start, end)))

    with DAG("d", schedule=schedule, start_date=datetime(2024, 1, 1)):
        task = PythonOperator(task_id="t", python_callable=note, op_args=ends)
        task >> PythonOperator(task_id="below", python_callable=lambda: seen.append("below"))
    task.run(start_date=datetime(2024, 1, 2, hour), end_date=datetime(2024, 1, 3, 12))
    assert seen == intervals


def test_running_an_operator_alone_raises_its_error_and_is_not_in_airflow_3():
    from airflow import DAG
    from airflow.operators.python import PythonOperator

    with DAG("d", schedule=None, start_date=datetime(2024, 1, 1)):
        task = PythonOperator(task_id="t", python_callable=lambda: 1 / 0, retries=3)
    with pytest.raises(ZeroDivisionError):
        task.run()
    task.run(mark_success=True)
    with pytest.raises(AbsentMember, match="dag.test"):
        specimens.tasks(3)["base"].run()


def test_check_reports_a_policy_that_reads_an_attribute_with_another_value(tmp_path):
    file = write(
        tmp_path / "d.py",
        """
        from airflow import DAG

        def review(dag, task):
            return task.weight_rule, task.retries, dag.timetable.description, dag.description

        DAG("d", schedule=None)
        """,
    )
    report = check_dags(file)
    named = [(each.kind, each.message.split("`")[1]) for each in report.findings]
    assert report.ok and named == [("differs", "weight_rule"), ("differs", "description")]


def test_an_absent_one_fails_as_check_says_unless_a_subclass_has_it(tmp_path):
    file = write(
        tmp_path / "d.py",
        """
        from airflow import DAG
        from airflow.decorators import task
        from airflow.models import BaseOperator

        class Runs:
            def run(self):
                return "ran"

        class Own(BaseOperator, Runs):
            def execute(self, context):
                self.dry_run = True
                return self.run()

        @task
        def gives_up(**context):
            context["ti"].set_state("failed")

        with DAG("d", schedule=None) as dag:
            Own(task_id="own"), gives_up()
        if __name__ == "__main__":
            dag.cli()
        """,
    )
    (finding,) = check_dags(file).findings
    tasks = json.loads(command("run", file, "--json").stdout)["tasks"]
    by_id = {each["task_id"]: each for each in tasks}
    assert by_id["own"]["xcom"] == {"return_value": "ran"}
    assert (finding.kind, by_id["gives_up"]["reason"]) == ("unsupported", finding.message)


@pytest.mark.parametrize("executor", ["local", "isolated"])
async def test_what_alerts_read_and_outlets_that_a_try_adds(tmp_path, executor):
    file = write(
        tmp_path / "d.py",
        """
        from airflow.operators.empty import EmptyOperator
        from airflow.sdk import DAG, Asset, BaseOperator

        class Discover(BaseOperator):
            def execute(self, context):
                self.outlets.append(Asset("found"))
                previous = context["ti"].previous_ti
                return [context["dag"].get_is_paused(), previous and previous.state]

        with DAG("maker"):
            Discover(task_id="discover")
        with DAG("user", schedule=Asset("found")):
            EmptyOperator(task_id="idle")
        """,
    )
    dags, started = load_dags(file), set()
    async with Engine(dags=dags, executor=executor) as engine, Scheduler(engine) as scheduler:
        engine.subscribe(lambda event: event.dag_id == "user" and started.add(event.run_id))
        assert (await engine.run(dags["maker"])).result("discover") == [False, None]
        await scheduler.join()
        await scheduler.pause("maker")
        assert (await engine.run(dags["maker"])).result("discover") == [True, "success"]
        await scheduler.join()
        assert len(started) == 2


def test_a_project_s_tests_see_info_records_and_lists_of_callbacks(tmp_path):
    write(tmp_path / "conftest.py", "import asyncflow.compat.activate")
    write(
        tmp_path / "test_habits.py",
        """
        import logging
        from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
        from airflow.sdk import DAG, BaseOperator
        from airflow.sdk.definitions._internal.types import NOTSET

        def test_one_in_no_dag():
            assert TriggerDagRunOperator(task_id="t", trigger_dag_id="d").logical_date is NOTSET

        def test_habits(caplog):
            logging.getLogger("project").info("sent")
            with DAG("d"):
                task = BaseOperator(task_id="t", on_failure_callback=print)
                task.on_success_callback.append(repr)
            assert (task.on_failure_callback, task.on_success_callback) == ([print], [repr])
            assert "sent" in caplog.text
        """,
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_a_macro_gets_the_data_interval_of_a_run(tmp_path):
    file = write(
        tmp_path / "d.py",
        """
        from datetime import datetime, timedelta
        from airflow import DAG
        from airflow.operators.bash import BashOperator

        def hours(dag):
            start, end = dag.get_run_data_interval(dag.get_last_dagrun(None, True))
            return (end - start).in_hours()

        def stranger(dag_run):
            try:
                other.get_run_data_interval(dag_run)
            except ValueError:
                return "refused"

        other = DAG("other", schedule=None)
        with DAG(
            "d",
            schedule_interval=timedelta(hours=5),
            start_date=datetime(2024, 1, 1),
            user_defined_macros={"hours": hours, "stranger": stranger},
        ):
            BashOperator(task_id="t", bash_command="echo {{ hours(dag) }} {{ stranger(dag_run) }}")
        """,
    )
    assert not check_dags(file).findings
    (task,) = json.loads(command("run", file, "d", "--json").stdout)["tasks"]
    assert task["xcom"] == {"return_value": "5 refused"}


async def test_the_time_that_a_task_took_prints_as_a_timedelta():
    from airflow.sdk import DAG

    took = []

    def alert(context):
        ti, run = context["ti"], context["dag_run"]
        took.extend([ti.end_date - ti.start_date, ti.end_date - run.start_date])

    await run_task(task(lambda: 1, task_id="t", on_success_callback=alert), dag_class=DAG)
    assert [str(each)[:5] for each in took] == ["0:00:"] * 2
