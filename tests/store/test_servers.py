"""PostgreSQL as it is really run: with standbys, poolers and odd settings."""

import asyncio
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from asyncflow import (
    DAG,
    Asset,
    EmptyOperator,
    Engine,
    RunNotFound,
    Scheduler,
    Store,
    StoreError,
    task,
    wait_for_signal,
)
from benchmarks.postgres import scratch_server
from tests.programs import need
from tests.support import run_once, until

with DAG("other") as other:
    EmptyOperator(task_id="nothing")
with DAG("order") as order:
    wait_for_signal("paid") >> EmptyOperator(task_id="ship")


@pytest.fixture
def server(postgres_programs, tmp_path):
    """One of its own."""
    with scratch_server(tmp_path) as server:
        yield server


async def test_a_failover_that_loses_commits(server, caplog):
    async with Engine(dags=[order, other], store=server.url) as engine:
        kept = await engine.start(order, run_id="kept")
        await until(kept, "paid", "up_for_reschedule")
        await asyncio.to_thread(server.take_standby)
        await engine.signal(order, "kept", "paid")
        assert (await kept.wait()).state == "success"
        earlier = [await engine.run(other) for _ in range(35)]  # A sequence logs 32 ids ahead.
        lost = await engine.start(order, run_id="lost")
        await asyncio.to_thread(server.fail_over)
        with pytest.raises(RunNotFound, match="failover"):
            await lost.wait()
        assert "has lost commits" in caplog.text
        later = [await engine.run(other) for _ in range(40)]
        assert {run.state for run in later} == {"success"} and not {*later} & {*earlier}
        assert await engine.signal(order, "kept", "paid", "again")
        assert await kept.wait("paid") == "again"
        assert (await kept.wait()).state == "success"
        orphans = "SELECT 1 FROM tries WHERE run NOT IN (SELECT id FROM runs)"
        assert (engine.store_error, engine.store.query(orphans)) == (None, [])


async def test_schedules_go_on_from_where_the_standby_was(server):
    ran, rows = asyncio.Queue(), Asset("rows")

    async def note(dag):
        ran.put_nowait(dag.dag_id)

    async def next_of(dag_id):
        while await ran.get() != dag_id:
            pass

    with DAG("clock", schedule=timedelta(seconds=0.2)) as clock:
        task(note)()
    with DAG("reader", schedule=rows) as reader:
        task(note)()
    async with Engine(store=server.url) as engine, Scheduler(engine, [reader]) as scheduler:
        await asyncio.to_thread(server.take_standby)
        await scheduler.add([clock])
        for _ in range(3):
            await engine.update_asset(rows)
            await next_of("reader")
        await asyncio.to_thread(server.fail_over)
        while not ran.empty():
            ran.get_nowait()
        await next_of("clock")
        await engine.update_asset(rows)
        await next_of("reader")


@pytest.fixture
def pooler(pytestconfig, postgres_server, database):
    need("PgBouncer", pytestconfig)
    return postgres_server.pooled


async def test_a_pooler_in_transaction_mode_is_refused_and_left_as_it_was(pooler):
    def settings():
        with psycopg.connect(url, autocommit=True) as first, psycopg.connect(url) as second:
            sql = "SELECT name FROM pg_settings WHERE source = 'session' AND name !~ 'application'"
            return second.execute(sql).fetchall() + first.execute(sql).fetchall()

    with pooler("transaction") as url:
        before = settings()
        with pytest.raises(StoreError, match="pooler in transaction mode"):
            await run_once(other, store=url)
        with pytest.raises(StoreError, match="pooler in transaction mode"):
            Store(url)
        assert settings() == before


async def test_one_in_session_mode_works(pooler):
    with pooler("session") as url:
        async with Engine(store=url) as engine, Engine(store=url) as sender:
            run = await engine.start(order)
            await sender.signal(order, run.run_id, "paid")
            assert (await run.wait()).state == "success"


async def test_a_hosts_settings_change_no_date_and_cut_off_no_commit(database):
    when = datetime(2026, 1, 1, 0, 0, 0, 123456, UTC)
    url = f"{database}?options=-c%20extra_float_digits%3D0%20-c%20statement_timeout%3D200"
    run = await run_once(other, logical_date=when, store=url)
    async with Engine(store=url) as engine:
        assert (await engine.get_run(other, run.run_id)).logical_date == when
        assert await asyncio.to_thread(engine.store.query, "SELECT 1, pg_sleep(0.3)")
