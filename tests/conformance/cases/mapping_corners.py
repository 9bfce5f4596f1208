"""Mapped tasks below a failure, outputs inside literal lists, and empty results."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator

with DAG("mapping_corners", start_date=datetime(2024, 1, 1), schedule=None):

    @task
    def echo(value):
        return value

    @task
    def kind(value):
        return None if value is None else list(value)

    def named(name):
        return echo.override(task_id=name)

    broken = BashOperator(task_id="broken", bash_command="exit 1")
    numbers = named("numbers")([1, 2])
    broken >> named("literal_below_failure").expand(value=[1, 2])
    broken >> named("all_done").override(trigger_rule="all_done").expand(value=numbers)
    named("outputs_in_list").expand(value=[numbers, "{{ ds }}"])
    named("templates_from_xcom").expand(value=task(lambda: ["{{ ds }}"], task_id="texts")())
    kind.override(task_id="of_nothing", trigger_rule="none_failed")(
        named("nothing").expand(value=[])
    )
    kind.override(task_id="of_nones")(named("nones").expand(value=[None, None]))

    gate = task.short_circuit(lambda value: value, task_id="gate").expand(value=[True, False])
    gate >> EmptyOperator(task_id="below_mapped_gate")

    @task_group
    def pair(left, right):
        return named("both")([left, right])

    kind.override(task_id="pairs")(
        pair.expand_kwargs([{"left": 1, "right": 2}, {"left": 3, "right": 4}])
    )
