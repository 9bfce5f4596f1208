"""The engine's promises to the application that it lives in."""

import asyncio
import gc
import logging
import sys
import threading

import anyio
import pytest

from asyncflow import DAG, EmptyOperator, Engine, Variable, chain, task
from tests.support import now, python, run_on, run_once, run_task, until, virtually


@task
async def nap(seconds):
    await asyncio.sleep(seconds)
    return "rested"


def dag_of(*factories):
    with DAG("host") as dag:
        for factory in factories:
            factory()
    return dag


async def test_a_cancelled_waiter_leaves_the_run_going(engine):
    gate = asyncio.Event()

    @task
    async def waits():
        await gate.wait()
        return 7

    run = await engine.start(dag_of(waits), run_id="shared")
    waiters = [
        asyncio.create_task(run.wait()),
        asyncio.create_task(engine.run(run.dag, run_id="shared")),
    ]
    await until(run, "waits", "running")
    for waiter in waiters:
        waiter.cancel()
    await asyncio.wait(waiters)
    gate.set()
    assert (await run.wait()).result("waits") == 7


async def test_cancelling_engine_run_cancels_the_run_that_it_began(engine):
    with DAG("cancelled") as dag:
        nap(600) >> EmptyOperator(task_id="after", trigger_rule="all_done")
    caller = asyncio.create_task(engine.run(dag, run_id="mine"))
    await asyncio.sleep(0)
    run = await engine.get_run(dag, "mine")
    await until(run, "nap", "running")
    caller.cancel()
    await run.wait()
    assert (run.state, run.reason) == ("failed", "the run was cancelled")
    assert run.states == {"nap": "failed", "after": "skipped"}


@pytest.mark.parametrize("turns", range(12))
async def test_a_run_can_be_cancelled_at_any_moment_and_leaks_no_slot(turns):
    @task(retries=1)
    async def flaky(ti):
        await asyncio.sleep(0)
        assert ti.try_number == 2

    @task
    def blocking():
        return 1

    with DAG("any_moment", max_active_tasks=2) as dag:
        flaky() >> [flaky() for _ in range(100)] >> blocking()
        blocking()
    async with Engine(threads=1, delays=False) as engine:
        run = await engine.start(dag)
        for _ in range(turns):
            await asyncio.sleep(0)
        await run.cancel()
        assert run.state == "failed"
        assert set(run.states.values()) <= {"success", "failed", "skipped"}
        assert (await engine.run(dag)).state == "success"
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_closing_lets_running_tries_finish_and_starts_nothing():
    with DAG("closing") as dag:
        nap.override(task_id="short")(2) >> EmptyOperator(task_id="next")
        nap.override(task_id="long", retries=3)(600)

    async def main():
        async with Engine(grace_period=5) as engine:
            run = await engine.start(dag)
            await until(run, "long", "running")
        return run, now()

    run, closed_at = virtually(main())
    assert closed_at == 5
    assert run.states == {"short": "success", "next": "skipped", "long": "failed"}
    assert "interrupted" in run.reason


def test_a_run_whose_last_try_ends_within_the_grace_period_succeeds():
    async def main():
        async with Engine() as engine:
            run = await engine.start(dag_of(lambda: nap(2)))
            await until(run, "nap", "running")
        return run.state, now()

    assert virtually(main()) == ("success", 2)


def test_shutdown_returns_by_its_deadline_and_names_a_task_that_swallows_cancellation(caplog):
    released = asyncio.Event()

    @task
    async def stubborn():
        while not released.is_set():
            try:
                await released.wait()
            except asyncio.CancelledError:
                continue

    async def main():
        async with Engine(grace_period=3, cleanup_timeout=4) as engine:
            run = await engine.start(dag_of(stubborn))
            await until(run, "stubborn", "running")
        closed_at = now()
        released.set()
        await asyncio.sleep(1)
        return run, closed_at

    run, closed_at = virtually(main())
    assert closed_at == 7
    assert (run.state, run.states) == ("failed", {"stubborn": "failed"})
    assert "`stubborn`" in caplog.text


def test_clean_up_completes_under_a_cancelled_anyio_scope(loop_factory):
    steps = []

    async def main():
        @task
        async def holds_connection():
            try:
                scope.cancel()
                await asyncio.sleep(600)
            finally:
                for _ in range(5):
                    await asyncio.sleep(0)
                steps.append("closed")

        with anyio.CancelScope() as scope:
            async with Engine() as engine:
                await engine.run(dag_of(holds_connection))
        steps.append("left")

    run_on(loop_factory, main())
    assert steps == ["closed", "left"]


async def test_200_blocking_tasks_leave_the_hosts_threads_and_cancellation_alone():
    release, entered = threading.Event(), threading.Semaphore(0)

    @task
    def blocks():
        entered.release()
        release.wait()

    try:
        async with Engine() as engine:
            run = await engine.start(dag_of(*[blocks] * 200))
            for _ in range(32):
                await anyio.to_thread.run_sync(entered.acquire)
            assert list(run.states.values()).count("running") == 32
            assert list(run.states.values()).count("queued") == 168
            assert await asyncio.to_thread(lambda: "free") == "free"
            assert anyio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
            assert (await engine.run(dag_of(lambda: nap(0)))).state == "success"
            assert (await run.cancel()).state == "failed"
    finally:
        release.set()


@pytest.mark.parametrize(
    "error",
    [
        SystemExit(3),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        GeneratorExit(),
        StopIteration(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("timeout", [None, 60])
async def test_nothing_that_a_task_raises_escapes_its_try(engine, error, timeout):
    def throw(*_):
        raise error

    options = {"execution_timeout": timeout, "retries": 1, "on_failure_callback": throw}

    @task(**options)
    async def on_loop():
        throw()

    run = await engine.run(dag_of(on_loop, task(lambda: throw(), task_id="in_thread", **options)))
    assert run.states == {"on_loop": "failed", "in_thread": "failed"}
    assert [each.try_number for each in run.get_task_instances()] == [2, 2]


async def test_a_task_that_cancels_itself_only_fails(engine):
    @task
    async def suicidal():
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    with DAG("self") as dag:
        suicidal() >> nap.override(trigger_rule="all_done")(0)
    assert (await engine.run(dag)).states == {"suicidal": "failed", "nap": "success"}


async def test_each_line_is_in_its_own_tasks_log_and_the_hosts_in_none(capsys, caplog):
    logger = logging.getLogger("library")

    def speak(name):
        print("printed", name)
        print("complained", name, file=sys.stderr)
        logger.warning("logged %s", name)
        logger.info("below the host's level")

    @task
    async def on_loop(ti):
        await asyncio.sleep(0)
        speak(ti.task_id)

    @task
    def in_thread(ti):
        speak(ti.task_id)

    async with Engine() as engine:
        run = await engine.start(dag_of(*[on_loop, in_thread] * 500))
        spoken = 0
        async for _ in run.events():
            print("host")
            spoken += 1
    for instance in run.get_task_instances():
        name = instance.task_id
        assert instance.log == f"printed {name}\ncomplained {name}\nlogged {name}"
    assert capsys.readouterr() == ("host\n" * spoken, "")
    assert len(caplog.records) == 1000


async def test_two_engines_share_a_process_and_the_last_restores_the_streams():
    before = sys.stdout, sys.stderr, logging.getLogRecordFactory()
    dag = dag_of(task(lambda: print("hello"), task_id="speaks"))
    first, second = Engine(), Engine()
    await first.__aenter__()
    await second.__aenter__()
    await first.__aexit__(None, None, None)
    assert (await second.run(dag)).get_task_instance("speaks").log == "hello"
    await second.__aexit__(None, None, None)
    assert (sys.stdout, sys.stderr, logging.getLogRecordFactory()) == before


def test_the_hosts_configuration_is_untouched():
    result = python("""
        import asyncio, gc, logging, signal, sys, structlog

        def snapshot():
            loop = asyncio.get_running_loop()
            return (
                list(logging.root.handlers), logging.root.level, logging.getLoggerClass(),
                structlog.is_configured(), gc.get_threshold(), gc.isenabled(),
                [signal.getsignal(number) for number in signal.valid_signals()],
                loop._default_executor, loop.get_task_factory(), loop.get_exception_handler(),
                gc.get_freeze_count(), list(sys.meta_path), "airflow" in sys.modules,
            )

        async def main():
            import pendulum, dateutil.tz  # These add an import finder of their own.
            before = snapshot()
            from asyncflow import DAG, BashOperator, Engine, task
            with DAG("d") as dag:
                task(lambda: 1, task_id="f")()
                BashOperator(task_id="b", bash_command="echo {{ ds }}")
            async with Engine() as engine:
                assert (await engine.run(dag)).state == "success"
                assert snapshot() == before

        asyncio.run(main())
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_plain_run_imports_nothing_heavy():
    result = python("""
        import sys, asyncflow
        with asyncflow.DAG("d") as dag:
            asyncflow.task(lambda: 1, task_id="f")()
        assert asyncflow.run(dag).state == "success"
        heavy = {"pendulum", "jinja2", "structlog", "rich", "jsonschema", "croniter"}
        print(*heavy & sys.modules.keys())
    """)
    assert (result.stdout, result.stderr) == ("\n", "")


@pytest.mark.parametrize("shape", ["fan", "chain"])
async def test_the_loop_gets_its_turn(engine, shape):
    with DAG("busy") as dag:
        head = nap(0)
        tasks = [EmptyOperator(task_id=f"t{n}") for n in range(5000)]
        head >> tasks if shape == "fan" else chain(head, *tasks)
    events, most = [], 0
    engine.subscribe(events.append)
    run = await engine.start(dag)
    while run.state == "running":
        await asyncio.sleep(0)
        most = max(most, len(events))
        events.clear()
    assert run.state == "success"
    assert most < 200


async def test_memory_is_flat_over_100_000_runs(engine):
    dag = dag_of(lambda: EmptyOperator(task_id="only"))

    async def blocks_after(runs):
        for _ in range(runs):
            await engine.run(dag)
        gc.collect()
        return sys.getallocatedblocks()

    settled = await blocks_after(2000)
    assert await blocks_after(98_000) - settled < 1000


async def test_a_run_inside_a_task_keeps_its_own_logs():
    inner = dag_of(task(lambda: print("inner"), task_id="speaks"))

    @task
    async def outer():
        run = await run_once(inner)
        print("outer")
        return run.get_task_instance("speaks").log

    run = await run_once(dag_of(outer))
    assert run.get_task_instance("outer").log == "outer\nReturned 'inner'"


async def test_bytes_that_a_task_writes_are_in_its_log_masked(capfd):
    def write():
        out = sys.stdout.buffer
        for byte in f"é {Variable.get('api_token')}\n".encode():
            out.write(bytes([byte]))

    done = await run_task(task(write), variables={"api_token": "Kw1xabc"})
    assert done.tries[0].output[0].text == "é ***" and capfd.readouterr().out == ""
