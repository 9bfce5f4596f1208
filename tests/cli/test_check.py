import json

import pytest

from asyncflow import check_dags
from tests.support import command, write

CLEAN = """
    from pathlib import Path
    from airflow.sdk import DAG, task

    try:
        from airflow.operators.gone import Gone
    except ImportError:
        Gone = None

    with DAG("clean"):
        @task
        def mark():
            Path(__file__).with_name("ran").touch()
        mark()
    print("noise")
"""


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "dags" / "clean.py", CLEAN)
    write(tmp_path / "dags" / "broken.py", "from airflow import DAG\nx = 1\n1 / 0")
    write(
        tmp_path / "dags" / "warehouse.py",
        """\
        from airflow import DAG
        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
        from airflow.hooks.mysql_hook import MySqlHook
        from airflow.providers import oracle
        """,
    )
    write(
        tmp_path / "dags" / "old.py",
        """\
        from datetime import datetime, timedelta
        from airflow import DAG
        from airflow.operators.bash import BashOperator

        with DAG("old", schedule="@daily", start_date=datetime(2024, 1, 1)):
            BashOperator(task_id="a", bash_command="true", sla=timedelta(hours=1))
            BashOperator(task_id="b", bash_command="airflow db clean")
            BashOperator(task_id="c", bash_command="{{ dag_run.conf['what'] }}")
            BashOperator(task_id="d", bash_command="true", run_as_user="someone-else")
            BashOperator(task_id="e", bash_command="true", executor="KubernetesExecutor")
        """,
    )
    write(
        tmp_path / "dags" / "common" / "tidy.py",
        """\
        import os

        def tidy():
            from airflow.utils.session import create_session
            from airflow.models import Nothing
            os.environ["TZ"] = "UTC"
        """,
    )
    write(tmp_path / "plugins" / "listen.py", "from airflow.listeners import hookimpl")
    write(
        tmp_path / "config" / "airflow_local_settings.py",
        "def task_instance_mutation_hook(ti): ...",
    )
    return tmp_path


def test_it_gives_each_finding_with_its_file_and_line(project):
    done = command("check", "dags", "--json", cwd=project)
    report = json.loads(done.stdout)
    found = {
        (each["file"].rpartition("/")[2], each["line"], each["kind"]): each["message"]
        for each in report["findings"]
    }
    expected = {
        ("airflow_local_settings.py", 1, "unsupported"): "task_instance_mutation_hook",
        ("broken.py", 3, "error"): "ZeroDivisionError",
        ("tidy.py", 4, "unsupported"): "Airflow's database",
        ("tidy.py", 5, "unsupported"): "airflow.models.Nothing",
        ("old.py", 5, "error"): "--airflow-version",
        ("old.py", 6, "differs"): "`sla`",
        ("old.py", 7, "unsupported"): "command `airflow`",
        ("old.py", 8, "differs"): "stays text",
        ("old.py", 9, "unsupported"): "someone-else",
        ("old.py", 10, "differs"): "KubernetesExecutor",
        ("warehouse.py", 2, "provider"): "snowflake",
        ("warehouse.py", 3, "provider"): "mysql",
        ("warehouse.py", 4, "provider"): "oracle",
        ("listen.py", 1, "unsupported"): "Listeners",
    }
    assert found.keys() == expected.keys()
    assert [key for key, words in expected.items() if words not in found[key]] == []
    assert (done.returncode, report["ok"]) == (1, False)
    assert report["providers"] == ["mysql", "oracle", "snowflake"]
    assert [each["loads"] for each in report["files"]] == [False, True, True, False]
    assert {d["dag_id"]: d["dialect"] for d in report["dags"]} == {
        "clean": "airflow 3",
        "old": "airflow 2",
    }
    assert not (project / "dags" / "ran").exists()


def test_people_get_lines_and_the_command_that_installs(project):
    text = command("check", "dags", "--airflow-version", "2", cwd=project).stdout
    assert "dags/broken.py:3: error: ZeroDivisionError" in text
    assert "asyncflow providers install mysql oracle snowflake --airflow-version 2" in text
    assert text.endswith("Files that load: 2 of 4. Problems: 10. Differences: 3.\n")


@pytest.mark.parametrize(("name", "code"), [("clean.py", 0), ("broken.py", 1), ("absent.py", 2)])
def test_exit_codes_for_one_file(project, name, code):
    assert command("check", project / "dags" / name).returncode == code


def test_a_difference_alone_is_no_problem(tmp_path):
    file = write(tmp_path / "dag.py", CLEAN.replace("@task", "@task(queue='gpu')"))
    report = check_dags(file)
    assert report.ok
    assert [each.kind for each in report.findings] == ["differs"]


def test_a_file_that_ends_in_a_test_run_runs_no_task(tmp_path):
    text = CLEAN.replace('DAG("clean"):', 'DAG("clean") as dag:') + "    dag.test()\n"
    report = check_dags(write(tmp_path / "dag.py", text))
    assert not (tmp_path / "ran").exists()
    assert report.files == {str(tmp_path / "dag.py"): False}


def test_a_list_that_is_read_as_the_file_loads_is_a_difference(tmp_path):
    text = """
        from airflow.sdk import DAG, Variable, task
        with DAG("d"):
            task(lambda table: table, task_id="load").expand(table=Variable.get("tables", ["a"]))
    """
    result = command("check", write(tmp_path / "d.py", text))
    assert result.returncode == 0 and "A run keeps the lists" in result.stdout
