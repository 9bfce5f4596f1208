"""Loads each day's orders into PostgreSQL, and publishes their totals if they are sound."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.exceptions import AirflowFailException
from airflow.operators.bash import BashOperator
from airflow.operators.python import BranchPythonOperator, PythonOperator
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sensors.filesystem import FileSensor

DAY_FILE = "{{ var.value.orders_folder }}/{{ ds }}"


def load_orders(path, ds):
    hook = PostgresHook(postgres_conn_id="warehouse")
    # Deleting first lets a day run again.
    hook.run("DELETE FROM orders WHERE day = %s", parameters=[ds])
    hook.copy_expert("COPY orders FROM STDIN WITH CSV", path)


def choose_by_quality(ti):
    [[bad_orders]] = ti.xcom_pull(task_ids="find_bad_orders")
    return "reject" if bad_orders else "publish"


def reject_day(ti):
    [[bad_orders]] = ti.xcom_pull(task_ids="find_bad_orders")
    # No retry, since the same file would fail again.
    raise AirflowFailException(f"Orders with a missing or negative amount: {bad_orders}")


with DAG(
    "nightly",
    start_date=datetime(2024, 1, 1),
    schedule_interval="0 2 * * *",
    catchup=False,
    default_args={
        "retries": 1,
        "retry_delay": timedelta(minutes=5),
        "email": "data-team@example.com",
        "email_on_retry": False,
    },
) as dag:
    wait = FileSensor(
        task_id="wait", filepath=f"{DAY_FILE}.csv", mode="reschedule", timeout=6 * 60 * 60
    )
    clean = BashOperator(
        task_id="clean",
        bash_command='sed \'1d; s/^/{{ ds }},/\' "$DAY_FILE.csv" > "$DAY_FILE.clean"',
        env={"DAY_FILE": DAY_FILE},
        append_env=True,
    )
    create_tables = SQLExecuteQueryOperator(
        task_id="create_tables",
        conn_id="warehouse",
        sql="sql/create_tables.sql",
        max_active_tis_per_dag=1,  # PostgreSQL's IF NOT EXISTS can fail in a race.
    )
    load = PythonOperator(
        task_id="load", python_callable=load_orders, op_args=[f"{DAY_FILE}.clean"]
    )
    find_bad_orders = SQLExecuteQueryOperator(
        task_id="find_bad_orders", conn_id="warehouse", sql="sql/find_bad_orders.sql"
    )
    quality = BranchPythonOperator(task_id="quality", python_callable=choose_by_quality)
    publish = SQLExecuteQueryOperator(task_id="publish", conn_id="warehouse", sql="sql/publish.sql")
    reject = PythonOperator(task_id="reject", python_callable=reject_day)

    wait >> clean >> create_tables >> load >> find_bad_orders >> quality >> [publish, reject]
