"""Limits on what runs at once."""

import asyncio

import airflow
import pytest

from asyncflow import DAG, DefinitionError, Engine, task
from tests.support import now, run_once, virtually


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


@task
async def stamp(number=0):
    await asyncio.sleep(1)
    return now()


def test_a_pool_is_shared_by_runs_and_counts_slots():
    with DAG("pooled") as dag:
        stamp.override(pool="db", pool_slots=2).expand(number=range(3))

    async def main():
        async with Engine(pools={"db": 5}) as engine:
            runs = await asyncio.gather(engine.run(dag), engine.run(dag))
        return sorted(time for run in runs for time in run.result("stamp"))

    assert virtually(main()) == [1, 1, 2, 2, 3, 3]


def test_waiting_for_one_limit_holds_no_other():
    with DAG("mixed", max_active_tasks=2, pools={"one": 1}) as dag:
        stamp.override(task_id="pooled", pool="one", priority_weight=9).expand(number=range(4))
        stamp.override(task_id="free").expand(number=range(4))
    run = virtually(run_once(dag))
    assert run.result("pooled") == run.result("free") == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("rule", "order"),
    [
        ("downstream", "head tail heavy light"),
        ("absolute", "heavy light head tail"),
        ("upstream", "heavy light head tail"),
    ],
)
def test_priority_follows_the_weight_rule(rule, order):
    with DAG("weights", pools={"one": 1}, default_args={"pool": "one", "weight_rule": rule}) as dag:
        weights = {"light": 2, "heavy": 5, "head": 1, "tail": 8}
        made = {
            name: stamp.override(task_id=name, priority_weight=w)() for name, w in weights.items()
        }
        made["head"] >> made["tail"]
    run = virtually(run_once(dag))
    assert sorted(weights, key=run.result) == order.split()


def test_a_higher_priority_goes_first_across_runs():
    def build(name, weight):
        with DAG(name) as dag:
            stamp.override(pool="one", priority_weight=weight).expand(number=range(3))
        return dag

    async def main():
        async with Engine(pools={"one": 1}) as engine:
            return await asyncio.gather(engine.run(build("low", 1)), engine.run(build("high", 9)))

    assert virtually(main())[1].result("stamp") == [2, 3, 4]


@pytest.mark.parametrize(
    ("option", "seconds"), [("max_active_tis_per_dag", 4), ("max_active_tis_per_dagrun", 2)]
)
def test_limits_on_one_tasks_instances(option, seconds):
    with DAG("instances") as dag:
        stamp.override(**{option: 2}).expand(number=range(4))

    async def main():
        async with Engine() as engine:
            await asyncio.gather(engine.run(dag), engine.run(dag))
        return now()

    assert virtually(main()) == seconds


def test_max_active_runs_queues_runs_in_order():
    with DAG("single", max_active_runs=1, dagrun_timeout=1.5) as dag:
        stamp()

    async def main():
        async with Engine() as engine:
            runs = [await engine.start(dag) for _ in range(4)]
            assert [run.state for run in runs] == ["running", "queued", "queued", "queued"]
            assert (await runs.pop(1).cancel()).states == {"stamp": "skipped"}
            return [(await run.wait()).result("stamp") for run in runs]

    assert virtually(main()) == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "database"}, "`database`, which has no size. Did you mean `databases`"),
        (
            {"pool": "databases", "pool_slots": 3},
            "needs 3 of the pool `databases`'s slots, and that has 2",
        ),
        ({"pool": "closed"}, "that has 0"),
    ],
)
async def test_a_task_that_could_never_get_its_slots_is_an_error(options, message):
    with DAG("never") as dag:
        stamp.override(**options)()
    with pytest.raises(DefinitionError, match=message):
        await run_once(dag, pools={"databases": 2, "closed": 0})


def test_a_run_whose_task_is_too_wide_does_not_keep_free_slots_idle():
    def build(name, *needs):
        with DAG(name) as dag:
            for seconds, room in needs:
                task(asyncio.sleep, pool="four", pool_slots=room)(seconds)
        return dag

    async def main():
        async with Engine(pools={"four": 4}) as engine:
            await engine.start(build("holder", (100, 1), (1, 3)))
            await engine.start(build("wide", (1, 4)))
            await engine.run(build("narrow", (1, 1)))
            narrow_ended = now()
            await engine.join()
            return narrow_ended, now()

    assert virtually(main()) == (2, 101)


def test_a_pool_follows_the_new_code_of_the_dag_that_sized_it():
    def build(size):
        with DAG("sized", pools={"shared": size}) as dag:
            for _ in range(4):
                nap.override(pool="shared")()
        return dag

    async def main():
        async with Engine() as engine:
            await engine.run(build(4))
            await engine.run(build(1))
            return now()

    assert virtually(main()) == 1 + 4


def test_another_dag_does_not_shrink_an_unlimited_pool():
    def build(size):
        with DAG(f"sized_{size}", pools={"shared": size}) as dag:
            for _ in range(4):
                nap.override(pool="shared")()
        return dag

    async def main():
        async with Engine() as engine:
            await engine.run(build(-1))
            await engine.run(build(1))
            return now()

    assert virtually(main()) == 2
