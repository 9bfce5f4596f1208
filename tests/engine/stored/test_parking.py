"""Runs that only wait leave memory, and come back as they were."""

import asyncio
import gc
import threading
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property, partial
from tempfile import mkdtemp
from types import SimpleNamespace as Holder

import pytest

from asyncflow import (
    DAG,
    Asset,
    AsyncClient,
    BaseOperator,
    Engine,
    Limit,
    Resource,
    Scheduler,
    TimeDeltaTrigger,
    Variable,
    WaitSensor,
    get_current_context,
    mask_secret,
    task,
    wait_for_signal,
)
from asyncflow.engine.api.engine import internals_of
from asyncflow.engine.state.run import RunState
from asyncflow.engine.stored import parking
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.secrets import mask
from asyncflow.store import survey
from tests.support import client_of, eventually, until

SOON = 0.7


def story(events):
    return [(e.task_id, e.map_index, e.try_number, e.state, e.data) for e in events]


async def events_of(run):
    return story([each async for each in run.events()])


class Defers(BaseOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=SOON)), method_name="end")

    def end(self, context, event):
        return "woken"


@task(retries=1, retry_delay=SOON)
async def flaky(ti):
    return 1 / (ti.try_number - 1)


@task(on_interrupt="rerun")
async def dozes(ti):
    ti.emit("before")
    await ti.sleep(SOON)
    ti.emit("after")


TIMERS = {
    "a signal's timeout": lambda: wait_for_signal("paid", timeout=SOON, soft_fail=True),
    "a retry": flaky,
    "a sensor": lambda: WaitSensor(task_id="wait", time_to_wait=timedelta(seconds=SOON)),
    "a trigger": lambda: Defers(task_id="defers"),
    "a sleep": dozes,
}


@pytest.mark.parametrize("name", TIMERS)
async def test_a_timer_wakes_it_with_no_more_tries_or_events(store, parked, name):
    with DAG("d") as dag:
        TIMERS[name]()
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.start(dag, run_id="parked")
        await parked(engine)
        kept = await engine.run(dag)
        await engine.join()
        assert await events_of(await engine.get_run(dag, "parked")) == await events_of(kept)


async def test_any_engine_that_has_its_dag_wakes_it_for_a_signal_or_a_message(store, parked):
    ran = Counter()

    @task
    async def charge():
        ran["charge"] += 1

    @task(on_interrupt="rerun")
    async def talk(paid, ti):
        await charge.call()
        return paid, await ti.receive("note"), ti.try_number

    def is_freed():
        gc.collect()
        return not any(type(e) is RunState and e.info.dag is dag for e in gc.get_objects())

    with DAG("d") as dag:
        talk(wait_for_signal("paid"))
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.start(dag, run_id="r")
        await parked(engine)
    async with AsyncClient(store) as client, Engine(store=store, dags=[dag]) as engine:
        await asyncio.sleep(0)
        assert not (await engine.get_run(dag, "r")).is_running_here
        await client.signal("d", "r", "paid", 8)
        await until(await client.get_run("d", "r"), "ti.receive", "up_for_reschedule")
        await parked(engine)
        await eventually(is_freed)  # A read that is under way may hold it for a moment.
        await engine.send(dag, "r", "note", "hello")
        assert await (await client.get_run("d", "r")).wait("talk") == (8, "hello", 1)
    assert ran == {"charge": 1}


async def test_a_stream_is_parked_and_gives_each_item_once(store, parked):
    seen = []

    @task(on_interrupt="rerun")
    async def notes(ti):
        for _ in range(4):
            yield await ti.receive("note")

    @task
    async def file(notes):
        seen.append(notes)

    with DAG("d") as dag:
        file.expand(notes=notes().batch(3))
    async with Engine(store=store, dags=[dag]) as engine, AsyncClient(store) as client:
        await engine.start(dag, run_id="r")
        for number, note in enumerate("aaba"):
            async for event in (await client.get_run("d", "r")).events():
                if (event.map_index, event.state) == (number, "up_for_reschedule"):
                    break
            await parked(engine)
            await engine.send(dag, "r", "note", note)
        run = await engine.get_run(dag, "r")
        assert await run.wait("notes") == [*"aaba"]
        assert run.get_task_instance("notes").try_number == 1
    assert seen == [[*"aab"], ["a"]]


async def test_a_woken_stream_loses_no_item_that_equals_an_earlier_one(store, parked):
    jobs = ["rebuild"]

    @task(on_interrupt="rerun")
    async def pop_jobs(ti):
        for _ in range(2):
            while jobs:
                yield jobs.pop()
            if await ti.receive("more"):
                jobs.append("rebuild")

    with DAG("d") as dag:
        pop_jobs()
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.start(dag, run_id="r")
        await parked(engine)
        run = await engine.get_run(dag, "r")
        for more in True, False:
            await engine.send(dag, "r", "more", more)
        assert await run.wait("pop_jobs") == ["rebuild", "rebuild"]


async def test_waking_runs_no_failed_call_again_and_undoes_no_timeout(store, parked):
    charges = []

    @task
    async def charge():
        charges.append(1)
        raise ConnectionError

    @task(on_interrupt="rerun")
    async def dun(ti):
        waits = ti.receive("paid"), ti.receive("discount", timeout=0), charge.call()
        return [type(e).__name__ for e in await asyncio.gather(*waits, return_exceptions=True)]

    with DAG("d") as dag:
        dun()
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.start(dag, run_id="r")
        await parked(engine)
        for name in "discount", "paid":
            await engine.send(dag, "r", name, "text")
        ends = await (await engine.get_run(dag, "r")).wait("dun")
    assert (ends, charges) == (["str", "TimeoutError", "CallFailed"], [1])


@pytest.mark.parametrize("executor", ["local", "process"])
async def test_a_timeout_and_a_later_hook_keep_no_task_in_memory(
    store_file, tmp_path, parked, executor
):
    def after(context, result):
        note_down.function(tmp_path / context["ti"].task_id)

    async def talk(ti):
        return await ti.receive("note")

    with DAG("d", default_args={"post_execute": after}) as dag:
        task(talk, on_interrupt="rerun", execution_timeout=1000, executor=executor)()
        wait_for_signal("go")
    async with Engine(store=store_file, dags=[dag]) as engine:
        await engine.start(dag, run_id="r")
        await parked(engine)
        await engine.signal(dag, "r", "go")
        await engine.send(dag, "r", "note", "text")
        assert (await engine.run(dag, run_id="r")).result("talk") == "text"
    assert [(tmp_path / name).read_text() for name in dag.task_ids] == ["called "] * 2


@pytest.mark.parametrize("option", ["execution_timeout", "total_timeout"])
async def test_a_parked_task_s_timeout_goes_on(store, parked, option):
    async def talk(ti):
        starts.append(ti.try_number)
        ti.xcom_push("job", "j-1")
        await ti.receive("note")

    starts = []
    with DAG("d") as dag:
        task(talk, on_interrupt="rerun", **{option: SOON})()
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.start(dag, run_id="r")
        await parked(engine)
        async with AsyncClient(store) as client:
            assert (await (await client.get_run("d", "r")).wait()).state == "failed"
        end = (await engine.get_run(dag, "r")).get_task_instance("talk")
    assert (starts, end.xcoms, f"{SOON:g} s" in end.reason) == ([1], {"job": "j-1"}, True)


async def test_the_time_that_a_task_was_parked_counts_towards_its_timeout(store_file, parked):
    @task(on_interrupt="rerun", execution_timeout=1000)
    async def talk(ti):
        await ti.sleep(SOON)
        return current_try.get().time_left()

    with DAG("d") as dag:
        talk()
    async with Engine(store=store_file, dags=[dag]) as engine:
        await engine.start(dag, run_id="r")
        await parked(engine)
        await eventually(lambda: engine.store.list_runs(state="success"))
        assert (await engine.get_run(dag, "r")).result("talk") <= 1000 - SOON + 0.01


@pytest.mark.parametrize("is_gone_first", [True, False])
async def test_it_is_cancelled_from_outside_when_its_dag_goes(store, parked, is_gone_first):
    with DAG("d") as dag:
        wait_for_signal("paid")
    async with Engine(store=store) as engine, Scheduler(engine) as scheduler:
        await scheduler.add([dag])
        await engine.start(dag, run_id="r")
        await parked(engine)
        async with AsyncClient(store) as client:
            run = await client.get_run("d", "r")
            if is_gone_first:
                scheduler.remove("d")
            cancel = asyncio.ensure_future(run.cancel())
            await asyncio.sleep(0)
            scheduler.remove("d")
            assert (await cancel).was_cancelled


async def test_a_deadline_and_a_start_wake_it(store, parked):
    with DAG("d") as dag:
        wait_for_signal("paid")
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.start(dag, run_id="r", start_at=SOON, timeout=SOON)
        await parked(engine)
        await engine.join()
        assert (await engine.get_run(dag, "r")).reason == f"the run timed out after {SOON} s"


async def test_no_signal_is_lost_as_its_run_is_parked(store, parked):
    with DAG("d") as dag:
        wait_for_signal("first") >> wait_for_signal("second")
    async with AsyncClient(store) as client, Engine(store=store, dags=[dag]) as engine:

        async def steer(number):
            await engine.start(dag, run_id=f"r{number}")
            for name in "first", "second":
                await asyncio.sleep(number * parking.QUIET / 10)
                await (client if number % 2 else engine).signal("d", f"r{number}", name)

        await asyncio.gather(*map(steer, range(40)))
        await engine.join()
        assert len(await client.list_runs(state="success", limit=100)) == 40


def capped(ran):
    @task
    async def begin(run_id):
        ran.append(run_id)

    with DAG("d", max_active_runs=2) as dag:
        begin() >> wait_for_signal("go")
    return dag


async def test_it_keeps_its_room_under_max_active_runs(store, parked):
    dag = capped(ran := [])
    async with Engine(store=store, dags=[dag]) as engine:
        for name in "abc":
            await engine.start(dag, run_id=name)
        await parked(engine, but=1)
        third = await engine.get_run(dag, "c")
        assert ran == ["a", "b"] and "max_active_runs (2)" in third.reason
    async with Engine(store=store, dags=[dag]) as engine:
        fourth = await engine.start(dag, run_id="d")
        await eventually(lambda: "max_active_runs (2)" in fourth.reason)
        await engine.signal(dag, "b", "go")  # It needs no room, though two runs wait for some.
        await eventually(lambda: len(ran) == 3)
        await parked(engine, but=1)
        assert ran == ["a", "b", "c"] and fourth.state == "queued"


@pytest.mark.parametrize("who", ["its engine", "a client"])
async def test_its_room_is_free_once_it_is_cancelled_and_a_retry_queues_again(store, parked, who):
    dag = capped(ran := [])
    async with AsyncClient(store) as client, Engine(store=store, dags=[dag]) as engine:
        for name in "abc":
            await engine.start(dag, run_id=name)
        await parked(engine, but=1)
        await (await (client if who == "a client" else engine).get_run("d", "a")).cancel()
        await eventually(lambda: ran == ["a", "b", "c"])
        await parked(engine)
        await (first := await engine.get_run(dag, "a")).retry()
        await eventually(lambda: "max_active_runs (2)" in first.reason)
        await engine.signal(dag, "c", "go")
        await eventually(lambda: first.state == "running")


async def test_a_secret_that_it_has_named_is_masked_wherever_it_wakes(store, parked):
    @task
    async def name_it():
        mask_secret("a secret of this run")

    @task
    async def say_it():
        print("it is a secret of this run")

    with DAG("d") as dag:
        name_it() >> wait_for_signal("go") >> say_it()
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.start(dag, run_id="r", conf={"n": 1})
        await parked(engine)
    del engine
    gc.collect()
    assert mask("a secret of this run") != "***"
    async with Engine(store=store, dags=[dag]) as engine:
        await engine.signal(dag, "r", "go")
        run = await engine.run(dag, run_id="r")
        assert run.conf == {"n": 1} and "it is ***" in run.get_task_instance("say_it").log


async def test_it_stays_while_it_has_what_a_store_cannot_keep(store, parked):
    @task
    async def at_work(gate=Resource()):
        await gate.wait()

    @task
    async def cannot_be_replayed(ti):
        await ti.receive("note")

    class Killable(BaseOperator):
        async def execute(self, context):
            await context["ti"].receive("note")

        def on_kill(self):
            pass

    def dag_of(dag_id, first=None, limit=None):
        with DAG(dag_id) as dag:
            (first and first()), wait_for_signal("go", limit=limit)
        return dag

    plain, unknown = dag_of("plain"), dag_of("unknown")
    others = [dag_of(each.task_id, each) for each in (at_work, cannot_be_replayed)]
    hooked = cannot_be_replayed.override(on_interrupt="rerun", on_execute_callback=id)
    others.append(dag_of("hooked", hooked))
    others.append(dag_of("killable", lambda: Killable(task_id="t", on_interrupt="rerun")))
    others.append(dag_of("limited", limit=Limit(concurrency=1)))
    options = {"resources": {"gate": asyncio.Event()}, "grace_period": 0}
    async with Engine(store=store, dags=[plain, *others], **options) as engine:
        held = await engine.start(plain)
        await engine.start(plain, resources={"token": object()})
        for dag in unknown, *others:
            await engine.start(dag)
        await engine.start(plain, run_id="only_this_one")
        await parked(engine, but=8)
        await asyncio.sleep(parking.QUIET * 4)
        assert len(internals_of(engine).active_runs()) == 8 and held.is_running_here


async def test_a_run_keeps_its_room_from_one_engine_to_the_next(store):
    begun, may_end = [], asyncio.Event()
    with DAG("d", max_active_runs=1) as dag:

        @task(on_interrupt="rerun")
        async def work(run_id):
            begun.append(run_id)
            await may_end.wait()

        work()
    async with Engine(store=store, dags=[dag]) as stays:
        async with Engine(store=store, dags=[dag], grace_period=0) as leaves:
            await leaves.start(dag, run_id="first")
            await eventually(lambda: begun)
            second = await stays.start(dag, run_id="second")
            await eventually(lambda: "max_active_runs" in second.reason)
        await eventually(lambda: len(begun) == 2)
        may_end.set()
        await second.wait()
    assert begun == ["first", "first", "second"]


async def in_a_timeout(ti):
    async with asyncio.timeout(1000):
        await ti.receive("a")


async def from_a_generator(wait, ti):
    async def messages():
        yield await wait(ti)

    return [each async for each in messages()]


async def under_except(ti):
    try:
        await ti.receive("a")
    except (TimeoutError, asyncio.InvalidStateError):
        return "late"
    except Exception as error:
        return error


async def under_finally(ti):
    try:
        try:
            await ti.receive("a")
        except TimeoutError:
            return "late"
    finally:
        ti.emit("cleaned up")


async def catching_a_cancel(ti):
    try:
        await ti.receive("a")
    except TimeoutError:
        return "late"
    except asyncio.CancelledError:
        ti.emit("cleaned up")
        raise


async def in_a_loop(ti, holds_lock):
    def rows():
        if holds_lock:
            with threading.Lock():
                yield 1
        yield 2

    sources = {"rows": rows()}
    for _ in sources["rows"]:
        await ti.receive("a")


async def with_state(ti):
    await get_current_context()["task_state_store"].aset("asked", True)
    await ti.receive("a")


async def with_a_variable(ti):
    Variable.set("status", "asked")
    await ti.receive("a")


async def borrowing(ti):
    (pool := asyncio.Queue()).put_nowait("connection")
    connection = await pool.get()
    await ti.receive("a")
    pool.put_nowait(connection)


async def give_back(pool):
    await pool.put("connection")


async def through_a_helper(ti, pool):
    await ti.receive("a")
    await give_back(pool)


class Workplace:
    @cached_property
    def folder(self):
        return mkdtemp()


@dataclass
class Job:
    folder: str = field(default_factory=mkdtemp)


MAKERS = {"disk": partial(mkdtemp, prefix="job")}


async def reading_state(ti):
    await get_current_context()["task_state_store"].aget("asked")
    await ti.receive("a")


async def reading_a_watermark(ti):
    await get_current_context()["asset_state_store"].aget("watermark")
    await ti.receive("a")


async def beside(ti, start):
    background = start(asyncio.get_running_loop())
    await ti.receive("a")
    return background


BACKGROUND = set()


def in_a_global_set(loop):
    BACKGROUND.add(started := loop.create_task(asyncio.sleep(900)))
    started.add_done_callback(BACKGROUND.discard)


def in_a_thread(loop):
    threading.Thread(target=threading.Event().wait, args=[900]).start()


def race(ti, other, **options):
    racers = [asyncio.ensure_future(each) for each in (ti.receive("a"), other)]
    return asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED, **options)


WAITS = {
    "receive": (lambda ti: ti.receive("a", timeout=1000), True),
    "gather": (lambda ti: asyncio.gather(ti.receive("a"), ti.sleep(1000)), True),
    "a race with ti.sleep": (lambda ti: race(ti, ti.sleep(1000)), True),
    "a race with asyncio.sleep": (lambda ti: race(ti, asyncio.sleep(1000)), False),
    "a race with a timeout": (lambda ti: race(ti, ti.sleep(1000), timeout=900), False),
    "wait_for": (lambda ti: asyncio.wait_for(ti.receive("a"), 1000), False),
    "timeout": (in_a_timeout, False),
    "except": (under_except, True),
    "finally": (under_finally, False),
    "a caught cancel": (catching_a_cancel, False),
    "a loop": (lambda ti: in_a_loop(ti, holds_lock=False), True),
    "a generator's lock": (lambda ti: in_a_loop(ti, holds_lock=True), False),
    "a state that it has set": (with_state, False),
    "a Variable": (with_a_variable, False),
    "a borrowed connection": (borrowing, False),
    "a helper's connection": (lambda ti: through_a_helper(ti, asyncio.Queue()), False),
    "a property's folder": (lambda ti: beside(ti, lambda loop: Workplace().folder), False),
    "a field's folder": (lambda ti: beside(ti, lambda loop: Job()), False),
    "a maker's folder": (lambda ti: beside(ti, lambda loop: MAKERS["disk"]()), False),
    "an unused property": (lambda ti: beside(ti, lambda loop: Workplace()), True),
    "a state that it has read": (reading_state, True),
    "an asset's state": (reading_a_watermark, False),
    "a task": (lambda ti: beside(ti, lambda loop: [loop.create_task(asyncio.sleep(900))]), False),
    "a timer": (lambda ti: beside(ti, lambda loop: loop.call_later(900, int)), False),
    "a task elsewhere": (lambda ti: beside(ti, in_a_global_set), False),
    "a future": (lambda ti: beside(ti, lambda loop: loop.create_future()), False),
    "a thread": (lambda ti: beside(ti, lambda loop: threading.current_thread()), False),
    "another call": (lambda ti: beside(ti, lambda loop: loop.create_task(ti.sleep(900))), True),
    "a client's own": (lambda ti: beside(ti, lambda loop: Holder(it=loop.create_future())), True),
    "a generator": (lambda ti: from_a_generator(partial(wait_as, "gather"), ti), True),
    "a generator's timeout": (lambda ti: from_a_generator(in_a_timeout, ti), False),
}


def wait_as(how, ti):
    return globals()["WAITS"][how][0](ti)  # Or the engine would see all that any of them does.


async def test_a_task_is_parked_only_if_its_code_cannot_tell(store_file, parked):
    with DAG("d") as dag:

        @task(on_interrupt="rerun", inlets=[Asset("source")])
        async def wait(ti, dag_run):
            await wait_as(dag_run.conf["how"], ti)

        wait()
    async with Engine(store=store_file, dags=[dag], grace_period=0) as engine:
        for how in sorted(WAITS, key=lambda how: WAITS[how][1]):  # Those that stay come first.
            await engine.start(dag, conf={"how": how}, labels={"how": how})
        await parked(engine, but=sum(not parks for _, parks in WAITS.values()))
        runs = await engine.store.alist_runs(limit=len(WAITS))
    found = {run.labels["how"]: run.is_parked for run in runs}
    assert found == {how: is_parked for how, (_, is_parked) in WAITS.items()}


@task
def note_down(path):
    with open(path, "a") as file:
        file.write("called ")


@task(on_interrupt="rerun")
async def wait_abroad(ti, dag_run):
    await note_down.call(dag_run.conf["path"])
    how = dag_run.conf["how"]
    await (beside(ti, in_a_thread) if how == "thread" else wait_as(how, ti))
    return ti.try_number


async def test_a_task_in_a_worker_is_parked_likewise(store_file, tmp_path, abroad, parked):
    with DAG("d") as dag:
        wait_abroad()
    async with Engine(store=store_file, dags=[dag], grace_period=0, **abroad) as engine:
        stay = "timeout", "thread", "a task elsewhere", "a Variable", "a state that it has set"
        for how in *stay, "receive":
            await engine.start(
                dag, conf={"how": how, "path": str(tmp_path / how)}, run_id=how.split()[-1]
            )
        await parked(engine, but=len(stay))
        assert [run.run_id for run in await engine.store.alist_runs() if run.is_parked] == [
            "receive"
        ]
        await engine.send(dag, "receive", "a", 1)
        assert await (await engine.get_run(dag, "receive")).wait("wait_abroad") == 1
    assert (tmp_path / "receive").read_text() == "called "


async def test_runs_that_sleep_hide_none_that_waits_for_a_person(store, parked, monkeypatch):
    monkeypatch.setattr(survey, "MOST_LOOKED_AT", 2)
    with DAG("asks") as asks:
        wait_for_signal("paid", timeout=3600)
    with DAG("sleeps") as sleeps:
        WaitSensor(task_id="wait", time_to_wait=timedelta(hours=1))
    async with Engine(store=store, dags=[asks, sleeps]) as engine:
        await engine.start(asks, run_id="left-memory")
        held = await engine.start(asks, run_id="in-memory")
        for _ in range(3):
            await engine.start(sleeps)
        await parked(engine, but=1)
        page = (await client_of(engine).get("/attention/waiting")).text
        assert "left-memory" in page and held.run_id in page
