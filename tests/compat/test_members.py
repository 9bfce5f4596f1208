"""Each public member of Airflow's classes is there and right, or says that it is not."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import asyncflow.compat
from asyncflow import Engine, Scheduler, check_dags, load_dags
from asyncflow.compat.standins.absent import AbsentMember
from tests.compat.members import definitions, plain
from tests.support import command, run_once, write

asyncflow.compat.install()
# Ours give the same when they are used.
OTHER_FORMS = {"template_searchpath", "retry_exponential_backoff"}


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
            if real["values"].get(name, value) != value and name not in OTHER_FORMS:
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
        from airflow.sdk import DAG, BaseOperator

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
