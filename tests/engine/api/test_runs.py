"""Starting runs, and what a `Run` tells."""

import asyncio
import contextvars
import os
import threading

import pytest

import asyncflow
from asyncflow import (
    DAG,
    AsyncflowError,
    DefinitionError,
    EmptyOperator,
    Engine,
    EngineClosed,
    FellBehind,
    NoResult,
    Param,
    ParamValidationError,
    Resource,
    chain,
    task,
)
from tests.support import now, run_on, run_once, until, virtually


@task
async def double(number):
    return number * 2


@task
async def broken():
    raise KeyError("gone")


@task
async def nap(seconds):
    await asyncio.sleep(seconds)


def test_each_kind_of_task_runs_in_its_place(loop_factory):
    @task
    async def on_loop():
        return threading.current_thread().name

    @task
    def in_thread():
        return threading.current_thread().name

    @task.bash
    def in_shell():
        return "echo $PPID"

    with DAG("places") as dag:
        on_loop() >> in_thread() >> in_shell()
    run = run_on(loop_factory, run_once(dag))
    assert run.result("on_loop") == threading.current_thread().name
    assert run.result("in_thread").startswith("asyncflow-")
    assert run.result("in_shell") == str(os.getpid())


async def test_result_raises_from_the_error_behind_it(engine):
    with DAG("results") as dag:
        double(double(broken()))
        double(4)
    run = await engine.run(dag)
    assert run.state == "failed"
    assert run.reason == "`broken` failed"
    assert run.result("double__2") == 8
    for task_id in ("broken", "double__1"):
        with pytest.raises(NoResult, match=task_id) as raised:
            run.result(task_id)
        assert isinstance(raised.value.__cause__, KeyError)
    with pytest.raises(AsyncflowError, match="Did you mean `broken`"):
        run.result("brokn")


async def test_reasons_name_the_upstreams_behind_them(engine):
    @task.branch
    async def size():
        return "letter"

    with DAG("reasons") as dag:
        letter, parcel, join = (EmptyOperator(task_id=n) for n in ("letter", "parcel", "join"))
        size() >> [letter, parcel] >> join
        [broken(), letter] >> EmptyOperator(task_id="blocked")
        letter >> EmptyOperator(task_id="alert", trigger_rule="one_failed")
    reasons = {each.task_id: each.reason for each in (await engine.run(dag)).get_task_instances()}
    assert reasons == {
        "size": "it has no upstream",
        "letter": "all_success is met",
        "parcel": "branch `size` chose `letter`",
        "join": "all_success needs every upstream to succeed, but `parcel` was skipped",
        "broken": "KeyError: 'gone'",
        "blocked": "all_success needs every upstream to succeed, but `broken` failed",
        "alert": "one_failed needs one upstream to fail, but `letter` succeeded",
    }


def test_early_rules_fire_the_moment_an_upstream_changes():
    @task
    async def when():
        return now()

    @task
    async def fails_after(seconds):
        await asyncio.sleep(seconds)
        raise ValueError

    with DAG("early") as dag:
        above = [nap(1), fails_after(2), nap(60)]
        for rule in ("always", "one_success", "one_done", "one_failed", "all_done"):
            above >> when.override(task_id=rule, trigger_rule=rule)()
    run = virtually(run_once(dag))
    times = [
        run.result(rule) for rule in ("always", "one_success", "one_done", "one_failed", "all_done")
    ]
    assert times == [0, 1, 1, 2, 60]


def test_a_branch_leaves_a_started_target_alone():
    @task.branch
    async def slow_choice():
        await asyncio.sleep(5)

    with DAG("race") as dag:
        slow_choice() >> [nap.override(trigger_rule="always")(10), EmptyOperator(task_id="other")]
    assert virtually(run_once(dag)).states == {
        "slow_choice": "success",
        "nap": "success",
        "other": "skipped",
    }


async def test_the_same_id_is_the_same_run(engine):
    with DAG("ids") as dag:
        double(1)
    first = await engine.start(dag, run_id="order-17")
    assert first.states == {"double": None}
    assert await engine.run(dag, run_id="order-17") == first
    assert first.get_task_instance("double").try_number == 1
    fresh = [await engine.start(dag) for _ in range(100)]
    assert len({run.run_id for run in fresh}) == 100
    for bad in ("", "a b", "a/b", "x" * 251, "a\n", 17):
        with pytest.raises(DefinitionError, match="run id"):
            await engine.start(dag, run_id=bad)


async def test_history_is_bounded():
    with DAG("history") as dag:
        double(1)
    async with Engine(history=2) as engine:
        runs = [await engine.run(dag, run_id=name) for name in "abc"]
        assert await engine.run(dag, run_id="b") == runs[1]
        assert await engine.run(dag, run_id="a") != runs[0]


async def test_events_come_from_the_start_whenever_you_subscribe(engine):
    with DAG("events") as dag:
        double(double(1))
    run = await engine.start(dag)
    live = [event async for event in run.events()]
    assert live == [event async for event in run.events()]
    assert [(event.task_id, event.state) for event in live] == [
        (None, "running"),
        ("double", "running"),
        ("double", "success"),
        ("double__1", "running"),
        ("double__1", "success"),
        (None, "success"),
    ]
    with pytest.raises(AttributeError):
        live[0].state = "failed"


async def test_a_slow_subscriber_is_told_and_one_that_raises_is_logged(engine, caplog):
    with DAG("subscribers") as dag:
        double(double(1))
    stream = engine.events(buffer=3)
    unsubscribe = engine.subscribe(lambda event: 1 / 0)
    assert (await engine.run(dag)).state == "success"
    assert caplog.text.count("ZeroDivisionError") == 6
    unsubscribe()
    await engine.run(dag)
    assert caplog.text.count("ZeroDivisionError") == 6
    assert [(await anext(stream)).state for _ in range(3)] == ["running", "running", "success"]
    with pytest.raises(FellBehind):
        await anext(stream)


async def test_an_engines_stream_ends_when_it_closes():
    async with Engine() as engine:
        stream = engine.events()
        await engine.run(DAG("empty"))
    assert [event.state async for event in stream] == ["running", "success"]


async def test_resources_come_by_name_and_a_missing_one_refuses_the_run():
    client = object()

    @task
    async def uses(http=Resource(), other=Resource("http")):
        return http is client and other is client

    with DAG("resources") as dag:
        uses()
    assert (await run_once(dag, resources={"http": client})).result("uses") is True
    with pytest.raises(DefinitionError, match=r"`uses` needs the resource `http`.*mean `htp`"):
        await run_once(dag, resources={"htp": client})


async def test_a_conf_that_breaks_a_param_is_refused(engine):
    dag = DAG("params", params={"seats": Param(2, type="integer", maximum=8), "name": Param()})
    with pytest.raises(ParamValidationError, match=r"test_runs.py:\d+: .*`seats`.*maximum of 8"):
        await engine.start(dag, conf={"seats": 9, "name": "x"})
    with pytest.raises(ParamValidationError, match="`name` has no default"):
        await engine.start(dag)


async def test_tasks_get_the_starters_context_variables_and_not_each_others(engine):
    request = contextvars.ContextVar("request")

    @task
    async def changes():
        request.set("changed")

    @task
    def reads():
        return request.get()

    with DAG("variables") as dag:
        changes() >> reads()
    request.set("r-1")
    assert (await engine.run(dag)).result("reads") == "r-1"


async def test_a_changed_dag_gets_a_new_plan_and_a_running_run_keeps_its_own(engine):
    gate = asyncio.Event()

    @task
    async def waits():
        await gate.wait()

    with DAG("changing") as dag:
        first = waits()
    old = await engine.start(dag)
    await until(old, "waits", "running")
    first >> EmptyOperator(task_id="added")
    gate.set()
    assert (await old.wait()).states == {"waits": "success"}
    assert (await engine.run(dag)).states == {"waits": "success", "added": "success"}


async def test_an_engine_works_only_while_open():
    engine, dag = Engine(), DAG("closed")
    with pytest.raises(EngineClosed):
        await engine.run(dag)
    async with engine:
        pass
    with pytest.raises(EngineClosed):
        await engine.start(dag)


def test_the_blocking_forms(capsys):
    @task(retries=1, retry_delay=3600)
    def greet(ti, params):
        print("hello", params["name"])
        if ti.try_number == 1:
            raise ValueError("not yet")
        return "done"

    with DAG("blocking") as dag:
        greet()
    assert asyncflow.run(dag, conf={"name": "Ana"}, delays=False).result("greet") == "done"
    assert capsys.readouterr().out == ""
    assert dag.test(run_conf={"name": "Bo"}).state == "success"
    printed = capsys.readouterr().out
    assert "[greet] hello Bo" in printed
    assert "[greet] up_for_retry: ValueError: not yet" in printed


async def test_the_blocking_form_refuses_to_block_a_loop():
    with pytest.raises(AsyncflowError, match=r"await engine\.run"):
        asyncflow.run(DAG("inside"))


@pytest.mark.parametrize("first_state", ["success", "failed"])
async def test_a_chain_of_100_000_tasks(engine, first_state):
    with DAG("long") as dag:
        head = broken() if first_state == "failed" else double(1)
        chain(head, *(EmptyOperator(task_id=f"t{n}") for n in range(100_000)))
    run = await engine.run(dag)
    assert run.state == first_state
    assert run.states["t99999"] == {"success": "success", "failed": "upstream_failed"}[first_state]
