"""What a store keeps, what it refuses, and how it behaves when it cannot be written."""

import asyncio
import enum
import logging
import sqlite3
import stat
from collections import Counter, deque, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit
from uuid import UUID
from zoneinfo import ZoneInfo

import pendulum
import pydantic
import pytest
import structlog

from asyncflow import (
    DAG,
    BashOperator,
    Connection,
    EmptyOperator,
    Engine,
    RunConflict,
    Scheduler,
    Setting,
    Store,
    StoreError,
    Variable,
    register_type,
    task,
)
from tests.support import command, python, run_once, run_task, stored_bytes, until

only_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
Pair = namedtuple("Pair", "left right")


class Colour(enum.Enum):
    RED = 1


@dataclass(frozen=True)
class Point:
    x: tuple


class Model(pydantic.BaseModel):
    when: datetime
    point: Point


@dataclass
class Derived:
    side: int

    def __post_init__(self):
        self.area = self.side**2


class Private(pydantic.BaseModel):
    _count: int = 0


async def read_back(store, run):
    async with Engine(store=store) as engine:
        return await engine.get_run(run.dag_id, run.run_id)


async def test_values_keep_their_types(store):
    values = [
        None,
        True,
        2**70,
        -1.5,
        float("inf"),
        "é\udcff",
        b"\0",
        (1, [2, (3,)]),
        {1, 2},
        frozenset("a"),
        {1: 2, (3,): 4},
        {"sealed": 1},
        Decimal("1.10"),
        UUID(int=5),
        Path("/a"),
        deque([1], 3),
        Counter("aab"),
        date(2024, 3, 4),
        datetime(2024, 3, 4, 5),
        datetime(2024, 3, 4, tzinfo=UTC),
        timedelta(-1, 2, 3),
        datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
        pendulum.datetime(2024, 3, 4, tz="Asia/Seoul"),
        pendulum.duration(months=1, days=9, hours=2),
        pendulum.datetime(2024, 3, 4) - pendulum.datetime(2024, 1, 1),
        Pair(1, (2,)),
        Colour.RED,
        Point((1,)),
        Model(when=datetime(2024, 3, 4), point=Point((1,))),
    ]
    with DAG("values") as dag:
        task(lambda: values, task_id="make")()
    run = await run_once(dag, {"pair": (1, 2)}, store=store)
    for each in run, await read_back(store, run):
        assert list(map(repr, each.result("make"))) == list(map(repr, values))
        assert each.conf == {"pair": (1, 2)}


async def test_an_unknown_type_fails_its_task_until_it_is_registered(store):
    class Money:
        def __init__(self, cents):
            self.cents = cents

    def build():
        task(lambda: [Money(5)], task_id="make")()

    assert ".Money`" in (await run_task(build, store=store)).reason
    register_type(Money, lambda money: money.cents, Money, name=f"money {id(Money)}")
    assert (await run_task(build, store=store)).xcoms["return_value"][0].cents == 5


async def test_records_keep_the_attributes_that_are_no_fields(store):
    model = Private()
    model._count = 5
    record = await run_task(task(lambda: (Derived(3), model), task_id="make"), store=store)
    derived, private = record.xcoms["return_value"]
    assert (derived.area, private._count) == (9, 5)


@pytest.mark.parametrize("key", [UUID(int=5), "f\udcff.csv"])
async def test_a_key_that_cannot_be_stored_fails_only_its_task(store, key):
    with DAG("keys") as dag:
        task(lambda ti: ti.xcom_push(key, 1), task_id="xcom")()
        task(lambda: Variable.set(key, "1"), task_id="variable")()
        EmptyOperator(task_id="bystander")
    run = await read_back(store, await run_once(dag, store=store))
    assert run.states == {"xcom": "failed", "variable": "failed", "bystander": "success"}
    assert "must be Unicode text" in run.get_task_instance("xcom").reason


async def test_a_value_past_the_limit_fails_its_task(store):
    record = await run_task(task(lambda: bytes(100_000_001), task_id="big"), store=store)
    assert record.state == "failed" and "up to 100,000,000" in record.reason


async def test_tries_logs_rendered_fields_and_the_graph_are_kept(store):
    @task(retries=1, retry_delay=0)
    def talk(ti=None):
        print("printed", ti.try_number)
        logging.getLogger("mine").warning("logged")
        structlog.get_logger().info("structured")
        return 1 / (ti.try_number - 1)

    with DAG("kept", on_success_callback=lambda context: print("all done")) as dag:
        (
            talk()
            >> BashOperator(task_id="echo", bash_command="echo {{ ds }}")
            >> EmptyOperator(task_id="quiet")
        )
    run = await run_once(dag, store=store)
    stored = await read_back(store, run)

    def facts(run):
        return [
            (each.name, each.reason, t.number, t.state, t.started, t.ended, t.traceback, t.log)
            for each in run.get_task_instances()
            for t in each.tries
        ]

    assert facts(stored) == facts(run)
    first = stored.get_task_instance("talk").tries[0]
    assert all(
        text in first.log for text in ("printed 1", "logged", "structured", "ZeroDivisionError")
    )
    assert stored.get_task_instance("echo").tries[0].rendered_fields == {
        "bash_command": "echo 2024-03-04"
    }
    assert (stored.log, stored.dag.get_task("echo").upstream_task_ids) == ("all done", {"talk"})


async def test_earlier_runs_are_read_from_the_store(store):
    @task
    def count(ti=None, prev_start_date_success=None):
        return ti.xcom_pull("count", include_prior_dates=True, default=(0,))[0] + 1, bool(
            prev_start_date_success
        )

    with DAG("counts") as dag:
        count()
    runs = [await run_once(dag, logical_date=f"2024-03-0{day}", store=store) for day in (1, 2, 3)]
    assert [run.result("count") for run in runs] == [(1, False), (2, True), (3, True)]


async def test_secrets_are_nowhere_in_the_files_or_in_what_a_later_process_shows(store):
    secrets = "hunter-conn", "hunter-var", "hunter-conf", "hunter-set"
    with Store(store) as stored:
        stored.put("connection", {"db": Setting("postgres://me:hunter-conn@127.0.0.1/db")})
        stored.put("variable", {"api_token": Setting("hunter-var")})

    @task
    def leak(params=None):
        Variable.set("new_secret", "hunter-set")
        found = [
            Connection.get("db").password,
            Variable.get("api_token"),
            params["password"],
            Variable.get("new_secret"),
        ]
        assert tuple(found) == secrets
        print(found)
        raise ValueError(found)

    with DAG("leaks", params={"password": ""}) as dag:
        leak()
        BashOperator(
            task_id="echo",
            bash_command="echo {{ conn.db.password }} {{ var.value.api_token }}; echo",
        )
        BashOperator(task_id="template", bash_command="{{ {}[var.value.api_token].x }}")
    run = await run_once(dag, {"password": "hunter-conf"}, store=store)
    assert run.get_task_instance("leak").reason == "ValueError: ['***', '***', '***', '***']"
    assert b"hunter" not in stored_bytes(store)
    files = [file for file in Store(store).seal.key_file.parent.rglob("*") if file.is_file()]
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    shown = command("runs", "show", "leaks", "--json", "--store", store).stdout
    assert "echo *** ***" in shown and "hunter" not in shown
    assert Store(store).get("variable", "new_secret") == "hunter-set"


async def test_a_returned_secret_is_masked_in_the_log_that_a_later_process_shows(store):
    await run_task(
        task(lambda: Variable.get("a_token"), task_id="get"),
        store=store,
        variables={"a_token": "opensesame"},
    )
    assert command("logs", "one", "get", "--store", store).stdout == "Returned '***'\n"


async def test_a_stores_password_is_masked_for_those_who_read_another(database, store_file):
    Store(database).close()
    password = urlsplit(database).password
    await run_task(task(lambda: [password], task_id="get"), store=store_file)
    assert command("logs", "one", "get", "--store", store_file).stdout == "Returned ['***']\n"


def test_secrets_need_their_own_key(store, monkeypatch):
    Store(store).put("variable", {"token": Setting("abc")})
    key = (key_file := Store(store).seal.key_file).read_text()
    key_file.unlink()
    with pytest.raises(StoreError, match="is missing"):
        Store(store).get("variable", "token")
    with pytest.raises(StoreError, match="is missing"):
        Store(store).put("variable", {"other": Setting("under a second key")})
    monkeypatch.setenv("ASYNCFLOW_SECRET_KEY", "A" * 43 + "=")
    with pytest.raises(StoreError, match="not the one"):
        Store(store).get("variable", "token")
    monkeypatch.setenv("ASYNCFLOW_SECRET_KEY", key)
    assert Store(store).get("variable", "token") == "abc"


async def test_a_secret_can_be_stored_after_a_scheduler_has_kept_its_since(store):
    async with Engine(store=store) as engine, Scheduler(engine, since="2025-01-01"):
        pass
    with Store(store) as later:
        await later.aput("variable", {"token": Setting("abc")})
        assert await later.aget("variable", "token") == "abc"


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (None, "not an asyncflow store"),
        ("CREATE TABLE dag_run (id)", "not an asyncflow store"),
        ("PRAGMA user_version = 999", "newer asyncflow"),
    ],
)
@only_sqlite
async def test_what_is_not_a_store_of_ours_is_refused_untouched(store, sql, message):
    if sql is None:
        store.write_text("notes\n" * 100)
    else:
        if "PRAGMA" in sql:
            Store(store).close()
        with closing(sqlite3.connect(store)) as db:
            db.execute(sql)
    before = store.read_bytes()
    with pytest.raises(StoreError, match=message):
        await run_once(DAG("empty"), store=store)
    assert store.read_bytes() == before


@only_sqlite
async def test_a_store_whose_creation_was_cut_off_opens(store):
    python(f"""
        import os, sqlite3
        db = sqlite3.connect({str(store)!r}, isolation_level=None)
        db.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE t AS SELECT zeroblob(99999)")
        os._exit(0)
    """)
    assert store.with_name("state.db-journal").exists()
    assert (await run_once(DAG("empty"), store=store)).state == "success"


@only_sqlite
async def test_a_locked_store_stops_new_tries_until_it_is_free(store, caplog):
    calls, gate, reported = [], asyncio.Event(), asyncio.Event()
    with DAG("locked") as dag:
        (
            task(gate.wait, task_id="first")()
            >> task(lambda: calls.append("second"), task_id="second")()
        )
    caplog.handler.addFilter(lambda record: reported.set() or True)
    async with Engine(store=store) as engine:
        run = await engine.start(dag)
        async with Engine(store=store) as other:
            await until(await other.get_run("locked", run.run_id), "first", "running")
        with closing(sqlite3.connect(store, isolation_level=None)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            gate.set()
            await reported.wait()
            assert (
                "database is locked" in str(engine.store_error)
                and "No new try starts" in caplog.text
            )
            assert calls == []
        assert ((await run.wait()).state, calls, engine.store_error) == (
            "success",
            ["second"],
            None,
        )
    assert (await read_back(store, run)).states == run.states


@only_sqlite
def test_a_full_disk_stops_new_tries_until_there_is_room(store):
    done = python(f"""
        import asyncio, logging, resource
        from asyncflow import DAG, Engine, StoreError, task

        calls, reported = [], asyncio.Event()
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)

        @task
        async def fill():
            print("said while it was full")
            resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, usual[1]))
            return bytes(1_000_000)

        with DAG("full") as dag:
            task(lambda data: calls.append(len(data)), task_id="use")(fill())

        async def main():
            logging.getLogger("asyncflow").addFilter(lambda record: reported.set())
            async with Engine(store={str(store)!r}) as engine:
                run = await engine.start(dag, run_id="r")
                await reported.wait()
                assert "cannot be written" in str(engine.store_error) and not calls
                try:
                    await engine.start(dag, run_id="refused")
                except StoreError:
                    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
                await run.wait()
            async with Engine(store={str(store)!r}) as engine:
                run = await engine.get_run("full", "r")
                said = run.get_task_instance("fill").tries[0].output[0].text
                size = len(run.result("fill"))
                print(len(engine.store.list_runs()), run.state, calls, size, said)

        asyncio.run(main())
    """)
    assert done.stdout == "1 success [1000000] 1000000 said while it was full\n", done.stderr


async def test_of_two_new_runs_of_one_id_in_one_commit_the_first_is_kept(store):
    dag = DAG("d")
    async with Engine(store=store) as engine:
        asks = (engine.enqueue(dag, run_id=name, conf={"n": n}) for n, name in enumerate("aab"))
        first, second, third = await asyncio.gather(*asks, return_exceptions=True)
        assert (first.conf, type(second), third.conf) == ({"n": 0}, RunConflict, {"n": 2})
