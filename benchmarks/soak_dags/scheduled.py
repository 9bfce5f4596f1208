"""The runs that the soak test's scheduler starts, written as for Airflow."""

from datetime import timedelta

from airflow.sdk import DAG, Asset, task
from soak_helper import Receipt

EDITION = 0


@task
def note(run_id=None) -> Receipt:
    print(run_id)
    return Receipt(EDITION)


with DAG("ticks", schedule=timedelta(seconds=2)):
    note()

with DAG("follows", schedule=[Asset("x")]):
    note()
