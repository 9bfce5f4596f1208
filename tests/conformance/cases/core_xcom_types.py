"""XComs are serialised copies: what a tuple, datetime or int key turns into in Airflow 2."""

from datetime import UTC, date, datetime

from airflow import DAG
from airflow.decorators import task

with DAG("core_xcom_types", start_date=datetime(2024, 1, 1), schedule=None):

    @task
    def produce(ti=None):
        ti.xcom_push("pair", (1, 2))
        ti.xcom_push("nested_pair", {"at": (3, 4)})
        ti.xcom_push("moment", datetime(2024, 2, 29, 12, 30, tzinfo=UTC))
        ti.xcom_push("day", date(2024, 2, 29))
        ti.xcom_push("int_keys", {1: "one"})
        ti.xcom_push("nothing", None)

    @task
    def inspect(ti=None):
        def pull(key):
            return ti.xcom_pull(task_ids="produce", key=key, default="absent")

        return {
            "pair": type(pull("pair")).__name__,
            "nested_pair": type(pull("nested_pair")["at"]).__name__,
            "moment": [isinstance(pull("moment"), datetime), pull("moment").isoformat()],
            "day": [isinstance(pull("day"), date), pull("day").isoformat()],
            "int_keys": [type(key).__name__ for key in pull("int_keys")],
            "nothing": pull("nothing"),
        }

    @task
    def unserialisable():
        return object()

    produce() >> inspect()
    unserialisable()
