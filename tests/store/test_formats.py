"""Stores of earlier formats open whole, or are left as they were."""

import asyncio
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from asyncflow import DAG, Engine, Store, StoreError, load_dags
from tests.support import run_once, stored_bytes

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture
def old_file(tmp_path):
    return shutil.copytree(FIXTURES / "format-1", tmp_path / "copy") / "state.db"


@pytest.fixture
def old_database(database, monkeypatch):
    folder = FIXTURES / "format-1-postgres"
    with psycopg.connect(database) as db:  # Without the lines that are for psql.
        db.execute(re.sub(r"(?m)^\\.*", "", (folder / "dump.sql").read_text()))
    monkeypatch.setenv("ASYNCFLOW_KEY_FILE", str(folder / "key"))
    return database


@pytest.fixture(params=["old_file", "old_database"])
def old_store(request):
    return request.getfixturevalue(request.param)


def version_of(store):
    if isinstance(store, Path):
        with closing(sqlite3.connect(store)) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]
    with psycopg.connect(store) as db:
        return db.execute("SELECT version FROM asyncflow.format").fetchone()[0]


async def assert_whole(store):
    dags = load_dags(FIXTURES / "format_1.py", store=store)
    async with Engine(store=store) as engine:
        listed = [(run.run_id, run.state) for run in engine.store.list_runs("kept")]
        assert listed == [("unfinished", "running"), ("ended", "failed")]
        assert engine.store.get("variable", "api_token") == "not-a-real-one"
        assert engine.store.get("connection", "db") == "postgres://me:example@127.0.0.1/db"
        assert engine.store.pool_sizes() == {"narrow": 2}
        ended = await engine.get_run("kept", "ended")
        assert ended.result("make") == dags["kept"].get_task("make").python_callable()
        assert (ended.result("double"), ended.conf) == ([2, 4], {"password": "example"})
        assert ended.states["not_taken"] == "skipped"
        assert [event async for event in ended.events()][-1].state == "failed"
        echo, last = map(ended.get_task_instance, ("echo", "last"))
        assert echo.tries[0].rendered_fields == {"bash_command": "echo 2024-03-04"}
        assert "2024-03-04" in echo.log and "ValueError: as planned" in last.log
        assert [each.state for each in last.tries] == ["up_for_retry", "failed"]
        resumed = await engine.run(dags["kept"], run_id="unfinished")
        assert (resumed.state, resumed.result("waits")) == ("success", (1, 2))
        assert resumed.get_task_instance("waits").try_number == 1


async def test_a_store_of_format_1_opens_whole(old_store):
    await assert_whole(old_store)
    assert version_of(old_store) == 2


async def test_so_does_its_copy_on_postgres(old_file, database):
    Store(old_file).copy_to(database)
    await assert_whole(database)


async def test_its_models_signals_and_sealed_input_come_back(old_database):
    order = load_dags(FIXTURES / "format_1_postgres.py")["order"]
    async with Engine(dags=[order], store=old_database) as engine:
        await engine.signal(order, "r", "approved", True)
        run = await (await engine.get_run(order, "r")).wait()
        assert run.result("ship") == (300, "https://example.org/1", ("box", 2), True, "0000")
        assert [e.data async for e in run.events() if e.data] == [{"charged": True}]


async def test_several_may_open_it_at_once(old_store):
    for store in await asyncio.gather(*(asyncio.to_thread(Store, old_store) for _ in range(4))):
        with store:
            assert len(store.list_runs("kept")) == 2


def test_a_migration_that_fails_changes_nothing(old_store):
    """Its last table is in the way."""
    is_file = isinstance(old_store, Path)
    with closing((sqlite3 if is_file else psycopg).connect(old_store)) as db:
        db.execute(f"CREATE TABLE {'' if is_file else 'asyncflow.'}pruned (run INTEGER)")
        db.commit()
    before = stored_bytes(old_store)
    with pytest.raises(StoreError, match="pruned"):
        Store(old_store)
    assert (stored_bytes(old_store), version_of(old_store)) == (before, 1)


async def test_a_file_is_not_migrated_under_an_older_engine(old_file, spawn):
    (folder := old_file.with_name("state.db-owners")).mkdir()
    script = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), 2); print(); input()"
    older = spawn([sys.executable, "-u", "-c", script], folder / "4242-abc")
    older.stdout.readline()
    with pytest.raises(StoreError, match=r"an older asyncflow is using it \(process 4242\)"):
        await run_once(DAG("empty"), store=old_file)
    assert version_of(old_file) == 1
    older.kill()
    older.wait()
    await assert_whole(old_file)


async def test_nor_is_a_database(old_database):
    with psycopg.connect(old_database, autocommit=True) as db:
        db.execute("INSERT INTO asyncflow.owners VALUES ('4242-abc', '1 h', now(), 0, 'elsewhere')")
        with pytest.raises(StoreError, match=r"an older asyncflow is using it \(process 4242\)"):
            await run_once(DAG("empty"), store=old_database)
        assert version_of(old_database) == 1
        db.execute("UPDATE asyncflow.owners SET lease = '0 s'")
    await assert_whole(old_database)


def test_a_migrated_file_shrinks_when_it_is_pruned(old_file):
    with Store(old_file) as store:
        line = "INSERT INTO logs VALUES (NULL, 1, 'make', -1, 1, 0, 'info', hex(zeroblob(2000000)))"
        store.database.write(lambda db: db.execute(line))
        assert store.prune(0) == 1
    assert old_file.stat().st_size < 500_000


def test_an_old_sqlite_is_refused_by_name(store_file, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StoreError, match="needs SQLite 3.35 or later, and this Python has 3.31.1"):
        Store(store_file)
    assert not store_file.exists()
