"""What whole Airflow projects lean on: folders, plugins, settings, models, and their own tests."""

import json
import subprocess
import sys
from importlib import import_module

import pytest

import asyncflow.compat
from asyncflow import DagLoadError, DagWarning, DefinitionError, Engine, load_dags
from asyncflow.compat.paths import all_modules
from tests.support import command, python, run_once, write

asyncflow.compat.install()


def test_every_name_in_the_tables_is_there_unless_it_needs_a_provider():
    missing = []
    for module, names in all_modules().items():
        for name in names:
            try:
                getattr(import_module(module), name)
            except ModuleNotFoundError as error:
                missing += [] if error.name.startswith("airflow.providers.") else [(module, name)]
            except AttributeError:
                missing.append((module, name))
    assert missing == []


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "config" / "team_config.py", 'TEAM = "data"')
    write(tmp_path / "include" / "words.py", 'WORD = "hello"')
    write(tmp_path / "dags" / "shared" / "names.py", 'NAME = "report"')
    write(
        tmp_path / "plugins" / "mine" / "plugin.py",
        """
        from airflow.plugins_manager import AirflowPlugin

        def shout(text):
            return text.upper()

        class Mine(AirflowPlugin):
            name = "mine"
            macros = [shout]
    """,
    )
    write(
        tmp_path / "dags" / "team" / "report.py",
        """
        import airflow
        from airflow.configuration import conf
        from airflow.models import DagModel, DagRun, Log, Variable, XCom
        from airflow.operators.bash import BashOperator
        from include.words import WORD
        from shared.names import NAME
        from team_config import TEAM

        CLEAN_UP = [(DagRun, DagRun.execution_date), (XCom, XCom.execution_date), (Log, Log.dttm)]
        facts = WORD, TEAM, conf.get("team", "colour", fallback="red"), Variable.get("size", 1)
        with airflow.DAG(NAME, start_date=airflow.utils.dates.days_ago(1)) as dag:
            said = " ".join(map(str, facts))
            BashOperator(task_id="say", bash_command=f"echo {{{{ macros.mine.shout({said!r}) }}}}")
    """,
    )
    return tmp_path


@pytest.mark.parametrize("path", ["", "dags", "dags/team/report.py"])
def test_a_project_s_folders_plugins_and_settings(project, path):
    done = command(
        "run", project / path, "--json", AIRFLOW__TEAM__COLOUR="blue", AIRFLOW_VAR_SIZE="2"
    )
    assert json.loads(done.stdout)["tasks"][0]["xcom"] == {"return_value": "HELLO DATA BLUE 2"}


def test_a_team_s_own_tests_run_after_one_line(project):
    write(project / "conftest.py", "import asyncflow.compat.activate")
    write(
        project / "tests" / "test_dags.py",
        """
        from unittest import mock
        from airflow.models import DagBag, Variable
        from airflow.operators.bash import BashOperator
        from airflow.operators.python import PythonOperator
        from airflow.utils.dag_cycle_tester import check_cycle
        from airflow.utils.state import State
        from shared.names import NAME

        def test_integrity():
            bag = DagBag(include_examples=False)
            assert (bag.import_errors, bag.size()) == ({}, 1)
            check_cycle(bag.get_dag(NAME))

        def test_a_run():
            with mock.patch("airflow.models.Variable.get", return_value=7):
                run = DagBag("dags").get_dag(NAME).test()
            assert run.state == State.SUCCESS
            assert run.get_task_instance("say").xcom_pull(task_ids="say") == "HELLO DATA RED 7"

        def test_operators():
            assert BashOperator(task_id="a", bash_command="echo 1").execute(context={}) == "1"
            assert PythonOperator(task_id="b", python_callable=lambda n: n).execute({"n": 2}) == 2
            assert PythonOperator(task_id="c", python_callable=lambda: 3).execute(None) == 3
    """,
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=project, capture_output=True, text=True
    )
    assert "3 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("is_stored", [False, True])
async def test_models_answer_from_the_engine(is_stored, tmp_path):
    from airflow import DAG
    from airflow.api.common.trigger_dag import trigger_dag
    from airflow.decorators import task
    from airflow.models import DagBag, DagRun, TaskInstance, XCom
    from airflow.utils.session import provide_session

    with DAG("source") as source:
        task(lambda params: 1 / params["by"], task_id="divide")()

    @task
    @provide_session
    def look(session=None, **context):
        assert isinstance(context["ti"], TaskInstance) and isinstance(context["dag_run"], DagRun)
        runs = DagRun.find(dag_id="source", session=session)
        (good,) = DagRun.find(dag_id="source", state="success")
        return {
            "states": [
                [ti.state for ti in run.get_task_instances(session=session)] for run in runs
            ],
            "value": XCom.get_one(
                execution_date=good.execution_date, dag_id="source", task_id="divide"
            ),
            "tasks": DagBag().get_dag("source").task_ids,
            "new": trigger_dag("source", run_id="new", conf={"by": 4}).conf,
        }

    @task(retries=3)
    @provide_session
    def query(session=None):
        return session.query(DagRun).filter(DagRun.dag_id == "source").all()

    with DAG("looking") as looking:
        look(), query()
    async with Engine(dags=[source], store=tmp_path / "state.db" if is_stored else None) as engine:
        for by in (2, 0):
            await engine.run(source, conf={"by": by})
        run = await engine.run(looking)
    expected = {
        "states": [["success"], ["failed"]],
        "value": 0.5,
        "tasks": ["divide"],
        "new": {"by": 4},
    }
    assert run.result("look") == expected
    refused = run.get_task_instance("query")
    assert (refused.try_number, "use DagRun.find" in refused.reason) == (1, True)


@pytest.mark.parametrize(
    ("line", "provider"),
    [
        ("from airflow.providers.postgres.operators.postgres import PostgresOperator", "postgres"),
        ("from airflow.hooks.S3_hook import S3Hook", "amazon"),
        ("import airflow.providers.cncf.kubernetes.operators.pod", "cncf-kubernetes"),
        ("from airflow.sensors.sql import SqlSensor", "common-sql"),
        ("from airflow.decorators import task; task.docker", "docker"),
    ],
)
def test_a_missing_provider_is_named(line, provider, tmp_path):
    with pytest.raises(DagLoadError, match=f"asyncflow providers install {provider}$"):
        load_dags(write(tmp_path / "needs.py", line))


async def test_another_executor_warns_and_another_user_is_refused_at_the_start():
    from airflow.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("elsewhere") as dag, pytest.warns(DagWarning, match="KubernetesExecutor"):
        EmptyOperator(task_id="a", executor="KubernetesExecutor", run_as_user="someone_else")
    with pytest.raises(DefinitionError, match="run_as_user"):
        await run_once(dag)


def test_beside_an_installed_airflow(tmp_path):
    write(tmp_path / "airflow" / "__init__.py", "DAG = 'the real one'")
    start = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import asyncflow.compat\n"
    ours = python(start + "asyncflow.compat.install(); import airflow; print(airflow.DAG)").stdout
    assert "asyncflow" in ours
    late = python(
        start + "import airflow\n"
        "try: asyncflow.compat.install()\n"
        "except Exception as error: print(error, airflow.DAG)"
    )
    assert "already imported" in late.stdout
    assert "the real one" in late.stdout
