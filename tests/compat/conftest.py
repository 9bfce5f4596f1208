import sys

import pytest

from tests.support import write

HEAD = """
    from datetime import datetime, timedelta
    import pendulum
    from {} import DAG
    from airflow.configuration import conf
    from airflow.decorators import task
    from airflow.hooks.base import BaseHook
    from airflow.models import Variable
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.sensors.filesystem import FileSensor
    from airflow.utils import timezone
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes its airflow.cfg and its DAG file, and gives the folder."""

    def make(settings, code="    DAG('d', schedule=None).__enter__().__exit__()", home="airflow"):
        write(tmp_path / "airflow.cfg", settings)
        return write(tmp_path / "dags" / "d.py", HEAD.format(home) + code).parent

    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    yield make
    sys.modules.pop("airflow_local_settings", None)
