"""An Airflow 2 file, as it would be written for Airflow. It runs with no Airflow installed."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator, PythonOperator
from airflow.utils.trigger_rule import TriggerRule


def pick_route(ti):
    return "archive" if int(ti.xcom_pull(task_ids="count_rows")) else "nothing_new"


def archive(data_interval_start, data_interval_end):
    print(f"Archiving from {data_interval_start} to {data_interval_end}.")


with DAG(
    "plain_airflow",
    start_date=datetime(2024, 1, 1),
    schedule_interval="@daily",
    catchup=False,
    default_args={"owner": "data", "retries": 1, "retry_delay": timedelta(minutes=5)},
    tags=["example"],
) as dag:
    count = BashOperator(task_id="count_rows", bash_command="echo 'Rows of {{ ds }}:'; echo 3")
    route = BranchPythonOperator(task_id="route", python_callable=pick_route)
    paths = [
        PythonOperator(task_id="archive", python_callable=archive),
        EmptyOperator(task_id="nothing_new"),
    ]
    done = EmptyOperator(task_id="done", trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS)

    count >> route >> paths >> done
