"""Building DAGs, and what a mistake in one is told."""

import re
import threading
from pathlib import Path

import pytest

import asyncflow
from asyncflow import (
    DAG,
    BashOperator,
    DagWarning,
    DefinitionError,
    EmptyOperator,
    PythonOperator,
    TaskGroup,
    chain,
    dag,
    task,
    task_group,
)


@task
def add(left, right=1):
    return left + right


def empty(name, **options):
    return EmptyOperator(task_id=name, **options)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda: [empty("a"), empty("a")],
            r"`a` is used twice. It was first at .*test_authoring.py",
        ),
        (lambda: [TaskGroup("a"), empty("a")], "`a` is used twice"),
        (lambda: empty("a b"), "not valid"),
        (lambda: empty("a", retrys=1), "no argument `retrys`. Did you mean `retries`"),
        (lambda: empty("a", trigger_rule="one_sucess"), "Did you mean `one_success`"),
        (lambda: empty("a", trigger_rule="whenever"), "The rules are all_success, "),
        (lambda: empty("a", retries=-1), "0 or more"),
        (lambda: empty("a", retry_delay="5m"), "timedelta"),
        (lambda: empty("a", on_failure_callback="page"), "function"),
        (lambda: EmptyOperator("a"), "keyword arguments"),
        (lambda: BashOperator(task_id="a", bash_comand="ls"), "Did you mean `bash_command`"),
        (lambda: BashOperator(task_id="a"), "needs `bash_command`"),
        (lambda: BashOperator(task_id="a", bash_command="ls", apend_env=1), "`append_env`"),
        (lambda: PythonOperator(task_id="a", python_callable=None), "must be a function"),
        (lambda: DAG("d", shedule=None), "Did you mean `schedule`"),
        (lambda: DAG("d", schedule="61 * * * *"), "no cron expression"),
        (lambda: DAG("d", schedule=5), "timedelta"),
        (lambda: TaskGroup("g", tool_tip="x"), "Did you mean `tooltip`"),
        (lambda: add(), "lacks the argument `left`"),
        (lambda: add(1, 2, 3), "does not fit"),
        (lambda: add(1, rigth=2), "Did you mean `right`"),
        (lambda: empty("a") >> add, "forget to call"),
        (lambda: add >> empty("a"), "forget to call"),
        (lambda: add(f"n={add(1)}"), "cannot be formatted"),
        (lambda: [*add(1)], "cannot be unpacked"),
        (lambda: task(lambda ds="x": ds, task_id="t")(), "`ds` is a context key"),
        (lambda: chain([empty("a")], [empty("b"), empty("c")]), "1 and 2 items"),
        (lambda: empty("a") >> empty("b", dag=DAG("other")), "belongs to the DAG `other`"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(DefinitionError, match=message), DAG("mistakes"):
        mistake()


def test_a_cycle_is_shown_with_the_line_that_closes_it():
    with DAG("round") as built:
        a, b, c, outside = map(empty, ["a", "b", "c", "outside"])
        a >> b >> c >> outside
        c >> b
    with pytest.raises(DefinitionError, match=r"test_authoring.py:\d+: .* cycle: b >> c >> b"):
        asyncflow.run(built)


def test_a_near_miss_in_default_args_is_a_warning_and_other_keys_are_not():
    with pytest.warns(DagWarning, match="`retry_relay` .* Did you mean `retry_delay`") as caught:
        DAG("d", default_args={"retry_relay": 1, "catchup": False, "env": {}, "conn_id": "db"})
    assert [warning.filename for warning in caught] == [__file__]


def test_a_task_joins_the_dag_of_the_task_that_it_is_linked_to():
    built = DAG("joining")
    empty("first", dag=built) >> empty("second")
    empty("third").dag = built
    assert built.task_ids == ["first", "second", "third"]


def test_a_group_function_can_be_reused_inside_another():
    @task_group
    def inner():
        """Adds."""
        add(1)

    @dag(tags=["t"])
    def nested():
        """The docs."""
        with TaskGroup("outer"):
            inner() >> inner() >> inner()

    built = nested()
    assert built.task_ids == ["outer.inner.add", "outer.inner__1.add", "outer.inner__2.add"]
    assert built.get_task("outer.inner__2.add").upstream_task_ids == {"outer.inner__1.add"}
    assert built.task_group["outer"]["inner"].tooltip == "Adds."
    assert (built.dag_id, built.doc_md, built.tags) == ("nested", "The docs.", ["t"])


def test_an_open_dag_is_private_to_its_thread():
    made = []
    with DAG("mine"):
        thread = threading.Thread(target=lambda: made.append(empty("elsewhere")))
        thread.start()
        thread.join()
    assert not made[0].has_dag()


def test_every_public_name_exists_and_is_known_to_type_checkers():
    stub = Path(asyncflow.__file__).with_suffix(".pyi").read_text()
    declared = set(re.findall(r" as (\w+)", stub))
    assert declared == set(asyncflow.__all__)
    for name in asyncflow.__all__:
        getattr(asyncflow, name)
