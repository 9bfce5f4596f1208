"""Teardowns, and runs that end early."""

import asyncio
from datetime import timedelta

import pytest

from asyncflow import (
    DAG,
    BashOperator,
    DefinitionError,
    EmptyOperator,
    Engine,
    ExceptionRetryPolicy,
    RetryAction,
    RetryRule,
    task,
)
from tests.support import is_alive, now, run_on, run_once, run_task, until, virtually


@task
async def act(seconds=0, fails=False):
    await asyncio.sleep(seconds)
    assert not fails
    return now()


def step(name, *args, **options):
    return act.override(task_id=name, **options)(*args)


def test_a_teardown_waits_for_its_whole_scope():
    with DAG("scope") as dag:
        setup, teardown = step("setup"), step("teardown")
        (
            setup
            >> [step("fails", 1, True), step("slow", 50)]
            >> step("join")
            >> teardown.as_teardown(setups=setup)
        )

    async def main():
        async with Engine() as engine:
            run = await engine.start(dag)
            await until(run, "join", "upstream_failed")
            assert "`slow` has not ended" in run.get_task_instance("teardown").reason
            return await run.wait()

    run = virtually(main())
    assert (run.state, run.result("teardown")) == ("failed", 50)


def test_a_failed_setup_settles_its_whole_scope_whatever_the_rules():
    with DAG("settled") as dag:
        setup = step("setup", 1, True)
        (
            setup
            >> step("work")
            >> step("report", trigger_rule="all_done")
            >> step("teardown").as_teardown(setups=setup)
        )
    run = virtually(run_once(dag))
    assert (
        run.get_task_instance("report").reason
        == "it needs its setups to succeed, but `setup` failed"
    )
    assert run.states["teardown"] == "upstream_failed"


def test_a_cancelled_run_tears_down_its_finished_setups_and_starts_nothing_else():
    with DAG("cancelled") as dag:
        ready, late = step("ready"), step("late", 60)
        (
            ready
            >> step("work", 60)
            >> step("report", trigger_rule="all_done")
            >> step("tidy", 20).as_teardown(setups=ready)
        )
        late >> step("late_work") >> step("late_tidy").as_teardown(setups=late)
        ready >> step("no_setup", trigger_rule="all_success") >> step("bare").as_teardown()
        dag.get_task("work") >> dag.get_task("bare")

    async def main():
        async with Engine() as engine:
            run = await engine.start(dag)
            await asyncio.sleep(1)
            return await run.cancel()

    run = virtually(main())
    assert (run.state, run.result("tidy")) == ("failed", 21)
    assert [name for name, state in run.states.items() if state == "success"] == [
        "ready",
        "tidy",
        "no_setup",
    ]
    assert [run.states[name] for name in ("report", "late_tidy", "bare")] == [
        "skipped",
        "upstream_failed",
        "skipped",
    ]


def test_a_cancelled_runs_teardown_may_use_the_grace_period():
    with DAG("leaving") as dag:
        setup = step("setup")
        setup >> step("work", 60) >> step("tidy", 2).as_teardown(setups=setup)

    async def main():
        async with Engine() as engine:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(engine.run(dag, run_id="r"), 1)
            return await engine.start(dag, run_id="r")

    assert virtually(main()).result("tidy") == 3


def test_fail_fast_stops_the_rest_of_a_fan():
    with DAG("fast", fail_fast=True) as dag:
        act.expand_kwargs([{"seconds": 60}, {"seconds": 1, "fails": True}]) >> step("after")

    async def main():
        return await run_once(dag), now()

    run, ended = virtually(main())
    assert (run.state, ended) == ("failed", 1)
    assert run.reason == "`act` failed, and the DAG has fail_fast"


@pytest.mark.parametrize("options", [{"fail_fast": True}, {}])
async def test_a_rule_that_could_not_hold_is_refused(options):
    with DAG("rules", **options) as dag:
        first = step("first")
        (first if options else first.as_setup()) >> step("second", trigger_rule="all_done")
    with pytest.raises(DefinitionError, match=r"`second` .* must be all_success"):
        await run_once(dag)


def test_no_process_survives_a_dagrun_timeout(loop_factory):
    reasons = []
    with DAG(
        "late",
        dagrun_timeout=timedelta(seconds=0.5),
        on_failure_callback=lambda c: reasons.append(c["reason"]),
    ) as dag:
        BashOperator(
            task_id="shell",
            bash_command="sleep 600 & a=$!; timeout 600 sleep 600 & echo $a $!; wait",
        )
    run = run_on(loop_factory, run_once(dag))
    pids = run.get_task_instance("shell").tries[0].output[1].text.split()
    assert (run.state, run.states, reasons) == ("failed", {"shell": "skipped"}, ["timed_out"])
    assert len(pids) == 2
    assert not any(map(is_alive, pids))


async def test_a_dags_callbacks_have_run_when_the_run_returns():
    def on_failure(context):
        failed = context["dag_run"].get_task_instances(state="failed")
        print(
            context["reason"],
            context["ti"].task_id,
            [each.task_id for each in failed],
            context["dag_run"].state,
        )

    async def on_success(context):
        print(context["ti"].xcom_pull("only") is not None)

    with DAG("bad", on_failure_callback=[on_failure], on_success_callback=on_success) as bad:
        step("broken", 0, True) >> EmptyOperator(task_id="after")
    with DAG("good", on_failure_callback=on_failure, on_success_callback=on_success) as good:
        step("only")
    assert (await run_once(bad)).log == "task_failure broken ['broken'] failed"
    assert (await run_once(good)).log == "True"


def test_a_retry_policy_decides_by_the_error():
    policy = ExceptionRetryPolicy(
        [
            RetryRule("builtins.PermissionError", RetryAction.FAIL, reason="no access"),
            RetryRule(OSError, retry_delay=timedelta(seconds=40)),
        ]
    )
    starts = []

    @task(retries=9, retry_policy=policy)
    async def calls(ti):
        starts.append(now())
        raise [ValueError, ConnectionError, PermissionError][ti.try_number - 1]

    instance = virtually(run_task(calls))
    assert starts == [0, 1, 41]
    assert instance.reason == "PermissionError (not retried: no access)"


def test_cancelling_during_a_retry_delay_calls_the_failure_callback():
    seen = []

    async def on_failure(context):
        seen.append(context["ti"].state)

    with DAG("delay") as dag:
        step("flaky", 0, True, retries=1, retry_delay=60, on_failure_callback=on_failure)

    async def main():
        async with Engine() as engine:
            run = await engine.start(dag)
            await asyncio.sleep(1)
            await run.cancel()

    virtually(main())
    assert seen == ["failed"]
