"""A label that crosses a group's border, an empty group, and a group inside a list."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.models.baseoperator import chain
from airflow.operators.empty import EmptyOperator
from airflow.utils.edgemodifier import Label
from airflow.utils.task_group import TaskGroup

with DAG("core_labels_and_groups", start_date=datetime(2024, 1, 1), schedule=None):
    start, side, end, far, p, q = (
        EmptyOperator(task_id=name) for name in ("start", "side", "end", "far", "p", "q")
    )
    with TaskGroup("kiln") as kiln:
        load, fire = EmptyOperator(task_id="load"), EmptyOperator(task_id="fire")
        load >> Label("inside") >> fire
    with TaskGroup("shop") as shop:
        price, sell = EmptyOperator(task_id="price"), EmptyOperator(task_id="sell")
        price >> sell
    with TaskGroup("hollow") as hollow:
        pass

    start >> Label("into") >> fire
    load >> Label("out of") >> side
    kiln >> Label("groups") >> shop
    shop >> hollow >> end
    start >> hollow >> far
    chain(end, [Label("left"), Label("right")], [p, q])

    @task
    def edges(dag=None):
        return {t.task_id: sorted(t.upstream_task_ids) for t in dag.tasks}

    edges()
