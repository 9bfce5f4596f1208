"""The host's loop turns whatever becomes of the store, as nothing reads one on it."""

import asyncio
import sys
import threading
import traceback
from contextlib import contextmanager, suppress

import psutil
import psycopg
import pytest

from asyncflow import (
    DAG,
    ApprovalOperator,
    AsyncflowError,
    Connection,
    Engine,
    Scheduler,
    Setting,
    Store,
    StoreError,
    Variable,
    task,
    wait_for_signal,
)
from asyncflow.runtime.calls import call
from tests.support import client_of, eventually, run_once, until

PATIENCE = 15  # Only a test that fails waits for it. A read gives up after longer.

with DAG("order") as order:
    wait_for_signal("paid")
    ApprovalOperator(task_id="ask", subject="Ship it?")

with DAG("talks") as talks:
    task(lambda: print("hello") or Variable.get("city", "Busan"), task_id="say")()


def freeze(server):
    with psycopg.connect(server.url) as db:
        main = psutil.Process(db.info.backend_pid).parent()
    main.suspend()  # First, so that it starts no more.
    backends = main.children()

    def send(signal):
        for each in backends:
            with suppress(psutil.NoSuchProcess):
                signal(each)

    def thaw():
        send(psutil.Process.resume)
        main.resume()

    send(psutil.Process.suspend)
    return thaw


def stop(server):
    server.stop()
    return server.start


@pytest.fixture(params=[freeze, stop])
def outage(request, database, postgres_server):
    """A block without the database. If it cannot end so, a thread mends that, and it fails."""

    @contextmanager
    def outage():
        mend, has_ended, stuck_at = request.param(postgres_server), threading.Event(), []
        loop_thread = threading.get_ident()

        def watch():
            if not has_ended.wait(PATIENCE):
                stuck_at.extend(traceback.format_stack(sys._current_frames()[loop_thread], 12))
            mend()

        (watchdog := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            has_ended.set()
            watchdog.join()
            if stuck_at:
                pytest.fail(f"The loop waited for the database:\n{''.join(stuck_at)}", False)

    return outage


async def tick(turns):
    """Timers, so that the engine's own come due meanwhile."""
    for _ in range(turns):
        await asyncio.sleep(0.01)


async def test_the_loop_turns_through_an_outage_past_the_lease(database, outage):
    with DAG("works") as works:
        task(asyncio.Event().wait, on_interrupt="rerun")()
    engine = Engine(dags=[works], store=database, lease=1, grace_period=0)
    async with engine, Scheduler(engine):
        await until(await engine.start(works), "wait", "running")
        with outage():
            await tick(150)


async def test_an_idle_engine_reports_an_outage_and_its_end(database, outage):
    async with Engine(dags=[talks], store=database, lease=2) as engine:
        await engine.run(talks)
        with outage():
            await eventually(lambda: engine.store_error)
            assert (await client_of(engine).get("/health")).status_code == 503
        await eventually(lambda: not engine.store_error)
        assert (await engine.run(talks)).state == "success"


async def test_calls_wait_or_fail_in_an_outage_and_the_loop_turns(database, outage):
    await run_once(talks, store=database)
    async with Engine(dags=[order, talks], store=database, grace_period=0) as engine:
        api, run = client_of(engine), await engine.start(order, run_id="r")
        (ended,) = await asyncio.to_thread(engine.store.list_runs, "talks")
        with outage():
            calls = [
                engine.signal(order, "r", "paid"),
                engine.get_run(talks, ended.run_id),
                engine.start(talks, run_id="new"),
                engine.enqueue(talks),
                engine.update_asset("table"),
                run.refresh(),
                *map(api.get, ["/", "/api/dags/order/runs", "/dags/talks/grid", "/settings"]),
            ]
            ends = asyncio.gather(*calls, return_exceptions=True)
            await tick(30)
        errors = [each for each in await ends if isinstance(each, BaseException)]
        assert [each for each in errors if not isinstance(each, AsyncflowError)] == []


async def test_a_task_has_its_variables_and_connections_in_an_outage(database, outage):
    began, gate, found = asyncio.Event(), asyncio.Event(), asyncio.Future()

    @task
    async def read():
        began.set()
        await gate.wait()
        try:
            values = Variable.get("city"), Variable.get("none", 0), Connection.get("db").host
        except AsyncflowError as error:
            values = error
        found.set_result(values)

    with DAG("reads") as dag:
        read()
    with Store(database) as store:
        store.put("variable", {"city": Setting("Busan")})
        store.put("connection", {"db": Setting("postgres://busan/d")})
    async with Engine(store=database) as engine:
        run = await engine.start(dag)
        await began.wait()
        with outage():
            gate.set()
            assert await found == ("Busan", 0, "busan")
        assert (await run.wait()).state == "success"


async def test_a_synchronous_read_on_the_loop_raises_in_an_outage(database, outage):
    async with Engine(store=database) as engine:
        with outage(), pytest.raises(StoreError):
            engine.store.list_runs()


async def test_a_blocking_call_is_noticed_unless_it_is_the_task_s_own(store, blocking_calls):
    async with Engine(store=store) as engine:

        @task
        async def own():
            return engine.store.list_runs()[0].run_id

        with DAG("own") as dag:
            own()
        assert (await engine.run(dag, run_id="r")).result("own") == "r"
        assert blocking_calls == []
        for _ in range(100):  # A thread may have its answer before the loop has begun to wait.
            await call(engine.store.list_runs)  # A coroutine of ours, which calls it on the loop.
    assert blocking_calls
    blocking_calls.clear()


async def test_the_engine_reads_no_store_on_the_loop(store, blocking_calls):
    @task
    async def on_loop():
        Variable.set("seen", Variable.get("city", "Busan"))

    with DAG("reads") as reads:
        on_loop()
    async with Engine(store=store, grace_period=0) as engine:
        await engine.run(talks, run_id="ended")
        await until(await engine.start(order, run_id="r"), "paid", "running")
    dags = [order, talks, reads]
    async with Engine(dags=dags, store=store) as engine, Scheduler(engine) as scheduler:
        await engine.run(reads)
        ended = await engine.get_run(talks, "ended")
        assert [event async for event in ended.events()]
        await engine.test_task(talks, "say", like=ended)
        await ended.clear("say")
        await ended.wait()
        await ended.mark("say", "failed")
        await ended.retry()
        await (await engine.enqueue(talks)).wait()
        await engine.update_asset("table")
        await scheduler.pause("talks")
        run = await engine.start(order, run_id="r")
        await engine.signal(order, "r", "paid")
        await run.wait("paid")
        await run.questions()
        await run.cancel()
        await engine.join()
    assert blocking_calls == []


async def test_the_web_reads_no_store_on_the_loop(store, blocking_calls):
    async with Engine(store=store) as engine:
        await engine.run(talks, run_id="r")
    run = "/api/dags/talks/runs/r"
    paths = [
        *("/", "/settings", "/health", "/metrics", "/api/dags", "/api/settings/variables"),
        *(f"/api/dags/talks{rest}" for rest in ("", "/runs", "/graph")),
        *(f"/dags/talks{tab}" for tab in ("", "/grid", "/tasks", "/timeline", "/panel?task=say")),
        *(run + rest for rest in ("", "/events", "/questions", "/tasks", "/tasks/say")),
        *(f"{run}/tasks/say/log{rest}" for rest in ("", "/text", "/events")),
    ]
    requests = [
        *(("GET", path, None) for path in paths),
        ("PUT", "/api/settings/variables/city", {"value": "Seoul"}),
        ("DELETE", "/api/settings/variables/city", None),
        ("POST", "/api/dags/talks/runs?wait=60", {}),
        ("POST", f"{run}/clear", {}),
    ]
    async with Engine(dags=[talks], store=store) as engine, Scheduler(engine):
        api = client_of(engine)
        for method, path, body in requests:
            assert (await api.request(method, path, json=body)).is_success, path
    assert blocking_calls == []
