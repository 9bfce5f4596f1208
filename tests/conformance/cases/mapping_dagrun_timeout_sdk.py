"""A run that passes its dagrun_timeout fails, and skips all that has not ended."""

from datetime import datetime, timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.sensors.python import PythonSensor
from airflow.sdk import DAG

with DAG(
    "mapping_dagrun_timeout_sdk",
    start_date=datetime(2024, 1, 1),
    dagrun_timeout=timedelta(seconds=8),
):
    prepare = EmptyOperator(task_id="prepare")
    waits = PythonSensor(
        task_id="waits", python_callable=lambda: False, poke_interval=1, timeout=40
    )
    prepare >> waits >> EmptyOperator(task_id="tidy").as_teardown(setups=prepare)
