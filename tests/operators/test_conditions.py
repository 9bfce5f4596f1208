"""`@task.run_if` and `@task.skip_if`."""

import pytest

from asyncflow import DefinitionError, task
from tests.support import run_task


async def is_late(context):
    return context["params"].get("late"), "it is late"


@pytest.mark.parametrize(
    ("conf", "state", "reason"),
    [
        ({"go": True}, "success", ""),
        ({}, "skipped", "no go"),
        ({"go": True, "late": True}, "skipped", "it is late"),
    ],
)
async def test_conditions_stack(conf, state, reason):
    @task.run_if(lambda context: context["params"].get("go"), "no go")
    @task.skip_if(is_late)
    @task
    async def work():
        pass

    record = await run_task(work, conf=conf)
    assert record.state == state and reason in record.reason


def test_a_condition_goes_above_task():
    with pytest.raises(DefinitionError, match="above @task"):
        task.run_if(bool)(lambda: None)


async def test_smooth_operator():
    from airflow.providers.standard.operators.smooth import SmoothOperator

    assert "youtube" in (await run_task(lambda: SmoothOperator(task_id="t"))).log
