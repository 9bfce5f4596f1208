"""Functions, branches and users' own operators."""

import asyncio
import functools
import sqlite3

import airflow
import pytest

from asyncflow import (
    DAG,
    BaseBranchOperator,
    BaseOperator,
    BranchPythonOperator,
    EmptyOperator,
    PythonOperator,
    SkipMixin,
    task,
)
from tests.support import run_once, run_task


async def answer(word="right"):
    await asyncio.sleep(0)
    return word


class AsyncCallable:
    async def __call__(self):
        return await answer()


@pytest.mark.parametrize(
    "function", [answer, functools.partial(answer, "right"), AsyncCallable(), lambda: answer()]
)
async def test_whatever_gives_a_coroutine_is_awaited(function):
    instance = await run_task(lambda: PythonOperator(task_id="t", python_callable=function))
    assert instance.xcoms == {"return_value": "right"}


class AsyncChoice(BaseBranchOperator):
    async def choose_branch(self, context):
        return await answer()


@pytest.mark.parametrize(
    "branch",
    [
        lambda: AsyncChoice(task_id="choose"),
        lambda: BranchPythonOperator(task_id="choose", python_callable=answer),
        task.branch(answer, task_id="choose"),
    ],
)
async def test_a_branch_may_be_async_and_its_log_tells_what_it_followed(branch):
    with DAG("branch") as dag:
        branch() >> [EmptyOperator(task_id="left"), EmptyOperator(task_id="right")]
    run = await run_once(dag)
    assert run.states == {"choose": "success", "left": "skipped", "right": "success"}
    assert run.get_task_instance("choose").log == "Following `right`.\nSkipping `left`."


async def test_a_misspelt_branch_target_is_suggested():
    with DAG("typo") as dag:
        task.branch(lambda: "rigth", task_id="choose")() >> EmptyOperator(task_id="right")
    assert "Did you mean `right`?" in (await run_once(dag)).get_task_instance("choose").reason


async def test_an_operator_can_skip_others_in_either_airflows_spelling():
    class Gate(BaseOperator, SkipMixin):
        def execute(self, context):
            self.skip(context["dag_run"], context["logical_date"], self.downstream_list)

    class NewGate(BaseOperator, SkipMixin):
        def execute(self, context):
            self.skip(ti=context["ti"], tasks=self.downstream_list)

    with DAG("gates") as dag:
        Gate(task_id="old") >> EmptyOperator(task_id="a", trigger_rule="all_done")
        NewGate(task_id="new") >> EmptyOperator(task_id="b", trigger_rule="all_done")
    assert (await run_once(dag)).states == {
        "old": "success",
        "a": "skipped",
        "new": "success",
        "b": "skipped",
    }


async def test_the_hooks_of_a_blocking_operator_share_its_thread():
    class Query(BaseOperator):
        def pre_execute(self, context):
            self.db = sqlite3.connect(":memory:")

        def execute(self, context):
            self.log.debug("hidden")
            self.log.info("asking for %d", 7)
            return self.db.execute("select 7").fetchone()[0]

        def post_execute(self, context, result=None):
            self.db.close()

    assert (await run_task(lambda: Query(task_id="query"))).log == "asking for 7\nReturned 7"


async def test_an_operator_may_reuse_an_options_name_for_its_own_field():
    class Report(BaseOperator):
        template_fields = "start_date"

        def __init__(self, since, **kwargs):
            super().__init__(**kwargs)
            self.start_date = since

        def execute(self, context):
            return self.start_date

    instance = await run_task(lambda: Report(task_id="report", since="{{ ds }}"))
    assert instance.xcoms["return_value"] == "2024-03-04"


async def test_a_result_can_be_kept_out_of_the_log():
    instance = await run_task(task(lambda: "private", task_id="t", show_return_value_in_logs=False))
    assert (instance.log, instance.xcoms) == ("", {"return_value": "private"})


def test_an_operator_and_a_function_can_be_called_without_an_engine():
    assert (
        PythonOperator(task_id="t", python_callable=lambda ds: ds).execute({"ds": "day"}) == "day"
    )
    assert task(lambda number: number + 1).function(1) == 2


@pytest.mark.parametrize(
    ("dag_class", "own"), [(DAG, "prod"), (airflow.DAG, "prod"), (airflow.sdk.DAG, "dev")]
)
async def test_an_operators_own_params(dag_class, own):
    class Reads(BaseOperator):
        template_ext = ".sql"
        template_fields = ("table",)

        def execute(self, context):
            return [self.params["env"], self.table, self.retry_delay]

    def build():
        made = Reads(task_id="reads", params={"table": "a"})
        made.params["table"] = "b"
        made.table, made.retry_delay = "{{ params.table }}s", 0.5

    instance = await run_task(
        build, dag_class=dag_class, dag_options={"params": {"env": "dev"}}, conf={"env": "prod"}
    )
    assert instance.xcoms["return_value"] == [own, "bs", 0.5]
