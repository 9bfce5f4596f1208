"""What a tuple, datetime or int key turns into in Airflow 3; one puller's mutation is not seen by the next."""

from datetime import UTC, datetime

from airflow.sdk import DAG, task

with DAG("core_xcom_types_sdk"):

    @task
    def produce():
        return {
            "pair": (1, 2),
            "moment": datetime(2024, 2, 29, 12, 30, tzinfo=UTC),
            "int_keys": {1: "one"},
            "basket": ["plum"],
        }

    @task
    def vandal(value):
        value["basket"].append("stone")
        return value["basket"]

    @task
    def inspect(value):
        return {
            "pair": type(value["pair"]).__name__,
            "moment": [isinstance(value["moment"], datetime), value["moment"].isoformat()],
            "int_keys": [type(key).__name__ for key in value["int_keys"]],
            "basket": value["basket"],
        }

    @task
    def unserialisable():
        return object()

    value = produce()
    vandal(value) >> inspect(value)
    unserialisable()
