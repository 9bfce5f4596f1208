"""What only a PostgreSQL store has: leases, outages, and being copied into."""

import asyncio
import gc
import json
import secrets
import shutil
import signal
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from anyio.from_thread import start_blocking_portal

from asyncflow import (
    DAG,
    Asset,
    AssetWatcher,
    BaseTrigger,
    DefinitionError,
    Engine,
    Scheduler,
    Setting,
    Store,
    StoreError,
    Variable,
    load_dags,
    task,
)
from tests.engine.stored import faults
from tests.engine.stored.test_processes import gated
from tests.support import (
    COMMAND,
    command,
    eventually,
    run_once,
    run_task,
    stored_bytes,
    until,
    write,
)

SYNC = b"S\0\0\0\x04"  # The message that ends a pipeline, and so commits.
FIXTURES = Path(__file__).with_name("fixtures")


def test_three_engines_through_four_faults(postgres_programs, tmp_path):
    assert faults.trial(tmp_path, 60)["runs"] >= 60


class Cable:
    """Between an engine and the database. It can be cut, or lose the answer to one commit."""

    then_stays_cut = False

    def __init__(self, port):
        self.port, self.writers, self.is_cut, self.loses_answer_to = port, set(), False, None

    def cut(self):
        self.is_cut = True
        for writer in self.writers:
            writer.transport.abort()

    async def connect(self, reader, writer):
        if self.is_cut:
            return writer.transport.abort()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers |= {writer, far_writer}
        is_armed = is_doomed = False

        async def carry(source, target):
            nonlocal is_armed, is_doomed
            with suppress(OSError):
                while (data := await source.read(65536)) and not (is_doomed and target is writer):
                    if self.loses_answer_to and self.loses_answer_to in data and source is reader:
                        self.loses_answer_to, is_armed = None, True
                    if is_armed and source is reader and data.endswith(SYNC):
                        is_doomed, self.is_cut = True, self.then_stays_cut
                    target.write(data)
            target.close()
            if is_doomed and self.then_stays_cut:
                self.cut()

        return await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


@pytest.fixture
def cable(database, postgres_server):
    """It has a loop of its own, as an engine reads without giving its loop a turn."""

    @asynccontextmanager
    async def laid():
        async with await asyncio.start_server(made.connect, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            made.url = database.replace(f":{made.port}/", f":{port}/") + "?sslmode=disable"
            yield
            made.cut()

    made = Cable(postgres_server.port)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(laid()):
        made.pull = lambda: portal.call(made.cut)
        yield made


async def test_a_commit_whose_answer_is_lost_is_kept_once(cable):
    async def speak():
        cable.loses_answer_to = b"only once"
        print("only once")

    with DAG("spoken") as dag:
        task(speak)() >> task(lambda: "after", task_id="next")()
    async with Engine(store=cable.url) as engine:
        run = await engine.run(dag, run_id="r")
        assert (run.state, cable.loses_answer_to) == ("success", None)
    async with Engine(store=cable.url) as engine:
        stored = await engine.get_run("spoken", "r")
        assert stored.get_task_instance("speak").log == "only once"
        assert [e.number async for e in stored.events()] == [e.number async for e in run.events()]


async def test_a_run_whose_creation_was_never_answered_is_made_once(cable, database):
    with DAG("once") as dag:
        task(lambda: None, task_id="charge")()
    async with (
        Engine(store=cable.url, lease=1) as engine,
        Engine(dags=[dag], store=database) as rival,
    ):
        ended = rival.events()
        cable.loses_answer_to, cable.then_stays_cut = b"unheard", True
        starting = asyncio.create_task(engine.run(dag, conf={"word": "unheard"}))
        async for event in ended:
            if (event.task_id, event.state) == (None, "success"):
                break
        cable.is_cut = False
        assert ((await starting).run_id, len(rival.store.list_runs())) == (event.run_id, 1)


async def test_a_long_outage_loses_no_run_callback_or_watcher(cable):
    class Watches(BaseTrigger):
        async def run(self):
            watching.put_nowait("on")
            try:
                yield await asyncio.Future()
            finally:
                watching.put_nowait("off")

    watching, called, early, late = asyncio.Queue(), [], asyncio.Event(), asyncio.Event()
    with DAG("gated", on_success_callback=called.append) as ends:
        task(early.wait)()
    goes_on = gated(late)
    goes_on.get_task("wait").on_interrupt = "rerun"
    watcher = DAG("watcher", schedule=Asset("a", watchers=[AssetWatcher("w", Watches())]))
    clock = DAG("clock", schedule=timedelta(seconds=0.1))
    async with Engine(store=cable.url, lease=1) as engine, Scheduler(engine, [watcher, clock]):
        for dag, run_id in (ends, "ends"), (goes_on, "goes_on"):
            await until(await engine.start(dag, run_id=run_id), "wait", "running")
        assert await watching.get() == "on"
        cable.pull()
        early.set()
        assert await watching.get() == "off"
        gc.collect()
        late.set()
        cable.is_cut = False
        await engine.join()
        assert [run.state for run in engine.store.list_runs("gated")] == ["success"] * 2
        assert (len(called), await watching.get()) == (1, "on")


async def test_a_long_asset_uri_is_stored(store):
    asset = Asset("long", f"s3://bucket/{secrets.token_hex(1500)}")
    with DAG("long") as dag:
        reads = task(lambda inlet_events: len(inlet_events[asset]), task_id="reads", inlets=[asset])
        task(lambda: None, task_id="makes", outlets=[asset])() >> reads()
    assert (await run_once(dag, store=store)).result("reads") == 1


async def test_a_restart_of_the_database_interrupts_nothing(database, postgres_server):
    gate, is_down = asyncio.Event(), asyncio.Event()

    async def wait():
        await gate.wait()
        return await asyncio.to_thread(lambda: is_down.set() or Variable.get("word"))

    with DAG("through") as dag:
        task(lambda word: word * 2, task_id="twice")(task(wait)())
    Store(database).put("variable", {"word": Setting("ha")})
    async with Engine(store=database) as engine:
        await until(run := await engine.start(dag), "wait", "running")
        postgres_server.stop()
        try:
            gate.set()
            late = asyncio.create_task(engine.run(DAG("empty")))
            await is_down.wait()
        finally:
            postgres_server.start()
        assert ((await run.wait()).result("twice"), (await late).state) == ("haha", "success")
        assert [each.try_number for each in run.get_task_instances()] == [1, 1]


@pytest.mark.parametrize("has_rival", [True, False])
async def test_an_engine_that_is_cut_off_stops_its_tries(cable, database, has_rival):
    stopped, calls = asyncio.Event(), []

    @task(on_interrupt="rerun")
    async def work(ti=None):
        calls.append(ti.try_number)
        try:
            await asyncio.sleep(3600 * (ti.try_number == 1))
        finally:
            stopped.set()
        return stopped.is_set()

    with DAG("cut") as dag:
        work()
    async with Engine(store=cable.url, lease=1) as engine:
        await until(run := await engine.start(dag, run_id="r"), "work", "running")
        async with Engine(dags=[dag] * has_rival, store=database) as rival:
            cable.pull()
            await stopped.wait()
            assert calls == [1] and "cannot be" in str(engine.store_error)
            with pytest.raises(StoreError):
                await engine.update_asset("refused")
            if has_rival:
                assert (await (await rival.get_run("cut", "r")).wait()).state == "success"
            cable.is_cut = False
            assert ((await run.wait()).state, calls) == ("success", [1, 2])
            states = [event.state async for event in run.events() if event.task_id]
            assert states == ["running", "up_for_retry", "running", "success"]
            assert (await engine.run(DAG("empty"))).state == "success"


async def test_an_engine_that_wakes_past_its_lease_commits_nothing(tmp_path, database, spawn):
    file = write(
        tmp_path / "sleeper.py",
        f"""
        import os, signal
        from asyncflow import DAG, Variable, task

        @task(retries=1)
        async def freeze(ti=None):
            if ti.try_number == 1:
                open({str(tmp_path / "frozen")!r}, "x").close()
                os.kill(os.getpid(), signal.SIGSTOP)
                Variable.set("late", "write")
            return ti.try_number

        @task
        def below(number):
            with open({str(tmp_path / "ledger")!r}, "a") as file:
                print(number, file=file)

        with DAG("sleeper"):
            below(freeze())
        """,
    )
    frozen = spawn([*COMMAND, "run", file, "--store", database, "--run-id", "r", "--lease=1"])
    await eventually((tmp_path / "frozen").exists)
    async with Engine(dags=load_dags(file), store=database) as engine:
        assert (await (await engine.get_run("sleeper", "r")).wait()).result("freeze") == 2
        frozen.send_signal(signal.SIGCONT)
        assert await asyncio.to_thread(frozen.wait) == 0
        await (run := await engine.get_run("sleeper", "r")).refresh()
        assert (run.result("freeze"), engine.store.get("variable", "late")) == (2, None)
    assert (tmp_path / "ledger").read_text() == "2\n"


async def test_a_store_that_refuses_writes_stops_new_tries_until_it_is_mended(database, caplog):
    dag, reported = gated(gate := asyncio.Event()), asyncio.Event()
    caplog.handler.addFilter(lambda record: reported.set() or True)
    async with Engine(store=database) as engine:
        await until(run := await engine.start(dag), "wait", "running")
        with psycopg.connect(database, autocommit=True) as db:
            db.execute("ALTER TABLE asyncflow.tries ADD CONSTRAINT no_room CHECK (false) NOT VALID")
            gate.set()
            await reported.wait()
            assert "no_room" in str(engine.store_error) and run.states["last"] != "success"
            db.execute("ALTER TABLE asyncflow.tries DROP CONSTRAINT no_room")
        assert ((await run.wait()).state, engine.store_error) == ("success", None)


async def test_output_with_a_nul_is_stored(database):
    await run_task(task(lambda: print("a\0b") or "c\0d", task_id="say"), store=database)
    assert command("logs", "one", "say", "--store", database).stdout.startswith("a\\x00b\n")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("CREATE SCHEMA asyncflow; CREATE TABLE asyncflow.notes ()", "is not a store"),
        ("UPDATE asyncflow.format SET version = 999", "newer asyncflow"),
    ],
)
def test_what_is_not_a_store_of_ours_is_refused_untouched(database, sql, message):
    if "format" in sql:
        Store(database).close()
    with psycopg.connect(database, autocommit=True) as db:
        db.execute(sql)
    before = stored_bytes(database)
    with pytest.raises(StoreError, match=message):
        Store(database)
    assert stored_bytes(database) == before


@pytest.mark.parametrize("password", ["s3cret", "s3@cret", "s3/cret", "s3%cret"])
def test_no_error_shows_the_password(postgres_server, password):
    url = f"postgresql://bench:{password}@127.0.0.1:{postgres_server.port}/postgres"
    done = command("runs", "list", "--store", url)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "cret" not in done.stderr


def test_other_ways_to_name_a_database_are_refused(database):
    with pytest.raises(DefinitionError, match="as text"):
        Store(Path(database))
    assert "SEKRET" not in command("runs", "list", "--store", "host=db password=SEKRET").stderr


async def test_an_engine_without_the_stores_key_does_not_start(database, tmp_path, monkeypatch):
    await run_once(DAG("empty"), store=database)
    key = Store(database).seal.key_file.read_text()
    monkeypatch.setenv("ASYNCFLOW_HOME", str(tmp_path / "another machine"))
    with pytest.raises(StoreError, match="ASYNCFLOW_SECRET_KEY is not set"):
        await run_once(DAG("empty"), store=database)
    assert command("runs", "show", "empty", "--store", database).returncode == 0
    monkeypatch.setenv("ASYNCFLOW_SECRET_KEY", key)
    assert (await run_once(DAG("empty"), store=database)).state == "success"


async def test_a_store_is_copied_only_from_rest_and_into_an_empty_one(tmp_path, database):
    file = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy") / "state.db"
    async with Engine(store=file) as engine:
        await engine.run(DAG("empty"))
        assert "An engine is using" in command("copy-store", file, database).stderr
    assert json.loads(command("copy-store", file, database, "--json").stdout)["rows"]["runs"] == 3
    for words in ("runs", "show", "kept", "ended"), ("runs", "list"), ("logs", "kept", "last"):
        old, new = (command(*words, "--store", store).stdout for store in (file, database))
        assert old == new
    assert (await run_once(DAG("new"), store=database)).state == "success"
    assert "is not empty" in command("copy-store", file, database).stderr
