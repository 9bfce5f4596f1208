"""The edges that nested `with` blocks of setups and teardowns draw, and a group's leaves."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import setup, task, teardown
from airflow.operators.empty import EmptyOperator
from airflow.utils.task_group import TaskGroup


def step(name):
    return EmptyOperator(task_id=name)


with DAG("mapping_brackets", start_date=datetime(2024, 1, 1), schedule=None):

    @setup
    def rent():
        return "van"

    @teardown
    def give_back():
        return "returned"

    with rent() >> give_back():
        step("load") >> step("drive")
        step("insure")
        with step("unlock").as_setup() >> step("lock").as_teardown():
            step("unload")

    with TaskGroup("camp") as camp:
        pitch = step("pitch")
        pitch >> [step("cook"), step("sleep")] >> step("strike").as_teardown(setups=pitch)
    camp >> step("hike")

    @task
    def edges(dag=None):
        return {t.task_id: sorted(t.upstream_task_ids) for t in dag.tasks}

    edges()
