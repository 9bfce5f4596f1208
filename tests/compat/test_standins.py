"""The stand-ins for Airflow's own classes and functions."""

import os
from unittest.mock import patch

import pytest
from airflow.configuration import AirflowConfigException, conf

from asyncflow import check_dags, task
from tests.support import run_task, write


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("models", "DagModel"),
        ("models.dataset", "DatasetModel"),
        ("api.common.mark_tasks", "set_state"),
    ],
)
def test_a_check_finds_whatever_needs_airflows_database(tmp_path, module, name):
    write(tmp_path / "tidy.py", f"from airflow.{module} import {name}")
    (finding,) = check_dags(tmp_path / "tidy.py").findings
    assert finding.kind == "unsupported"
    assert f"`{name}` is of Airflow's database" in finding.message


def test_a_section_with_a_dot_is_set_as_it_is_read():
    with pytest.raises(AirflowConfigException, match="Set AIRFLOW__PROVIDERS_OURS__DRIVER"):
        conf.get("providers.ours", "driver")
    with patch.dict(os.environ):
        conf.set("providers.ours", "driver", "fast")
        assert conf.get("providers.ours", "driver") == "fast"


def test_airflows_settings_give_a_dag_its_defaults(monkeypatch):
    from airflow import DAG
    from airflow.operators.empty import EmptyOperator

    def build():
        with DAG("configured", schedule_interval=None) as dag:
            plain, own = EmptyOperator(task_id="plain"), EmptyOperator(task_id="own", retries=0)
        return dag.catchup, dag.max_active_runs, plain.retries, own.retries, own.retry_delay.seconds

    assert build() == (True, 16, 0, 0, 300)
    monkeypatch.setenv("AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT", "False")
    monkeypatch.setenv("AIRFLOW__CORE__MAX_ACTIVE_RUNS_PER_DAG", "2")
    monkeypatch.setenv("AIRFLOW__CORE__DEFAULT_TASK_RETRIES", "3")
    monkeypatch.setenv("AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY", "4")
    assert build() == (False, 2, 3, 0, 4)


async def test_what_older_providers_run_commands_with():
    from airflow.utils.process_utils import execute_in_subprocess

    @task
    def work():
        execute_in_subprocess(["sh", "-c", "echo $WORD >&2; exit 3"], env={"WORD": "said"})

    done = await run_task(work)
    assert "said" in done.log and "exit status 3" in done.reason
