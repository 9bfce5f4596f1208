"""Each task notes what it saw, in a file that the recorder and the test read."""

import json
import os
from datetime import datetime

from airflow import DAG
from airflow.operators.python import PythonOperator


def note(ti, ds, params, dag_run):
    seen = [ti.task_id, ds, dict(params), dag_run.conf or {}, os.environ.get("REGION")]
    with open(os.path.join(os.environ["AIRFLOW_HOME"], "seen"), "a") as file:
        print(json.dumps(seen), file=file)
    if params["city"] == "nowhere":
        raise ValueError("There is no such city.")


usual = {"start_date": datetime(2024, 1, 1), "catchup": False, "params": {"city": "Seoul"}}

with DAG("orders", schedule="@daily", default_args={"owner": "ann"}, tags=["shop"], **usual):
    PythonOperator(task_id="extract", python_callable=note) >> PythonOperator(
        task_id="load", python_callable=note
    )

with DAG("orders_by_hand", schedule=None, description="On request", **usual):
    PythonOperator(task_id="only", python_callable=note)
