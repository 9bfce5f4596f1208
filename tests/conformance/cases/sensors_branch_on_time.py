"""The weekday and date-time branches, and the weekday sensor, on the logical date."""

from datetime import datetime, time

from airflow import DAG
from airflow.operators.datetime import BranchDateTimeOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.weekday import BranchDayOfWeekOperator
from airflow.sensors.weekday import DayOfWeekSensor

TESTS = {
    "monday": (BranchDayOfWeekOperator, {"week_day": "monday"}),
    "weekend": (BranchDayOfWeekOperator, {"week_day": {"Saturday", "Sunday"}}),
    "morning": (BranchDateTimeOperator, {"target_lower": time(5), "target_upper": time(6)}),
    "to_next_day": (BranchDateTimeOperator, {"target_lower": time(4), "target_upper": time(1)}),
    "before": (
        BranchDateTimeOperator,
        {"target_lower": None, "target_upper": datetime(2024, 3, 1)},
    ),
}

with DAG(
    "sensors_branch_on_time",
    start_date=datetime(2024, 1, 1),
    schedule=None,
    default_args={"use_task_logical_date": True},
):
    for name, (operator, options) in TESTS.items():
        operator(
            task_id=name,
            follow_task_ids_if_true=f"{name}_yes",
            follow_task_ids_if_false=[f"{name}_no"],
            **options,
        ) >> [EmptyOperator(task_id=f"{name}_{answer}") for answer in ("yes", "no")]
    DayOfWeekSensor(task_id="is_monday", week_day="Monday")
    DayOfWeekSensor(task_id="is_friday", week_day="Friday", timeout=0.2, poke_interval=0.1)
