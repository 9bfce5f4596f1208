"""Retries dropped by a try, op_kwargs in the context, and the task id of a called operator."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.models import BaseOperator
from airflow.operators.bash import BashOperator
from airflow.operators.python import get_current_context


class Once(BaseOperator):
    def execute(self, context):
        self.retries = 0
        raise ValueError("written already")


class Outer(BaseOperator):
    def execute(self, context):
        inner = BashOperator(task_id="inner", bash_command="echo $AIRFLOW_CTX_TASK_ID")
        return inner.execute(context)


@task
def regional(region):
    return get_current_context().get("region")


with DAG("core_changed_in_try", start_date=datetime(2024, 1, 1), schedule=None):
    Once(task_id="once", retries=1, retry_delay=timedelta(0))
    Outer(task_id="outer")
    regional(region="eu")
