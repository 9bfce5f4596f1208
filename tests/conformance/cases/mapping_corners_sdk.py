"""Mapped tasks below a failure or a branch, outputs inside literal lists, and empty results."""

from datetime import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task, task_group

with DAG("mapping_corners_sdk", start_date=datetime(2024, 1, 1)):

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

    branch = task.branch(lambda: "taken", task_id="branch")()
    branch >> [EmptyOperator(task_id="taken"), named("literal_left").expand(value=[1, 2])]

    gate = task.short_circuit(lambda value: value, task_id="gate").expand(value=[True, False])
    gate >> EmptyOperator(task_id="below_mapped_gate")

    @task_group
    def pair(left, right):
        return named("both")([left, right])

    kind.override(task_id="pairs")(
        pair.expand_kwargs([{"left": 1, "right": 2}, {"left": 3, "right": 4}])
    )
