# conf: {"size": 9}
"""Context parameters without defaults, default_args as arguments, outputs in f-strings."""

from datetime import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, task

with DAG(
    "core_taskflow_corners_sdk",
    start_date=datetime(2024, 1, 1),
    default_args={"flavour": "mint"},
    params={"size": 1},
) as dag:

    @task
    def bare(word, ds, ti):
        return [word, ds, ti.task_id]

    @task
    def from_defaults(flavour="plain"):
        return flavour

    @task
    def named_like_context(params):
        return params

    @task
    def by_keyword(ds):
        return ds

    @task
    def star(*args, **kwargs):
        return [args, kwargs["extra"], kwargs["params"]["size"], kwargs["templates_dict"]]

    @task(multiple_outputs=True)
    def nothing():
        return None

    @task
    def echo(value):
        return value

    word = echo("plum")
    bare("hi")
    from_defaults()
    named_like_context(5)
    by_keyword(ds="mine")
    star(1, 2, extra=3)
    echo(nothing()["absent"])
    echo(dag.param("size", 2))
    echo(("{{ ds }}", "two\n\n", "{# gone #}x"))
    word >> BashOperator(task_id="f_string", bash_command=f"echo {word} jam")
    late = PythonOperator(task_id="late", python_callable=lambda x: x, op_args=["early"])
    late.op_args = [word]
    echo.override(task_id="echo__7")(1)
    echo(2)
