"""A process that has no DAG: enqueueing by id or in SQL, and finding runs by their labels."""

import asyncio
import sys
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

import psycopg
import pytest
from pydantic import BaseModel, Field, PositiveInt, SecretStr

from asyncflow import (
    DAG,
    AsyncClient,
    Client,
    DefinitionError,
    Engine,
    EngineClosed,
    NoResult,
    Param,
    RunConflict,
    RunNotFound,
    TaskGroup,
    load_dags,
    task,
    wait_for_signal,
)
from asyncflow.engine.stored import loading
from tests import warm
from tests.support import client_of, stored_bytes, until, write


class Order(BaseModel):
    quantity: PositiveInt
    price: Decimal = Field(Decimal(2), alias="unitPrice")


@task
async def total(input, dag_run):
    return input.quantity * input.price, dag_run.tenant, dag_run.labels


with DAG("order", input=Order, params={"gift": Param(False, type="boolean")}) as order:
    total()

with DAG("waits") as waits, TaskGroup("inner"):
    wait_for_signal("paid")


async def test_a_run_says_that_it_waits_until_an_engine_takes_it(store):
    @dataclass
    class TheClientsOwn:
        quantity: int

    async with AsyncClient(store) as client:
        options = {"run_id": "r", "labels": {"customer": "c-17"}, "tenant": "acme"}
        run = await client.enqueue("order", input=TheClientsOwn(3), **options)
        assert await client.enqueue("order", input={"quantity": 4}, run_id="r") == run
        assert (run.state, run.reason) == ("queued", "no engine has taken it yet")
        with pytest.raises(TimeoutError, match="no engine has taken it"):
            await run.wait(timeout=0.01)
        with pytest.raises(NoResult, match="no engine has taken it"):
            run.result("total")
        async with Engine(store=store, dags=[order]) as engine:
            assert await run.wait("total") == (6, "acme", {"customer": "c-17"})
            assert (await engine.run(order, run_id="r", input={"quantity": 3})).state == "success"
            with pytest.raises(RunConflict, match="tenant"):
                await client.enqueue("order", run_id="r", tenant="another")
            with pytest.raises(RunConflict):
                await engine.enqueue(order, run_id="r", input={"quantity": 4})
            given = Order(quantity=1, unitPrice="0.5")
            assert (await (await engine.enqueue("order", input=given)).wait("total"))[0] == 0.5
        assert [e.state async for e in run.events() if not e.task_id] == ["running", "success"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"input": {"quantity": -1}}, "`quantity`"),
        ({}, "`quantity`"),
        ({"input": {"quantity": 1}, "conf": {"gift": "yes"}}, "gift"),
    ],
)
async def test_what_does_not_fit_fails_its_own_run(store, given, words):
    async with AsyncClient(store) as client, Engine(store=store, dags=[order]):
        bad = await client.enqueue("order", **given)
        good = await client.enqueue("order", input={"quantity": 1})
        for _ in range(2):
            assert (await bad.wait()).state == "failed" and words in bad.reason
            assert bad.get_task_instance("total").try_number == 0 and not bad.was_cancelled
            await bad.retry()
        assert (await good.wait()).state == "success"


async def test_a_secret_in_an_input_that_does_not_fit_is_hidden(store):
    class Card(BaseModel):
        number: SecretStr | None

    class Purchase(BaseModel):
        amount: int
        cards: list[Card]

    with DAG("buy", input=Purchase) as buy:
        wait_for_signal("paid")
    given = {"amount": "a dozen", "cards": [{"number": "4111-1111"}]}
    async with AsyncClient(store) as client, Engine(store=store, dags=[buy]):
        assert (await (await client.enqueue("buy", input=given, run_id="r")).wait()).reason
    async with Engine(store=store, dags=[buy]) as engine:
        shown = (await client_of(engine).get("/dags/buy/trigger?like=r")).text
    assert "a dozen" in shown and "4111-1111" not in shown
    assert b"4111-1111" not in stored_bytes(store)


async def test_a_run_is_steered_before_any_engine_has_seen_it(store):
    async with AsyncClient(store) as client:
        run = await client.enqueue("waits", run_id="r")
        assert [await client.signal("waits", "r", "paid", n) for n in (1, 2)] == [True, False]
        assert (await run.cancel()).was_cancelled
        await run.retry()
        assert run.state == "queued"
        async with Engine(store=store, dags=[waits]):
            assert await run.wait("inner.paid") == 1


def test_the_blocking_client_leaves_its_process_alone(store):
    stdout, threads = sys.stdout, set(threading.enumerate())
    with Client(store) as client:
        assert sys.stdout is stdout
        run = client.enqueue("waits", run_id="r")
        client.signal("waits", "r", "paid", 8)
        with pytest.raises(RunNotFound):
            client.get_run("waits", "other")

        async def work():
            async with Engine(store=store, dags=[waits]) as engine:
                await engine.join()

        asyncio.run(work())
        assert run.state == "success" and run.wait(timeout=30).result("inner.paid") == 8
        assert [each.number for each in run.events(after=2)] == [3, 4]
        assert [each.run_id for each in client.list_runs(state="success")] == ["r"]
    assert run.state == "success"
    with pytest.raises(EngineClosed):
        client.enqueue("waits")
    for thread in set(threading.enumerate()) - threads:
        thread.join()


async def test_runs_are_listed_by_their_labels_in_pages(store):
    async with AsyncClient(store) as client:
        for n in range(12):
            labels = {"customer": f"c-{n % 3}", "is even": str(n % 2 == 0)}
            run = await client.enqueue("ab"[n // 6], run_id=f"r{n}", labels=labels)
        await run.cancel()

        async def found(**options):
            return [int(each.run_id[1:]) for each in await client.list_runs(**options)]

        page = await client.list_runs(labels={"customer": "c-2"}, limit=2)
        assert [each.labels["is even"] for each in page] == ["False", "True"]
        assert await found(labels={"customer": "c-2"}, before=page[-1]) == [5, 2]
        assert await found(labels={"customer": "c-2", "is even": "True"}) == [8, 2]
        assert await found(labels={"customer": "c-2"}, state="failed") == [11]
        assert await found(labels={"customer": "c-2"}, dag_id="a", state="queued") == [5, 2]
        assert await found(before=run, limit=1) == [10]
        for wrong in (
            {"labels": {"n": 1}},
            {"tenant": 17},
            {"start_at": datetime.max},
            {"run_id": "a b"},
        ):
            with pytest.raises(DefinitionError):
                await client.enqueue("a", **wrong)


async def test_start_at_holds_across_a_restart(store):
    async with Engine(store=store) as engine:
        late = await engine.start(order, input={"quantity": 1}, start_at=timedelta(days=1))
        soon = await engine.start(order, input={"quantity": 1}, start_at=0.3, timeout=30)
        await engine.enqueue("order", input={"quantity": 1}, start_at=0.3, run_id="enqueued")
    async with Engine(store=store, dags=[order]) as engine:
        for run_id in soon.run_id, "enqueued":
            run = await (await engine.get_run(order, run_id)).wait()
            assert run.state == "success" and run.duration >= 0.3
        late = await engine.get_run(order, late.run_id)
        assert late.state == "queued" and "it is to start at" in late.reason
        assert (await late.cancel()).was_cancelled


async def test_a_clients_cancel_leaves_the_teardowns_to_an_engine(store, parked):
    with DAG("tidy") as dag:
        opened = task(lambda: 1, task_id="open")()
        (
            opened
            >> wait_for_signal("go")
            >> task(lambda: 2, task_id="close")().as_teardown(setups=opened)
        )
    async with AsyncClient(store) as client, Engine(store=store, dags=[dag]) as engine:
        await until(await engine.start(dag, run_id="r"), "go", "up_for_reschedule")
        await parked(engine)
        run = await (await client.get_run("tidy", "r")).cancel()
        assert run.was_cancelled and run.states["close"] == "success"


async def test_sql_starts_a_run_if_and_only_if_its_transaction_commits(database):
    sql = "SELECT asyncflow.enqueue(%s, input => %s, run_id => %s, labels => %s, tenant => 'acme')"
    async with (
        Engine(store=database, dags=[order]) as engine,
        await psycopg.AsyncConnection.connect(database) as slow,
        await psycopg.AsyncConnection.connect(database, autocommit=True) as db,
    ):
        await slow.execute(sql, ["order", '{"quantity": 1}', "undone", None])
        for run_id, labels in ("kept", '{"a": "b"}'), ("kept", None), ("odd", '{"": "b"}'):
            await db.execute(sql, ["order", '{"quantity": 2}', run_id, labels])
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="run id"):
            await db.execute(sql, ["order", None, "a b", None])
        async for event in engine.events():  # While that transaction is still open.
            if (event.run_id, event.task_id, event.state) == ("kept", None, "success"):
                break
        await slow.rollback()
        assert (await engine.get_run(order, "kept")).result("total") == (4, "acme", {"a": "b"})
        assert "labels" in (await (await engine.get_run(order, "odd")).wait()).reason
        with pytest.raises(RunNotFound):
            await engine.get_run(order, "undone")


async def test_a_client_finds_at_once_what_sql_has_enqueued(database):
    async with (
        AsyncClient(database) as client,
        await psycopg.AsyncConnection.connect(database, autocommit=True) as db,
    ):
        (run_id,) = await (await db.execute("SELECT asyncflow.enqueue('waits')")).fetchone()
        assert await client.signal("waits", run_id, "paid")
        assert (await client.get_run("waits", run_id)).state == "queued"


SHOP = """
    from dataclasses import dataclass
    from asyncflow import DAG, task, wait_for_signal

    @dataclass
    class Approval:
        by: str

    @task
    async def listen(signal, ti):
        got = [signal, await ti.receive("typed", Approval), await ti.receive("plain")]
        return [[type(each).__name__, str(each)] for each in got], signal

    with DAG("shop"):
        listen(wait_for_signal("paid", type=Approval))
"""


@pytest.mark.parametrize("its_class", ["from shop import Approval", "Approval = Own"])
async def test_a_client_sends_its_own_classes_and_reads_those_of_a_file(store, tmp_path, its_class):
    script = f"""
        import sys, pydantic, shop
        from asyncflow import Client

        class Own(pydantic.BaseModel):
            by: str

        {its_class}
        with Client(sys.argv[1]) as client:
            run = client.enqueue("shop", run_id="r")
            client.signal("shop", "r", "paid", Approval(by="a"))
            for name in "typed", "plain":
                client.send("shop", "r", name, Approval(by=name))
            print(run.wait("listen") == ([
                ["Approval", "Approval(by='a')"],
                ["Approval", "Approval(by='typed')"],
                ["dict", str(dict(by="plain"))],
            ], shop.Approval("a")))
    """
    dags = load_dags(write(tmp_path / "shop.py", SHOP))
    async with Engine(store=store, dags=dags):
        words = [sys.executable, write(tmp_path / "web.py", script), store]
        done = await asyncio.to_thread(warm.run, words, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("True\n", "")


async def test_a_run_that_ends_while_it_is_being_read_is_seen_to_end(store, monkeypatch):
    load, is_read, may_return = loading.load, threading.Event(), threading.Event()

    def slow_load(*args):
        found = load(*args)
        if found.row.run_id == "slow" and not is_read.is_set():
            is_read.set()
            may_return.wait()
        return found

    with DAG("waits") as dag:
        wait_for_signal("go")
    async with AsyncClient(store) as client:
        async with Engine(dags=[dag], store=store) as engine:
            runs = [await engine.start(dag, run_id=name) for name in ("slow", "other")]
            other = await client.get_run("waits", "other")
            monkeypatch.setattr(loading, "load", slow_load)
            slow = asyncio.create_task(client.get_run("waits", "slow"))
            await asyncio.to_thread(is_read.wait)
            for run in runs:
                await engine.signal(dag, run.run_id, "go", None)
                await run.wait()
        await other.wait()  # So the client has seen every change.
        await asyncio.sleep(0.5)
        may_return.set()
        assert (await (await slow).wait(timeout=20)).state == "success"


def test_sql_runs_are_listed_at_once_and_keep_to_their_tenant(database, caplog):
    sql = "SELECT asyncflow.enqueue('order', run_id => %s, tenant => %s)"
    with Client(database) as client, psycopg.connect(database, autocommit=True) as db:
        db.execute(sql, ("r", "acme"))
        for _ in "before it is a run", "after":
            db.execute(sql, ("r", "acme"))
            with pytest.raises(psycopg.errors.UniqueViolation, match="different tenant"):
                db.execute(sql, ("r", "globex"))
            assert [(run.run_id, run.tenant) for run in client.list_runs()] == [("r", "acme")]
        with psycopg.connect(database) as slow:
            slow.execute(sql, ("both", "acme"))
            db.execute(sql, ("both", "globex"))
        assert client.list_runs(limit=2**70)[0].tenant == "acme"
    assert "both of globex is dropped" in caplog.text


def test_a_client_gives_way_to_what_was_enqueued_in_sql(database):
    labels = '{"by": "sql"}'
    sql = f"SELECT asyncflow.enqueue('d', run_id => %s, tenant => 'acme', labels => '{labels}')"
    with Client(database) as client, psycopg.connect(database, autocommit=True) as db:
        db.execute(sql, ("other-tenant",))
        with pytest.raises(RunConflict, match="tenant"):
            client.enqueue("d", run_id="other-tenant", tenant="globex")
        db.execute(sql, ("same",))
        client.enqueue("d", run_id="same", tenant="acme", labels={"by": "client"})
        db.execute(sql, ("earlier",))
        client.enqueue("d", run_id="later")
        ids = db.execute("SELECT run_id FROM asyncflow.runs ORDER BY id").fetchall()
        assert ids == [("other-tenant",), ("same",), ("earlier",), ("later",)]
        assert client.get_run("d", "same").labels == {"by": "sql"}
