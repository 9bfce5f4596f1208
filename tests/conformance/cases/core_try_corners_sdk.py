"""The order of hooks and callbacks, what they see, and skipping from a user's operator."""

from datetime import datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import BranchPythonOperator, PythonOperator
from airflow.sdk import DAG, BaseOperator, task
from airflow.sdk.exceptions import AirflowSkipException


def note(context, word):
    ti = context["ti"]
    ti.xcom_push("order", [*(ti.xcom_pull(task_ids=ti.task_id, key="order") or []), word])


class Loud(BashOperator):
    def execute(self, context):
        self.bash_command += " again"
        return super().execute(context).upper()


class Doubling(PythonOperator):
    def execute_callable(self):
        return super().execute_callable() * 2


class Counting(BaseOperator):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seen = []

    def execute(self, context):
        self.seen.append(context["ti"].try_number)
        if context["ti"].try_number == 1:
            raise ValueError("once more")
        return self.seen


def skip():
    raise AirflowSkipException


with DAG("core_try_corners_sdk", start_date=datetime(2024, 1, 1)):
    PythonOperator(
        task_id="ordered",
        python_callable=lambda **context: note(context, "execute"),
        pre_execute=lambda context: note(context, "pre"),
        on_execute_callback=lambda context: note(context, "callback"),
        post_execute=lambda context, result: note(context, "post"),
    )
    Loud(task_id="loud", bash_command="echo once")
    Doubling(task_id="doubling", python_callable=lambda ds: ds[:4])
    Counting(task_id="counting", retries=1, retry_delay=timedelta(seconds=0.2))
    BashOperator(task_id="never_skips", bash_command="exit 99", skip_on_exit_code=None)
    BashOperator(task_id="zero_skips", bash_command="true", skip_on_exit_code=0)
    BashOperator(
        task_id="try_in_env", bash_command="echo $AIRFLOW_CTX_TRY_NUMBER $AIRFLOW_CTX_DAG_OWNER"
    )
    BashOperator(task_id="carriage", bash_command=r"printf 'a\rb\r\n'")

    @task.branch
    def childless():
        return "loud"

    childless()
    BranchPythonOperator(task_id="all", python_callable=lambda: ("kept",)) >> EmptyOperator(
        task_id="kept"
    )
    BranchPythonOperator(task_id="shy", python_callable=skip) >> EmptyOperator(
        task_id="below_shy", trigger_rule="all_done"
    )
    BranchPythonOperator(task_id="quiet", python_callable=lambda: "taken", do_xcom_push=False) >> [
        EmptyOperator(task_id="taken"),
        EmptyOperator(task_id="left"),
    ]
