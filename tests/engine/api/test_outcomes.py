"""Partial failure."""

import asyncio

import pytest

from asyncflow import (
    DAG,
    AirflowSkipException,
    DefinitionError,
    EmptyOperator,
    Engine,
    Outcome,
    task,
    task_group,
    wait_for_signal,
)
from tests.support import run_once, until


@task
async def invert(n):
    if n < 0:
        raise AirflowSkipException
    return 1 / n


@task
async def keep(value):
    return value


ERROR = "ZeroDivisionError: division by zero"


async def test_a_reducer_gets_every_outcome_in_its_place_also_after_a_restart(store):
    with DAG("reduced") as dag:
        inverted = invert.expand(n=keep.override(task_id="list")([2, 0, -1, 4]))
        inverted.outcomes() >> EmptyOperator(task_id="plain")
        wait_for_signal("go") >> keep(inverted.outcomes())
        keep.override(task_id="each").expand(value=inverted.outcomes().map(lambda o: o.state))
    async with Engine(store=store) as engine:
        run = await engine.start(dag, run_id="r")
        assert await run.wait("each") == ["success", "failed", "skipped", "success"]
    async with Engine(store=store) as engine:
        await engine.signal(dag, "r", "go")
        run = await engine.run(dag, run_id="r")
    assert run.result("keep") == [
        Outcome(0, 2, "success", 0.5, None),
        Outcome(1, 0, "failed", None, ERROR),
        Outcome(2, -1, "skipped", None, None),
        Outcome(3, 4, "success", 0.25, None),
    ]
    assert (run.states["invert"], run.states["plain"]) == ("failed", "upstream_failed")


@pytest.mark.parametrize("allowed", [2, 0.5])
async def test_failures_within_the_allowance_let_the_rest_go_on(allowed, any_store):
    with DAG("lenient", fail_fast=True) as dag:
        keep(invert.override(max_failures=allowed).expand(n=[0, 1, 0, 2]))
    run = await run_once(dag, store=any_store)
    assert (run.state, run.result("keep")) == ("success", [1, 0.5])
    assert run.result("invert") == [None, 1, None, 0.5]
    if any_store:
        async with Engine(store=any_store) as engine:
            assert (await engine.get_run(dag, run.run_id)).states == run.states


@pytest.mark.parametrize("allowed", [2, 0.25])
async def test_past_the_allowance_the_fan_stops_and_fails(allowed, any_store):
    calls, is_broken = [], True

    @task(max_failures=allowed, max_active_tis_per_dagrun=2)
    async def work(n):
        calls.append(n)
        if is_broken:
            await asyncio.Future() if n == 0 else 1 / 0

    with DAG("strict") as dag:
        worked = work.expand(n=list(range(10)))
        keep(worked.outcomes())
        worked >> EmptyOperator(task_id="alarm", trigger_rule="one_failed")
    async with Engine(store=any_store) as engine:
        run = await engine.run(dag)
        assert run.states == {"work": "failed", "keep": "upstream_failed", "alarm": "success"}
        assert calls == [0, 1, 2, 3]
        assert [i.state for i in run.get_task_instances("work")] == ["failed"] * 4 + ["skipped"] * 6
        assert "past its max_failures" in run.get_task_instance("work", 9).reason
        is_broken = False
        await run.retry()
        assert [each.state for each in await run.wait("keep")] == ["success"] * 10


@pytest.mark.parametrize(("numbers", "state"), [([1, 0, 2], "success"), ([0, 0, 2], "failed")])
async def test_in_a_mapped_group_a_tolerated_failure_ends_only_its_index(numbers, state):
    @task_group
    def each(n):
        return keep(invert.override(max_failures=1)(n))

    with DAG("group") as dag:
        keep.override(task_id="report")(each.expand(n=numbers).outcomes())
    run = await run_once(dag)
    assert run.state == state
    if state == "success":
        assert [(o.input, o.value) for o in run.result("report")] == [(1, 1), (0, None), (2, 0.5)]


async def test_a_failure_above_the_whole_fan_is_never_tolerated():
    with DAG("above") as dag:
        fan = invert.override(task_id="fan", max_failures=1.0).expand(n=[1, 2])
        invert(0) >> fan
        keep(fan.outcomes())
    run = await run_once(dag)
    assert (run.state, run.states["keep"]) == ("failed", "upstream_failed")


async def test_failures_before_a_restart_still_count(store):
    gate = asyncio.Event()

    @task(max_failures=1, on_interrupt="rerun")
    async def work(n):
        await gate.wait() if n else None
        raise ValueError

    with DAG("counted") as dag:
        work.expand(n=[0, 1])
    async with Engine(store=store, grace_period=0) as engine:
        await until(await engine.start(dag, run_id="r"), "work", "failed")
    gate.set()
    async with Engine(store=store) as engine:
        assert (await engine.run(dag, run_id="r")).state == "failed"


def test_what_cannot_work_is_refused():
    with DAG("wrong"):
        with pytest.raises(DefinitionError, match="Only a mapped task"):
            keep(1).outcomes()
        with pytest.raises(DefinitionError, match="a share such as 0.05"):
            keep.override(max_failures=1.5).expand(value=[1])


async def test_a_reducer_of_nothing_gets_an_empty_list():
    with DAG("nothing") as dag:
        keep(invert.expand(n=[]).outcomes())
    assert (await run_once(dag)).result("keep") == []
