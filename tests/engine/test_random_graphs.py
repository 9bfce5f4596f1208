"""Random graphs, finishing in shuffled orders, end as a few lines of reference model say."""

import asyncio
import random

import pytest

from asyncflow import DAG, AirflowSkipException, Engine, PythonOperator, TriggerRule
from tests.support import virtually


def reference(rule, above):
    """The state that a rule gives once all upstreams have ended, or None if the task runs."""
    ok, skipped = "success" in above, "skipped" in above
    failed = "failed" in above or "upstream_failed" in above
    blocked = "upstream_failed" if failed else "skipped"
    runs, otherwise = {
        "all_success": (not failed and not skipped, blocked),
        "all_failed": (not ok and not skipped, "skipped"),
        "all_skipped": (not ok and not failed, "skipped"),
        "all_done_min_one_success": (ok and not skipped, "skipped" if skipped else blocked),
        "one_success": (ok, blocked),
        "one_failed": (failed, "skipped"),
        "one_done": (ok or "failed" in above, "skipped"),
        "none_failed": (not failed, blocked),
        "none_failed_min_one_success": (ok and not failed, blocked),
        "none_skipped": (not skipped, "skipped"),
    }.get(rule, (True, None))
    return None if runs or not above else otherwise


async def act(outcome, task, params):
    await asyncio.sleep(random.Random(f"{params['order']}/{task.task_id}").random())
    if outcome == "failed":
        raise ValueError
    if outcome == "skipped":
        raise AirflowSkipException


def draw(rng):
    expected = {}
    with DAG("random") as dag:
        for number in range(rng.randint(1, 25)):
            above = rng.sample(dag.tasks, min(number, rng.randint(0, 4)))
            rule = rng.choice(list(TriggerRule))
            outcome = rng.choices(["success", "failed", "skipped"], [4, 1, 1])[0]
            name = f"t{number}"
            above >> PythonOperator(
                task_id=name, python_callable=act, op_args=[outcome], trigger_rule=rule
            )
            expected[name] = reference(rule, [expected[task.task_id] for task in above]) or outcome
    return dag, expected


@pytest.mark.parametrize("seed", range(10))
def test_states_do_not_depend_on_the_order_of_finishing(seed):
    async def main():
        rng = random.Random(seed)
        async with Engine() as engine:
            for _ in range(30):
                dag, expected = draw(rng)
                failed = any(expected[leaf.task_id].endswith("failed") for leaf in dag.leaves)
                for order in range(5):
                    run = await engine.run(dag, conf={"order": order})
                    assert run.states == expected
                    assert run.state == ("failed" if failed else "success")
                    ended = set()
                    async for event in run.events():
                        if event.task_id is None:
                            continue
                        task = dag.get_task(event.task_id)
                        assert event.reason or event.state == "skipped"
                        if event.state != "running":
                            assert event.task_id not in ended
                            ended.add(event.task_id)
                        elif not task.trigger_rule.startswith(("one_", "always")):
                            assert task.upstream_task_ids <= ended

    virtually(main())
