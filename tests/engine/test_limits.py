"""Limits on what runs at once."""

import asyncio

import airflow
import pytest

from asyncflow import DAG, Engine, task
from tests.support import now, virtually


@task
async def nap():
    await asyncio.sleep(1)


@pytest.mark.parametrize(
    ("dag_class", "seconds"), [(DAG, 1), (airflow.sdk.DAG, 2), (airflow.DAG, 4)]
)
def test_max_active_tasks_follows_the_dialect(dag_class, seconds):
    with dag_class("wide") as dag:
        for _ in range(32):
            nap()

    async def main():
        async with Engine() as engine:
            await asyncio.gather(engine.run(dag), engine.run(dag))
        return now()

    assert virtually(main()) == seconds


async def test_a_huge_run_does_not_starve_a_small_one():
    order = []
    step = task(lambda dag: order.append(dag.dag_id), task_id="step")
    with DAG("huge") as huge:
        [step() for _ in range(500)] >> step()
    with DAG("small") as small:
        step() >> step()
    async with Engine(threads=1) as engine:
        await asyncio.gather(engine.run(huge), engine.run(small))
    assert order[:12].count("small") == 2
