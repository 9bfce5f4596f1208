"""The DAGs that the recorded requests are about."""

from datetime import UTC, datetime, timedelta

try:
    from airflow.sdk import DAG, Param, task
except ImportError:
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models.param import Param

with DAG(
    "orders",
    schedule=None,
    description="Counts orders",
    tags=["sales"],
    default_args={"owner": "ann", "retries": 2},
    params={"count": Param(2, type="integer")},
):

    @task
    def extract(ti=None):
        print("reading the orders")
        ti.xcom_push("source", "shop")
        return {"rows": [1, 2], "ok": True}

    @task
    def double(number):
        return number * 2

    extract() >> double.expand(number=[1, 2])

with DAG("flaky", schedule=None, tags=["sales", "fragile"]):

    @task
    def step(fails, ti=None):
        if fails and ti.try_number == 1:
            raise ValueError("not yet")

    first, check, last = (
        step.override(task_id=n)(n == "check") for n in ("first", "check", "last")
    )
    first >> check >> last

for name, schedule in {"nightly": "0 3 * * *", "weekly": timedelta(days=7)}.items():
    with DAG(
        name,
        schedule=schedule,
        start_date=datetime(2090, 1, 1, tzinfo=UTC),
        catchup=False,
        is_paused_upon_creation=True,
    ):
        step(False)
