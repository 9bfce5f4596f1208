"""Each of these holds in memory, in the engine that ran the run, and in a later engine."""

import asyncio
import threading
from contextlib import AsyncExitStack, suppress
from contextvars import Context

import pytest

from asyncflow import (
    DAG,
    AsyncClient,
    EmptyOperator,
    Engine,
    TriggerDagRunOperator,
    setup,
    task,
    task_group,
    teardown,
)
from asyncflow.core.errors import ArgumentError, TaskNotFound
from tests.support import client_of, eventually, run_once, until


@pytest.fixture(
    params=["memory", "sqlite", "postgres", "sqlite, later engine", "postgres, later engine"]
)
async def ended(request):
    name = {"sqlite": "store_file", "postgres": "database"}.get(request.param.partition(",")[0])
    store = name and request.getfixturevalue(name)
    async with AsyncExitStack() as stack:

        async def run_to_end(dag):
            run = await (await stack.enter_async_context(Engine(store=store))).run(dag)
            if "later engine" not in request.param:
                return run
            await stack.aclose()
            engine = await stack.enter_async_context(Engine(dags=[dag], store=store))
            return await engine.get_run(dag.dag_id, run.run_id)

        yield run_to_end


@pytest.fixture
async def engine(any_store):
    async with Engine(store=any_store) as engine:
        yield engine


def tries(run):
    return {each.name: each.try_number for each in run.get_task_instances()}


def chain_of(*names, failing=()):
    with DAG("chain") as dag:
        last = []
        for name in names:
            step = task(lambda ti: 1 / (ti.task_id not in failing), task_id=name)()
            step.set_upstream(last)
            last = [step]
    return dag


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 2, 1]),
        ({"downstream": True}, [1, 2, 2]),
        ({"upstream": True}, [2, 2, 1]),
        ({"only_failed": True}, [1, 1, 1]),
        ({"dry_run": True}, [1, 1, 1]),
    ],
)
async def test_clearing_reruns_only_what_was_named(ended, options, expected):
    run = await ended(chain_of("a", "b", "c"))
    await run.clear("b", **options)
    assert (await run.wait()).state == "success"
    assert list(tries(run).values()) == expected


async def test_retry_reruns_only_what_failed(ended):
    run = await ended(chain_of("a", "b", "c", failing=(failing := {"b"})))
    record = run.get_task_instance("b")
    failing.clear()
    await run.retry()
    assert ((await run.wait()).state, run.reason, tries(run)) == (
        "success",
        "",
        {"a": 1, "b": 2, "c": 1},
    )
    assert [each.state for each in record.tries] == ["failed", "success"]
    assert "ZeroDivisionError" in record.tries[0].traceback
    assert record.duration == record.tries[1].ended - record.tries[1].started


async def test_a_cleared_task_has_its_retries_again(ended):
    with DAG("stubborn") as dag:
        task(lambda: 1 / 0, task_id="t", retries=1, retry_delay=0)()
    run = await ended(dag)
    await run.clear("t")
    assert tries(await run.wait()) == {"t": 4}


async def test_marking_a_failure_as_success_lets_the_rest_run(ended):
    run = await ended(chain_of("a", "b", "c", failing={"b"}))
    await run.mark("b", "success")
    assert ((await run.wait()).state, tries(run)) == ("success", {"a": 1, "b": 1, "c": 1})
    await run.mark("c", "failed")
    assert (await run.wait()).state == "failed"
    with pytest.raises(ArgumentError, match="success, failed or skipped"):
        await run.mark("b", "running")
    with pytest.raises(TaskNotFound, match="no task `d`"):
        await run.clear("d")


async def test_a_task_that_a_branch_skipped_is_skipped_again(ended):
    with DAG("branch") as dag:
        task.branch(lambda: "left", task_id="pick")() >> [
            EmptyOperator(task_id="left"),
            EmptyOperator(task_id="right"),
        ]
    run = await ended(dag)
    await run.clear("right")
    right = (await run.wait()).get_task_instance("right")
    assert (right.state, right.try_number) == ("skipped", 0) and "`pick`" in right.reason


async def test_the_surplus_of_a_shorter_list_does_not_count(ended):
    lists = [[1, 2, 0], [4], [1, 2]]
    with DAG("shorter") as dag:
        inverses = task(lambda x: 1 / x, task_id="invert").expand(
            x=task(lambda: lists.pop(0), task_id="make")()
        )
        task(lambda values: list(values), task_id="gather")(inverses)
    run = await ended(dag)
    assert run.state == "failed"
    for expected in [0.25], [1, 0.5]:
        await run.clear("make", downstream=True)
        assert ((await run.wait()).state, run.result("gather")) == ("success", expected)
        assert len(run.get_task_instances("invert")) == len(expected)


async def test_one_index_of_a_mapped_group_reruns_alone(ended):
    @task_group
    def group(x):
        task(lambda y: y + 1, task_id="second")(task(lambda x: x, task_id="first")(x))

    with DAG("groups") as dag:
        group.expand(x=task(lambda: [1, 2], task_id="make")()) >> EmptyOperator(task_id="end")
    run = await ended(dag)
    await run.clear("group.first", 1, downstream=True)
    rerun = [name for name, number in tries(await run.wait()).items() if number == 2]
    assert (rerun, run.result("group.second")) == (
        ["group.first[1]", "group.second[1]", "end"],
        [2, 3],
    )


async def test_cleared_work_gets_its_setup_and_teardown_again(ended):
    calls = []

    def step(name):
        return task(lambda: calls.append(name), task_id=name)

    with DAG("brackets") as dag, setup(step("up"))() >> teardown(step("down"))():
        step("work")()
    run = await ended(dag)
    await run.clear("work")
    await run.wait()
    assert calls == ["up", "work", "down"] * 2


async def test_a_running_task_is_stopped_before_it_runs_again_and_the_others_go_on(engine):
    calls, started, finish = [], asyncio.Event(), asyncio.Event()

    @task
    async def cleared(ti=None):
        try:
            started.set()
            await (asyncio.Future() if ti.try_number == 1 else asyncio.sleep(0))
        finally:
            await asyncio.sleep(0)
            calls.append(ti.try_number)

    async def bystander():
        await finish.wait()

    with DAG("live") as dag:
        [cleared(), task(bystander)()] >> EmptyOperator(task_id="end")
    run = await engine.start(dag)
    await started.wait()
    await run.clear("cleared")
    await until(run, "cleared", "success")
    finish.set()
    assert ((await run.wait()).state, calls) == ("success", [1, 2])
    assert tries(run) == {"cleared": 2, "bystander": 1, "end": 1}


async def test_many_resets_of_one_run_leak_no_slot(engine):
    with DAG("child", max_active_runs=2) as child:
        EmptyOperator(task_id="only")
    with DAG("parent") as parent:
        TriggerDagRunOperator.partial(
            task_id="reset", trigger_dag_id="child", trigger_run_id="same", reset_dag_run=True
        ).expand(conf=[{}] * 12)
    await engine.run(child, run_id="same")
    assert (await engine.run(parent)).state == "success"
    await engine.join()
    assert (await engine.get_run("child", "same")).state == "success"
    assert (await engine.run(child)).state == "success"


async def test_clearing_reaches_the_instances_of_a_list_that_has_failed_since(ended):
    lists = [[1, 1], None, [3, 3]]
    with DAG("relist") as dag:
        task(lambda x: x, task_id="each").expand(x=task(lambda: lists.pop(0), task_id="make")())
    run = await ended(dag)
    await run.clear("make")
    assert (await run.wait()).state == "failed"
    await run.clear()
    assert (await run.wait()).result("each") == [3, 3]


async def test_a_cancelled_run_does_not_succeed_with_its_work_undone(engine):
    async def hang(ti=None):
        await (asyncio.Future() if ti.try_number == 1 else asyncio.sleep(0))

    with DAG("cancelled") as dag:
        task(hang)() >> EmptyOperator(task_id="below")
    run = await engine.start(dag)
    await until(run, "hang", "running")
    await run.cancel()
    await run.clear("hang")
    assert (await run.wait()).reason == "`below` did not run, as the run had been stopped"
    await run.mark("hang", "success")
    assert ((await run.wait()).state, run.states["below"]) == ("success", "success")


async def test_a_retry_waits_for_the_cancelled_thread(engine):
    calls, working, may_end = [], asyncio.Event(), threading.Event()
    loop = asyncio.get_running_loop()

    def work(ti=None):
        calls.append(("start", ti.try_number))
        loop.call_soon_threadsafe(working.set)
        may_end.wait()
        calls.append(("end", ti.try_number))

    with DAG("threads") as dag:
        task(work)()
    run = await engine.start(dag)
    await working.wait()
    await run.cancel()
    await run.retry()
    await engine.run(chain_of("a", "b"))
    may_end.set()
    await run.wait()
    assert calls == [("start", 1), ("end", 1), ("start", 2), ("end", 2)]


async def test_a_dags_callback_may_retry_its_own_run(any_store, monkeypatch):
    monkeypatch.setattr("asyncflow.engine.control.operations.BRIEF_CALLBACK_WAIT", 0.01)
    called = []

    async def retry(context):
        await (await engine.get_run("d", "r")).retry()
        run = context["dag_run"]
        called.append(("retry", run.state, run.end_date >= run.start_date))

    with DAG(
        "d",
        on_failure_callback=[retry, lambda _: called.append("alert")],
        on_success_callback=lambda _: called.append("success"),
    ) as dag:
        task(lambda ti: 1 / (ti.try_number - 1), task_id="a")()
    async with Engine(dags=[dag], store=any_store) as engine:
        assert (await engine.run(dag, run_id="r")).state == "success"
    async with Engine(dags=[dag], store=any_store) as engine:
        await engine.run(chain_of("a"))
    assert called == [("retry", "failed", True), "alert", "success"]


@pytest.mark.parametrize("owner", ["task", "dag"])
async def test_a_callback_may_cancel_its_own_run(any_store, owner):
    async def give_up(context):
        await (await engine.get_run("d", "r")).cancel()
        print("it goes on")

    own, said = {owner: {"on_failure_callback": give_up}}, []
    with DAG("d", **own.get("dag", {})) as dag:
        task(lambda: 1 / 0, task_id="a", **own.get("task", {}))()
    async with Engine(store=any_store) as engine:
        engine.subscribe_to_output(lambda each: said.append((each.task_id, each.entry.text)))
        await (await engine.start(dag, run_id="r")).wait(timeout=30)
    assert said == [("a" if owner == "task" else "", "it goes on")]


@pytest.mark.parametrize("owner", ["task", "retry", "dag"])
@pytest.mark.parametrize("way", ["request", "client"])
async def test_a_callback_may_cancel_its_run_from_outside(store, owner, way, monkeypatch):
    for module in "state.stopping", "api.run":
        monkeypatch.setattr(f"asyncflow.engine.{module}.BRIEF_CALLBACK_WAIT", 0.01)
    called = []

    async def cancel():
        if way == "request":
            return (await client_of(engine).post("/api/dags/d/runs/r/cancel")).json()["state"]
        async with AsyncClient(store) as client:
            return (await (await client.get_run("d", "r")).cancel()).state

    async def give_up(context):
        called.append(await asyncio.create_task(cancel(), context=Context()))

    own = {name: [lambda context, name=name: called.append(name)] for name in ("task", "dag")}
    own["retry"] = []
    own[owner].insert(0, give_up)
    with DAG("d", on_failure_callback=own["dag"]) as dag:
        callbacks = {"on_failure_callback": own["task"], "on_retry_callback": own["retry"]}
        task(lambda: 1 / 0, task_id="a", retries=len(own["retry"]), **callbacks)()
    async with Engine(store=store) as engine:
        await (await engine.start(dag, run_id="r")).wait(timeout=30)
    assert called == (["task", "failed", "dag"] if owner == "dag" else ["failed", "task", "dag"])


@pytest.mark.parametrize("how", ["clear", "mark"])
async def test_an_alert_that_a_close_cuts_off_after_a_clear_is_made_again(store, how):
    calls, is_calling = [], asyncio.Event()

    async def alert(context):
        calls.append(str(context["exception"]))
        if len(calls) == 1:
            is_calling.set()
            await asyncio.Event().wait()

    with DAG("d") as dag:
        task(lambda ti: 1 / (ti.try_number - 1), task_id="a", on_failure_callback=alert)()
    async with Engine(store=store, grace_period=0, cleanup_timeout=0.1) as engine:
        run = await engine.start(dag, run_id="r")
        await is_calling.wait()
        await (run.clear("a") if how == "clear" else run.mark("a", "success"))
    async with Engine(store=store) as engine:
        assert (await engine.run(dag, run_id="r")).state == "success"
    assert len(calls) == 2 and "division by zero" in calls[1]


async def test_an_alert_that_was_cut_off_is_made_again_though_its_list_is_shorter(store):
    calls, is_calling = [], asyncio.Event()

    async def page(context):
        calls.append("page")
        if not is_calling.is_set():
            is_calling.set()
            await asyncio.Event().wait()

    def version(*callbacks):
        with DAG("d") as dag:
            task(lambda: 1 / 0, task_id="a", on_failure_callback=list(callbacks))()
        return dag

    async with Engine(store=store, grace_period=0) as engine:
        await engine.start(version(lambda context: calls.append("chat"), page), run_id="r")
        await is_calling.wait()
    async with Engine(store=store) as engine:
        await engine.run(version(page), run_id="r")
    assert calls == ["chat", "page", "page"]


async def test_work_that_a_mark_frees_gets_its_setup_and_teardown_again(engine):
    ran = []
    note = task(lambda ti: ran.append(ti.task_id) or 1 / (ti.task_id != "check"))
    with DAG("d") as dag:
        up, check, use, down = (note.override(task_id=n)() for n in ("up", "check", "use", "down"))
        up >> check >> use >> down.as_teardown(setups=up)
    await (run := await engine.run(dag)).mark("check", "success")
    assert (await run.wait()).state == "success"
    assert ran == ["up", "check", "down", "up", "use", "down"]


async def test_a_setup_waits_for_the_thread_of_its_stopped_teardown(engine):
    ran, may_end = [], threading.Event()

    @teardown
    def down():
        ran.append("down begins")
        may_end.wait()
        ran.append("down ends")

    with DAG("d") as dag:
        up = setup(task(lambda: ran.append("up"), task_id="up"))()
        up >> EmptyOperator(task_id="use") >> down().as_teardown(setups=up)
    run = await engine.start(dag)
    await eventually(lambda: "down begins" in ran)
    await run.clear("use")
    await run_once(DAG("other"))  # The setup would have begun by now.
    may_end.set()
    await run.wait()
    assert ran == ["up", "down begins", "down ends"] * 2


async def test_a_run_names_what_a_partial_clear_has_left_undone(engine):
    with DAG("d") as dag:
        task(lambda ti: 1 / (ti.try_number - 1), task_id="work")() >> task(id, task_id="total")(1)
    run = await engine.run(dag)
    await run.clear("work", downstream=False)
    assert (await run.wait()).reason == "`total` did not run after a failure"


@pytest.mark.parametrize("how", ["mark", "cancel", "clear"])
@pytest.mark.parametrize("kind", ["async", "async call", "def call"])
async def test_what_follows_a_stop_waits_for_the_stopped_code(engine, kind, how):
    ran, may_end = [], threading.Event()

    def block():
        ran.append("begins")
        may_end.wait()
        ran.append("ends")

    async def unwind():
        ran.append("begins")
        try:
            await (asyncio.sleep(0) if may_end.is_set() else asyncio.Future())
        finally:
            await asyncio.to_thread(may_end.wait)
            ran.append("ends")

    async def middle():
        await task(block if kind == "def call" else unwind).call()

    async def caller():
        await task(middle).call()

    with DAG("d") as dag:
        up, work = EmptyOperator(task_id="up"), unwind if kind == "async" else caller
        down = task(lambda: ran.append("down"), task_id="down")()
        up >> task(work, task_id="work")() >> down.as_teardown(setups=up)
    run = await engine.start(dag)
    await eventually(lambda: ran)
    given = {"mark": ["work", "failed"], "cancel": [], "clear": ["work"]}[how]
    stopping = asyncio.create_task(getattr(run, how)(*given))
    await run_once(chain_of("a", "b", "c"))  # What follows would have begun by now.
    await engine.run(chain_of("a", "b", "c"))
    may_end.set()
    await stopping
    await run.wait()
    assert ran == ["begins", "ends"] * (1 + (how == "clear")) + ["down"]


async def test_a_task_that_was_given_up_on_can_be_retried(any_store):
    may_end = asyncio.Event()

    async def work(ti):
        try:
            await (asyncio.Future() if ti.try_number == 1 else asyncio.sleep(0))
        finally:
            while ti.try_number == 1 and not may_end.is_set():
                with suppress(asyncio.CancelledError):
                    await may_end.wait()

    with DAG("d") as dag:
        task(work)()
    async with Engine(dags=[dag], store=any_store, cleanup_timeout=0.01) as engine:
        run = await engine.start(dag)
        await eventually(lambda: "work" in run.states and run.states["work"] == "running")
        await engine.run(chain_of("a", "b"))
        await run.cancel()
        await (await run.wait()).retry()
        may_end.set()
        tries = (await run.wait()).get_task_instance("work").tries
        assert [each.state for each in tries] == ["failed", "success"]


@pytest.mark.parametrize("how", ["execution_timeout", "total_timeout", "child run"])
async def test_a_teardown_waits_for_a_thread_that_is_left_behind(engine, how):
    ran, may_end = [], threading.Event()

    def block():
        ran.append("begins")
        may_end.wait()
        ran.append("ends")

    async def parent():
        (await child.call()).result("block")

    with DAG("child") as child:
        task(block, execution_timeout=0.3)()
    with DAG("d") as dag:
        work = task(parent) if how == "child run" else task(block, **{how: 0.3})
        down = task(lambda: ran.append("down"), task_id="down")
        work.override(task_id="work")() >> down().as_teardown()
    run = await engine.start(dag)
    await until(run, "work", "failed")
    await engine.run(chain_of("a", "b", "c"))  # The teardown would have begun by now.
    may_end.set()
    await run.wait()
    assert ran == ["begins", "ends", "down"]


async def test_another_engines_retry_waits_for_the_cancelled_thread(store):
    ran, may_end = [], threading.Event()

    def work():
        ran.append("begins")
        may_end.wait()
        ran.append("ends")

    with DAG("d") as dag:
        task(work)()
    async with Engine(dags=[dag], store=store) as one, Engine(dags=[dag], store=store) as other:
        await one.start(dag, run_id="r")
        await eventually(lambda: ran)
        await (run := await other.get_run(dag, "r")).cancel()
        retrying = asyncio.create_task((await run.wait()).retry())
        await other.run(chain_of("a", "b", "c"))
        await other.run(chain_of("a", "b", "c"))  # The retry would have begun by now.
        may_end.set()
        await retrying
        assert (await run.wait()).state == "success"
    assert ran == ["begins", "ends"] * 2


async def test_a_dags_callback_that_a_retry_has_passed_outlasts_a_restart(store, monkeypatch):
    monkeypatch.setattr("asyncflow.engine.control.operations.BRIEF_CALLBACK_WAIT", 0.01)
    called = []

    async def alert(context):
        called.append("alert")
        await (asyncio.Future() if len(called) == 1 else asyncio.sleep(0))

    with DAG("d", on_failure_callback=[alert, lambda _: called.append("second")]) as dag:
        task(lambda ti: 1 / (ti.try_number - 1), task_id="a")()
    async with Engine(dags=[dag], store=store, grace_period=0, cleanup_timeout=0.1) as engine:
        run = await engine.start(dag, run_id="r")
        await eventually(lambda: called)
        await run.retry()
        assert run.state == "queued"
    async with Engine(dags=[dag], store=store) as engine:
        assert (await engine.run(dag, run_id="r")).state == "success"
    assert called == ["alert", "alert", "second"]


@pytest.mark.parametrize("then", ["mark", "cancel", "close"])
async def test_a_dags_callback_is_called_once_whatever_follows_a_clear(
    any_store, then, monkeypatch
):
    monkeypatch.setattr("asyncflow.engine.control.operations.BRIEF_CALLBACK_WAIT", 0.01)
    called, may_end = [], asyncio.Event()

    async def alert(context):
        called.append("begins")
        await may_end.wait()
        called.append("ends")

    with DAG("d", on_failure_callback=alert) as dag:
        task(lambda: 1 / 0, task_id="a")()
    async with AsyncExitStack() as exits:
        engine = await exits.enter_async_context(Engine(dags=[dag], store=any_store))
        run = await engine.start(dag)
        await eventually(lambda: called)
        await (run.mark("a", "success") if then == "mark" else run.clear())
        assert run.reason == "it waits for its DAG's callback"
        change = {"mark": run.wait, "cancel": run.cancel, "close": exits.aclose}[then]
        changing = asyncio.create_task(change())
        await run_once(chain_of("a", "b", "c"))
        may_end.set()
        await changing
    has_failed_again = then == "cancel" or (then == "close" and not any_store)
    assert called == ["begins", "ends"] * (1 + has_failed_again)


async def test_a_runs_log_has_the_callback_of_each_of_its_ends(ended):
    says = {f"on_{end}_callback": lambda _, end=end: print(end) for end in ("failure", "success")}
    with DAG("d", **says) as dag:
        task(lambda ti: 1 / (ti.try_number - 1), task_id="a")()
    await (run := await ended(dag)).retry()
    assert await (await run.wait()).aget_log() == "failure\nsuccess"


async def test_a_mapped_task_that_was_marked_before_its_list_came_is_marked_again(engine):
    may_list = asyncio.Event()

    async def numbers():
        await may_list.wait()
        return [1]

    @task_group
    def each(number):
        task(lambda number: number, task_id="a")(number) >> EmptyOperator(task_id="b")

    with DAG("d") as dag:
        each.expand(number=task(numbers)())
    run = await engine.start(dag)
    await run.mark("each.b", "success")
    may_list.set()
    await run.wait()
    await run.mark("each.b", "skipped")
    async with asyncio.timeout(20):
        await run.wait()
    assert [each.state for each in run.get_task_instances("each.b")] == ["skipped"]
