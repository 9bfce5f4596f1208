"""Loading files and folders, and Airflow's import paths."""

import subprocess
import sys

import pytest

from asyncflow import DagLoadError, load_dags
from tests.support import python, write

GOOD = """
from airflow import DAG
from airflow.operators.empty import EmptyOperator
with DAG("{}", "설명", schedule=None):
    EmptyOperator(task_id="only")
"""


@pytest.mark.parametrize(
    ("source", "line", "message"),
    [
        ("from airflow import DAG\nx = (1,\n", 2, "SyntaxError"),
        ("import sys\nsys.exit(3)", 2, "SystemExit: 3"),
        ("def dag():\n    return 1 / 0\ndag()", 2, "ZeroDivisionError"),
        ("import os\nimport airflow.operators.bahs", 2, "Did you mean `airflow.operators.bash`"),
        ("from airflow.operators.bash import BashOperater", 1, "Did you mean `BashOperator`"),
        ("from airflow.models import Variable\nVariable.get('nope')", 2, "AIRFLOW_VAR_NOPE"),
        (GOOD.format("a") + "    EmptyOperator(task_id='only')", 5, "used twice"),
        ("from asyncflow import DAG\na = DAG('a')\nb = DAG('a')", 3, "DAG id `a` is used twice"),
        (GOOD.format("a") + "    t = EmptyOperator(task_id='t')\n    t >> t", 6, "cycle: t >> t"),
    ],
)
def test_a_broken_file_raises_with_its_line(tmp_path, source, line, message):
    file = write(tmp_path / "broken.py", source)
    with pytest.raises(DagLoadError, match=message) as raised:
        load_dags(file)
    assert str(raised.value).startswith(f"{file}:{line}: ")


def test_in_a_folder_broken_files_are_set_aside(tmp_path):
    write(tmp_path / "a.py", GOOD.format("a"))
    write(tmp_path / "deep" / "b.py", "import loading_helper\n" + GOOD.format("b"))
    write(tmp_path / "loading_helper.py", "")
    write(tmp_path / "script.py", "raise SystemExit('must not be run')")
    write(tmp_path / ".hidden" / "c.py", GOOD.format("c"))
    broken = write(tmp_path / "broken.py", GOOD.format("half") + "1 / 0")
    twin = write(tmp_path / "twin.py", GOOD.format("a"))
    dags = load_dags(tmp_path)
    assert list(dags) == ["a", "b"]
    assert list(dags.errors) == [str(broken), str(twin)]
    with pytest.raises(KeyError, match=r"has no DAG `zzz`. It has `a` and `b`"):
        dags["zzz"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("# coding: cp949" + text).encode("cp949"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, save):
    file = tmp_path / "my dag (1).v2.py"
    file.write_bytes(save(GOOD.format("saved")))
    assert load_dags(file)["saved"].description == "설명"


def test_an_edit_is_seen_at_once(tmp_path):
    for name in "ab":
        assert list(load_dags(write(tmp_path / "dag.py", GOOD.format(name)))) == [name]


def test_the_import_path_chooses_the_dialect_unless_the_setting_does(tmp_path, monkeypatch):
    file = write(
        tmp_path / "three.py",
        """
        import airflow, asyncflow
        a, b, c = airflow.DAG("a"), airflow.sdk.DAG("b", schedule_interval=None), asyncflow.DAG("c")
        """,
    )

    def dialects(**options):
        return [dag.dialect.name for dag in load_dags(file, **options).values()]

    assert dialects() == ["airflow 2", "airflow 3", "asyncflow"]
    assert dialects(airflow_version=3) == ["airflow 3", "airflow 3", "asyncflow"]
    monkeypatch.setenv("ASYNCFLOW_AIRFLOW_VERSION", "2")
    assert dialects() == ["airflow 2", "airflow 2", "asyncflow"]


def test_importing_asyncflow_does_not_provide_airflow():
    assert "No module named 'airflow'" in python("from asyncflow import *; import airflow").stderr


def test_an_airflow_file_runs_as_a_script_with_dag_test(tmp_path):
    file = write(
        tmp_path / "script.py",
        """
        from datetime import datetime
        from airflow.decorators import dag, task

        @dag(schedule=None)
        def script():
            task(lambda ds: print("day", ds), task_id="show")()

        if __name__ == "__main__":
            script().test(execution_date=datetime(2024, 3, 4))
        """,
    )
    result = subprocess.run(
        [sys.executable, "-m", "asyncflow.compat", file], capture_output=True, text=True
    )
    assert "[show] day 2024-03-04\n" in result.stdout
    assert result.stdout.endswith("[script] success\n")


def test_airflowignore_takes_regular_expressions_and_globs(tmp_path):
    for name in ("old/a", "b_backup", "deep/tmp/c", "kept", "deep/also"):
        write(tmp_path / f"{name}.py", GOOD.format(name.rpartition("/")[2]))
    write(tmp_path / "cleanup.py", "raise SystemExit('removes old dag logs')")
    (tmp_path / ".airflowignore").write_bytes(
        b"\xef\xbb\xbf^old/ # gone\r\n*_backup.py\r\n\r\n**/tmp/\r\n"
    )
    dags = load_dags(tmp_path)
    assert (list(dags), dags.errors) == (["kept", "also"], {})


def test_two_folders_each_import_their_own_module(tmp_path):
    for name in ("first", "second"):
        write(tmp_path / name / "common_names.py", f"NAME = {name!r}")
        source = "import asyncflow, common_names\ndag = asyncflow.DAG(common_names.NAME)"
        assert list(load_dags(write(tmp_path / name / "dag.py", source))) == [name]
