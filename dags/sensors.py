"""Two DAGs joined by sensors. `asyncflow run dags/sensors.py sensors` runs both.

The consumer starts the producer and waits for one of its tasks. That task's event wakes it.
"""

from datetime import timedelta

from asyncflow import (
    DAG,
    EmptyOperator,
    ExternalTaskSensor,
    PokeReturnValue,
    TriggerDagRunOperator,
    WaitSensor,
    task,
)


@task.sensor(poke_interval=0.2, timeout=60)
async def batch_is_complete(task_reschedule_count):
    return PokeReturnValue(task_reschedule_count >= 3, xcom_value={"rows": 120})


@task
def announce(logical_date) -> None:
    print(f"The batch of {logical_date:%Y-%m-%d} is published.")


with DAG("sensors_producer") as producer:
    cool_down = WaitSensor(task_id="cool_down", time_to_wait=timedelta(seconds=0.5))
    batch_is_complete() >> EmptyOperator(task_id="publish") >> cool_down

with DAG("sensors") as consumer:
    TriggerDagRunOperator(
        task_id="start_producer",
        trigger_dag_id="sensors_producer",
        logical_date="{{ logical_date }}",
    )
    (
        ExternalTaskSensor(
            task_id="published",
            external_dag_id="sensors_producer",
            external_task_id="publish",
            failed_states=["failed", "upstream_failed"],
            timeout=60,
        )
        >> announce()
    )
