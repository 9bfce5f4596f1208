"""TriggerDagRunOperator's XComs, waiting for a run that fails, and a run id that is taken."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator

with DAG("sensors_trigger_dag_child", start_date=datetime(2024, 1, 1), schedule=None):
    BashOperator(task_id="exit", bash_command="exit {{ dag_run.conf['code'] }}")


def trigger(name, day, code=0, **options):
    return TriggerDagRunOperator(
        task_id=name,
        trigger_dag_id="sensors_trigger_dag_child",
        logical_date=f"2024-02-0{day}T00:00:00+00:00",
        conf={"code": code},
        poke_interval=1,
        **options,
    )


with DAG("sensors_trigger_dag", start_date=datetime(2024, 1, 1), schedule=None):
    first = trigger("waits", 1, wait_for_completion=True)
    first >> [trigger("taken", 1), trigger("skips", 1, skip_when_already_exists=True)]
    trigger("sees_failure", 2, code=1, wait_for_completion=True, trigger_run_id="named")
    trigger("does_not_wait", 3, code=1)
    TriggerDagRunOperator(task_id="unknown", trigger_dag_id="sensors_trigger_dag_nowhere")
