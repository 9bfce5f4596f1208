"""Connections and Variables from the environment, in code and in templates."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.hooks.base import BaseHook

os.environ.update(
    AIRFLOW_CONN_CASE_DB="postgresql://ann%40x:p%2Fword@Db.Example:5432/sales?sslmode=require",
    AIRFLOW_CONN_CASE_WEB="http://https://api.example:8443/v1",
    AIRFLOW_CONN_CASE_BARE="aws://",
    AIRFLOW_CONN_CASE_JSON='{"conn_type": "my-type", "host": "h", "port": "22", "extra": {"n": 1}}',
    AIRFLOW_VAR_CASE_LIMITS='{"high": 3}',
)

with DAG("core_connections", start_date=datetime(2024, 1, 1), schedule=None):

    @task
    def read(name):
        c = BaseHook.get_connection(name)
        return [
            c.conn_type,
            c.host,
            c.login,
            c.password,
            c.port,
            c.schema,
            c.extra_dejson,
            c.get_uri(),
        ]

    @task
    def echo(value):
        return value

    for name in ("case_db", "case_web", "case_bare", "case_json", "case_absent"):
        read.override(task_id=name)(name)
    echo("{{ conn.case_db.login }} {{ conn.case_json.extra_dejson.n }} {{ conn.get('no', 'x') }}")
    echo(
        "{{ var.json.case_limits.high }} {{ var.value['case_limits'] }} {{ var.json.get('no', 5) }}"
    )
    echo("{{ var.value.case_absent }}")
    echo("{{ var.value.get('case_absent') }}")
