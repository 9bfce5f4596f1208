"""Random DAGs with everything in them: every run ends, no limit is passed, and no slot leaks."""

import asyncio
import random
from collections import Counter
from contextlib import contextmanager

import pytest

from asyncflow import DAG, AirflowSkipException, Engine, TriggerRule, task, task_group
from tests.support import now, virtually

POOLS = {"small": 2, "large": 4}
ENDED = {"success", "failed", "skipped", "upstream_failed"}


class Gauges:
    """Counts, from inside the tasks, what is running under each limit."""

    def __init__(self):
        self.running = Counter()
        self.violations = []
        self.tries = Counter()

    @contextmanager
    def inside(self, ti, task):
        dag = task.dag
        limits = {
            ("pool", task.pool): (task.pool_slots, POOLS.get(task.pool)),
            ("run", ti.run_id): (1, dag.max_active_tasks),
            ("task", dag.dag_id, ti.task_id): (1, task.max_active_tis_per_dag),
            ("task of run", ti.run_id, ti.task_id): (1, task.max_active_tis_per_dagrun),
        }
        for key, (room, size) in limits.items():
            self.running[key] += room
            if size and self.running[key] > size:
                self.violations.append(key)
        try:
            yield
        finally:
            for key, (room, _) in limits.items():
                self.running[key] -= room


def draw(rng, gauges, name):
    async def act(item=None, ti=None, task=None, task_reschedule_count=None):
        key = ti.run_id, ti.task_id, ti.map_index, ti.try_number, task_reschedule_count
        gauges.tries[key] += 1
        dice = random.Random(str(key))
        with gauges.inside(ti, task):
            await asyncio.sleep(dice.choice([0, 0.3, 1, 2.5]))
        outcome = dice.choices(["ok", "fail", "skip"], [8, 2, 1])[0]
        if outcome != "ok":
            raise ValueError if outcome == "fail" else AirflowSkipException
        if task.operator_name == "@task.branch":
            return [each for each in sorted(task.downstream_task_ids) if dice.random() < 0.6]
        if task.operator_name == "@task.sensor":
            return dice.random() < 0.5
        return list(range(dice.randint(0, 4)))

    def factory(decorator=task):
        pool = rng.choice([None, None, *POOLS])
        return decorator(
            act,
            trigger_rule=rng.choice(list(TriggerRule))
            if rng.random() < 0.4 and not dag.fail_fast
            else "all_success",
            retries=rng.choice([0, 0, 2]),
            execution_timeout=rng.choice([None, None, 2]),
            pool=pool,
            pool_slots=rng.randint(1, 2) if pool else 1,
            priority_weight=rng.randint(1, 3),
            max_active_tis_per_dag=rng.choice([None, None, 2]),
            max_active_tis_per_dagrun=rng.choice([None, None, 1]),
            **(
                {"poke_interval": 1, "mode": rng.choice(["poke", "reschedule"])}
                if decorator is task.sensor
                else {}
            ),
        )

    def items():
        return rng.choice(lists) if lists and rng.random() < 0.7 else list(range(rng.randint(0, 3)))

    def bracketed(item=None):
        opener = factory()(item)
        work = factory().override(trigger_rule="all_success")(item)
        opener >> work >> factory()(item) >> factory()(item).as_teardown(setups=opener)
        return opener, work

    @task_group
    def lane(item):
        if rng.random() < 0.3:
            return bracketed(item)[1]
        head = factory(rng.choice([task, task.branch]))(item)
        return head >> [factory()(item), factory()(item)] >> factory()(item)

    lists, made = [], []
    options = {
        "max_active_tasks": rng.choice([None, 1, 3]),
        "max_active_runs": rng.choice([None, 1]),
        "dagrun_timeout": rng.choice([None, None, None, 6]),
        "fail_fast": rng.random() < 0.15,
    }
    with DAG(name, **options) as dag:
        for _ in range(rng.randint(1, 8)):
            kind = rng.choice(
                ["plain", "plain", "branch", "sensor", "mapped", "mapped", "group", "bracket"]
            )
            above = rng.sample(made, min(len(made), rng.randint(0, 2)))
            if kind == "bracket":
                first, last = bracketed()
            elif kind == "group":
                first = last = lane.expand(item=items())
            elif kind == "mapped":
                first = last = factory().expand(item=items())
            else:
                first = last = factory(getattr(task, kind, task))()
            above >> first
            made.append(last)
            if kind in ("plain", "mapped"):
                lists.append(last)
    return dag


@pytest.mark.parametrize("seed", [*range(20), 70])
def test_every_run_ends_within_its_limits(seed, caplog):
    rng, gauges = random.Random(seed), Gauges()

    @task
    async def fills():
        await asyncio.sleep(1)

    async def run_and_perhaps_cancel(engine, dag, run_id):
        run = await engine.start(dag, run_id=run_id)
        if rng.random() < 0.3:
            await asyncio.sleep(rng.choice([0, 0.3, 1, 2, 4]))
            await run.cancel()
        return await run.wait()

    async def main():
        async with Engine(pools=POOLS) as engine, asyncio.timeout(1e6):
            dags = [draw(rng, gauges, f"dag{number}") for number in range(12)]
            runs = await asyncio.gather(
                *(
                    run_and_perhaps_cancel(engine, dag, f"{seed}-{dag.dag_id}-{n}")
                    for dag in dags
                    for n in range(3)
                )
            )
            for run in runs:
                assert {each.state for each in run.get_task_instances()} <= ENDED
                assert set(run.states.values()) <= ENDED
                assert not any("engine failed" in each.reason for each in run.get_task_instances())

            # Had a slot leaked, a task that needs a whole pool would never start.
            with DAG("probe") as probe:
                for pool, size in POOLS.items():
                    fills.override(pool=pool, pool_slots=size)()
            started = now()
            assert (await engine.run(probe)).state == "success"
            assert now() - started == pytest.approx(1)
            await asyncio.gather(*(engine.run(dag, run_id=f"again-{dag.dag_id}") for dag in dags))
        assert asyncio.all_tasks() == {asyncio.current_task()}

    virtually(main())
    assert gauges.violations == []
    assert set(gauges.tries.values()) == {1}
    assert caplog.text == ""
