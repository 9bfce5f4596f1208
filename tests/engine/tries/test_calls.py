"""`.call`, `ti.sleep` and `ti.receive`: instances that a task's code makes, and their replay."""

import asyncio
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from itertools import count

import httpx
import psycopg
import pydantic
import pytest

from asyncflow import (
    DAG,
    AsyncflowError,
    Cache,
    CallFailed,
    Engine,
    InputError,
    Limit,
    NoResult,
    Resource,
    SignalTooLate,
    TriggerDagRunOperator,
    task,
    teardown,
    wait_for_signal,
)
from asyncflow.operators.decorators import TaskFactory
from asyncflow.runtime.waiting import current_clock
from asyncflow.testing import FastEngine, run_dag
from tests.support import eventually, run_once, stored_bytes, until, virtually

ran = Counter()


@dataclass
class Approval:
    amount: int


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code


@task
async def echo(value):
    ran[repr(value)] += 1
    return value


@task
async def nap(seconds):
    ran[seconds] += 1
    await asyncio.sleep(seconds)
    return seconds


@task
def charge(code):
    ran["charge"] += 1
    raise Declined(code=code)


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


@pytest.fixture
async def engine(any_store):
    async with Engine(store=any_store, delays=False) as engine:
        yield engine


def dag_of(function, dag_id="d", **options):
    with DAG(dag_id) as dag:
        task(function, task_id="main", **options)()
    return dag


def states(run, task_id):
    return [each.state for each in run.get_task_instances(task_id)]


async def test_a_call_is_an_instance_with_its_own_retries_log_and_copies(engine):
    @task(retries=1)
    def flaky(items, ti):
        ti.task.log.info("try %d", ti.try_number)
        items.append(ti.try_number)
        assert ti.try_number > 1
        return items

    async def main():
        items = [0]
        said = await task.bash(lambda word: f"echo {word}", task_id="say").call("hi")
        return (
            await flaky.call(items),
            items,
            await asyncio.gather(echo.call(1), echo.call(1)),
            said,
        )

    run = await engine.run(dag_of(main))
    assert run.result("main") == ([0, 2], [0], [1, 1], "hi")
    assert run.states == dict.fromkeys(("main", "say", "flaky", "echo"), "success")
    call = run.get_task_instance("flaky", 0)
    assert call.caller == ("main", -1) and "try 2" in await call.aget_log()
    assert (run.result("echo"), call.reason) == ([1, 1], "`main` called it")


async def test_a_failure_has_its_cause_and_fails_the_run_only_if_it_is_not_handled(engine):
    async def handles():
        try:
            await charge.call(51)
        except CallFailed as failure:
            return failure.__cause__.code

    async def does_not():
        await charge.call(51)

    handled = dag_of(handles)
    handled.fail_fast = True
    run = await engine.run(handled)
    assert (run.state, run.result("main"), run.states["charge"]) == ("success", 51, "failed")
    run = await engine.run(dag_of(does_not, "other"))
    assert run.reason == "`main` failed"
    assert run.get_task_instance("main").reason == "`charge[0]` failed: Declined: code 51"


@task(pool="one")
async def fib(n):
    return n if n < 2 else sum(await asyncio.gather(fib.call(n - 1), fib.call(n - 2)))


async def test_recursion_in_a_pool_of_one_ends(engine):
    with DAG("d", pools={"one": 1}, max_active_tasks=1) as dag:
        fib(6)
    run = await engine.run(dag)
    assert (run.result("fib"), len(states(run, "fib.call"))) == (8, 24)


async def test_recursion_in_workers(abroad):
    @task
    async def down(n, ti):
        await ti.sleep(0)
        return n and await down.call(n - 1) + await echo.call(n)

    with DAG("d") as dag:
        down(2)
    assert (await run_once(dag, **abroad | {"processes": 1})).result("down") == 3


@pytest.mark.parametrize(
    "options", [{"limit": Limit(concurrency=2)}, {"max_active_tis_per_dag": 2}]
)
async def test_a_call_that_only_its_callers_block_fails_at_once(engine, options):
    @task(retries=3, **options)
    async def down(n):
        try:
            return await down.call(n + 1)
        except CallFailed as failure:
            return n, str(failure)

    with DAG("d") as dag:
        down(1)
    depth, text = (await engine.run(dag)).result("down")
    assert depth == 2 and "could never start" in text


async def test_a_later_try_gets_the_recorded_results_and_emits_nothing_twice(engine):
    async def main(ti):
        found = []
        for value in ("a", {"b": {1, 2}}, "a")[: ti.try_number + 1]:
            ti.emit(len(found))
            found.append(await echo.call(value))
        assert ti.try_number > 1
        return found

    run = await engine.run(dag_of(main, retries=1))
    assert run.result("main") == ["a", {"b": {1, 2}}, "a"] and ran == {"'a'": 2, "{'b': {1, 2}}": 1}
    assert [event.data async for event in run.events() if event.data is not None] == [0, 1, 2]


async def test_a_race_and_concurrent_branches_repeat_themselves(engine):
    seen = []

    async def branch(order, *naps):
        for seconds in naps:
            order.append(await nap.call(seconds))

    async def main(ti):
        racers = [asyncio.ensure_future(nap.call(seconds)) for seconds in (600, 0.01)]
        done, losers = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        for each in losers:
            each.cancel()
        order = [each.result() for each in done]
        await asyncio.gather(branch(order, 0.3), branch(order, 0.02, 0.03))
        seen.append(order)
        assert ti.try_number > 2

    run = await engine.run(dag_of(main, retries=2))
    assert run.state == "success" and seen == [seen[0]] * 3 and seen[0][0] == 0.01
    assert set(ran.values()) == {1} and states(run, "nap")[0] == "skipped"


async def test_ends_that_came_together_come_together_again(engine):
    seen = []

    async def main(ti):
        turns, waits = [], {asyncio.ensure_future(echo.call(n)): n for n in range(150)}
        while waits:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            turns.append(sorted(map(waits.pop, done)))
        seen.append(turns)
        assert ti.try_number > 2

    assert (await engine.run(dag_of(main, retries=2))).state == "success"
    assert seen == [seen[0]] * 3 and len(seen[0]) < 150 and set(ran.values()) == {1}


async def test_a_replayed_race_between_two_inboxes_loses_no_message(engine):
    seen, sent = [], asyncio.Event()

    async def main(ti):
        await sent.wait()
        seen.append(got := [])
        while len(got) < 4:
            waits = [asyncio.ensure_future(ti.receive(name)) for name in "ab"]
            done, losers = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for each in losers:
                each.cancel()
            got += [each.result() for each in waits if each in done]
        assert ti.try_number > 1

    run = await engine.start(dag := dag_of(main, retries=1))
    for message in "a1", "b1", "a2", "b2":
        await engine.send(dag, run.run_id, message[0], message)
    sent.set()
    assert (await run.wait()).state == "success"
    assert seen[0] == seen[1] and sorted(seen[0]) == ["a1", "a2", "b1", "b2"]


async def test_a_call_has_its_own_idempotency_key_also_after_a_clear(engine):
    @task
    async def key_of(name, depth, ti):
        return [ti.idempotency_key, *(await key_of.call(name, 0) if depth else ())]

    async def main(ti):
        names = "aab" if ti.try_number == 1 else "baa"
        keys = [(name, await key_of.call(name, 1)) for name in names]
        return sorted(keys, key=lambda each: each[0])

    run = await engine.run(dag_of(main))
    first = run.result("main")
    await run.clear("main")
    assert (await run.wait()).result("main") == first
    assert len({key for _, keys in first for key in keys}) == 6


async def test_a_called_dag_that_only_its_caller_blocks_fails_at_once(engine):
    limit = Limit(concurrency=1, name="one")
    child = dag_of(lambda: 1, "child", limit=limit)

    async def main():
        return (await child.call()).get_task_instance("main").reason

    assert "could never start" in (await engine.run(dag_of(main, limit=limit))).result("main")


async def test_an_error_keeps_the_status_and_headers_of_its_response_across_a_restart(store):
    @task
    async def fetch():
        headers = {"Retry-After": "7", "Set-Cookie": "id=crumb", "X-Api-Key": "opensesame"}
        request = httpx.Request("GET", "http://127.0.0.1")
        httpx.Response(402, headers=headers, request=request).raise_for_status()

    async def main(ti):
        try:
            await fetch.call()
        except CallFailed as failure:
            response = failure.__cause__.response
            await echo.call(response.status_code)
        assert ti.try_number > 1
        assert str(response.url) == "http://127.0.0.1"
        with pytest.raises(AttributeError, match="`text` is gone"):
            _ = response.text
        return response.status_code, response.headers.get("Retry-After"), dict(response.headers)

    dag = dag_of(main)
    async with Engine(store=store) as engine:
        await engine.run(dag, run_id="r")
    async with Engine(dags=[dag], store=store) as engine:
        await (run := await engine.get_run(dag, "r")).retry()
        kept = {"retry-after": "7", "x-api-key": "***"}
        assert (await run.wait()).result("main") == (402, "7", kept)


Why = Enum("Why", "FUNDS STOLEN")


@dataclass(frozen=True)
class Refused(Exception):
    why: object


class Count(pydantic.BaseModel):
    number: int


def invalid():
    Count(number="many")


class Unavailable(Exception):
    __slots__ = ("_status",)


def chained():
    try:
        open("/absent")  # noqa: SIM115
    except OSError as cause:
        (error := Unavailable())._status, error.rows = 503, list(range(100_000))
        raise error from cause


def raising(error):
    def fail():
        raise error

    return fail


async def retried_after_a_restart(store, fail, is_soft, executor="local"):
    async def main(ti):
        try:
            await task(fail, task_id="charge", executor=executor).call()
        except CallFailed as failure:
            name = "remind" if is_soft(failure.__cause__) else "close"
            await (remind if name == "remind" else close).call()
        assert ti.try_number > 1
        return name

    remind, close = task(lambda: 1, task_id="remind"), task(lambda: 1, task_id="close")
    dag = dag_of(main)
    async with Engine(store=store) as engine:
        assert (await engine.run(dag, run_id="r")).states["remind"] == "success"
    async with Engine(dags=[dag], store=store) as engine:
        await (run := await engine.get_run(dag, "r")).retry()
        return await run.wait(), run.get_task_instance("main").reason


@pytest.mark.parametrize("executor", ["local", "process"])
@pytest.mark.parametrize(
    ("fail", "is_soft"),
    [
        (raising(Refused((Why.FUNDS, Decimal(2)))), lambda error: error.why == (Why.FUNDS, 2)),
        (chained, lambda error: (error.__cause__.filename, error._status) == ("/absent", 503)),
        (invalid, lambda error: [each["loc"] for each in error.errors()] == [("number",)]),
        (
            raising(ExceptionGroup("", [KeyError(Why.FUNDS)])),
            lambda error: error.subgroup(KeyError).exceptions[0].args == (Why.FUNDS,),
        ),
    ],
    ids=["frozen", "chained", "pydantic", "group"],
)
async def test_a_stored_error_leads_the_same_way(store_file, fail, is_soft, executor):
    run, _ = await retried_after_a_restart(store_file, fail, is_soft, executor)
    assert run.result("main") == "remind"


async def test_a_database_drivers_error_keeps_its_details(store_file, database):
    with psycopg.connect(database) as db, pytest.raises(psycopg.IntegrityError) as raised:
        db.execute("CREATE TEMP TABLE t (a int UNIQUE); INSERT INTO t VALUES (1), (1)")
    run, _ = await retried_after_a_restart(
        store_file, raising(raised.value), lambda error: error.diag.constraint_name == "t_a_key"
    )
    assert run.result("main") == "remind"


async def test_a_replay_fails_if_a_changed_error_leads_another_way(store_file):
    marker = object()
    fail, is_soft = raising(KeyError(marker)), lambda error: error.args[0] is marker
    run, reason = await retried_after_a_restart(store_file, fail, is_soft)
    assert "now takes another way" in reason and "close" not in run.states


async def test_a_replay_names_an_errors_class_that_is_not_imported(store_file):
    busy = type("Busy", (Exception,), {"__module__": "driver.errors"})
    run, reason = await retried_after_a_restart(
        store_file, raising(busy()), lambda error: isinstance(error, busy)
    )
    assert "Import `driver.errors`" in reason and "close" not in run.states


@pytest.mark.parametrize("detail", [Why.FUNDS, object()], ids=["kept", "lost"])
async def test_a_replay_undoes_a_failed_child_run_again_or_fails(store_file, detail):
    error = KeyError(detail)
    error.body = {"refresh_token": "t0ken-of-a-reply"}
    child = dag_of(raising(error), "child")

    async def main(ti):
        try:
            (await child.call()).result("main")
        except NoResult as failure:
            if isinstance(cause := failure.__cause__, KeyError) and cause.args[0] is detail:
                await echo.call("undo")
        assert ti.try_number > 1

    dag = dag_of(main)
    async with Engine(store=store_file) as engine:
        await engine.run(dag, run_id="r")
    async with Engine(dags=[dag, child], store=store_file) as engine:
        await (run := await engine.get_run(dag, "r")).retry()
        main = (await run.wait()).get_task_instance("main")
        is_kept = detail is Why.FUNDS
        assert main.state == "success" if is_kept else "takes another way" in main.reason
    assert b"t0ken-of-a-reply" not in store_file.read_bytes()


async def test_a_secret_object_is_masked_without_a_model(engine):
    async def main(ti):
        for each in await ti.receive("card"), ti.xcom_pull("paid"):
            ti.task.log.info(each["number"].get_secret_value())

    with (dag := dag_of(main)):
        wait_for_signal("paid") >> dag.task_dict["main"]
    run = await engine.start(dag, run_id="r")
    await engine.send(dag, "r", "card", {"number": pydantic.SecretStr("card-one")})
    await engine.signal(dag, "r", "paid", {"number": pydantic.SecretStr("card-two")})
    assert (await run.wait()).get_task_instance("main").log.split() == ["***", "***"]


async def test_a_secret_that_is_sent_as_a_dict_is_stored_encrypted(tmp_path):
    class Card(pydantic.BaseModel):
        number: pydantic.SecretStr

    sent = asyncio.Event()

    async def main(ti):
        await sent.wait()
        return [await ti.receive(name, Card) for name in ("early", "late")]

    with (dag := dag_of(main)):
        wait_for_signal("paid", type=Card)
    async with Engine(store=(store := tmp_path / "state.db")) as engine:
        run = await engine.start(dag, run_id="r")
        await engine.send(dag, "r", "early", {"number": "card-1"})
        sent.set()
        await until(run, "ti.receive", "up_for_reschedule")
        await engine.send(dag, "r", "late", {"number": "card-2"})
        await engine.signal(dag, "r", "paid", {"number": "card-3"})
        cards = [*(await run.wait()).result("main"), run.result("paid")]
    assert [each.number.get_secret_value() for each in cards] == ["card-1", "card-2", "card-3"]
    with closing(sqlite3.connect(store)) as db:
        assert b"card-".hex().upper() not in "".join(db.iterdump())


@pytest.mark.parametrize("how", ["timeout", "wait", "wait_for"])
def test_a_timeout_of_the_callers_own_passes_again(how):
    async def main(ti):
        try:
            if how == "timeout":
                async with asyncio.timeout(30):
                    await nap.call(20)
                    await nap.call(60)
            elif how == "wait":
                slow = asyncio.create_task(nap.call(0.2))
                _, late = await asyncio.wait([slow], timeout=0.01)
                if await slow and late:
                    raise TimeoutError
            else:
                try:
                    await asyncio.wait_for(
                        asyncio.shield(slow := asyncio.create_task(nap.call(0.2))), 0.01
                    )
                finally:
                    await slow
            await echo.call("ship")
        except TimeoutError:
            await echo.call("refund")
        assert ti.try_number > 1

    coroutine = run_once(dag_of(main, retries=1, execution_timeout=600), delays=False)
    run = virtually(coroutine) if how == "timeout" else asyncio.run(coroutine)
    assert run.state == "success" and set(ran.values()) == {1} and "'ship'" not in ran


@pytest.mark.parametrize("how", ["wait_for", "shield", "wait"])
async def test_a_call_that_beat_a_timeout_beats_it_again(engine, how):
    async def main(ti):
        timeout = 60 if ti.try_number == 1 else 0.15
        call = asyncio.ensure_future(nap.call(0.3))
        if how == "wait":
            assert (await asyncio.wait([call], timeout=timeout))[0]
        else:
            await asyncio.wait_for(asyncio.shield(call) if how == "shield" else call, timeout)
        assert ti.try_number > 1

    assert (await engine.run(dag_of(main, retries=1))).state == "success"


@pytest.mark.parametrize("how", ["wait", "wait and call", "as_completed", "timeout"])
def test_a_call_outlasts_as_many_timeouts_as_at_first(how):
    counts = []

    async def has_ended(call):
        with suppress(TimeoutError):
            if how == "as_completed":
                return await next(asyncio.as_completed([call], timeout=10))
            if how == "timeout":
                async with asyncio.timeout(10):
                    return await asyncio.shield(call)
            return (await asyncio.wait([call], timeout=10))[0]

    async def main(ti):
        call, timeouts = asyncio.ensure_future(nap.call(25)), 0
        while not await has_ended(call):
            timeouts += 1
            if how == "wait and call":
                await echo.call(timeouts)
        counts.append(timeouts)
        assert ti.try_number > 1

    assert virtually(run_once(dag_of(main, retries=1), delays=False)).state == "success"
    assert counts == [2, 2]


async def test_calls_that_each_beat_a_timeout_do_so_again(engine):
    async def main(ti):
        timeout = 60 if ti.try_number == 1 else 0.15
        calls = [asyncio.ensure_future(nap.call(each)) for each in (0.1, 0.2, 0.3)]
        while calls:
            ended, calls = await asyncio.wait(calls, timeout=timeout, return_when="FIRST_COMPLETED")
            assert ended
        assert ti.try_number > 1

    assert (await engine.run(dag_of(main, retries=1))).state == "success"


@pytest.mark.parametrize("what", ["call", "receive"])
async def test_a_replay_gives_the_result_that_came_after_timeouts(engine, what):
    has_timed_out_twice = asyncio.Event()

    @task
    async def book():
        if not has_timed_out_twice.is_set():
            await asyncio.Event().wait()
        ran["book"] += 1

    async def main(ti):
        for timeouts in count(1):
            with suppress(TimeoutError):
                await asyncio.wait_for(book.call() if what == "call" else ti.receive("paid"), 0.3)
                break
            assert timeouts < 20
            if timeouts == 2:
                has_timed_out_twice.set()
        await echo.call("on")
        assert ti.try_number > 1

    run = await engine.start(dag := dag_of(main, retries=1))
    await has_timed_out_twice.wait()
    await engine.send(dag, run.run_id, "paid", 1)
    assert (await run.wait()).state == "success" and set(ran.values()) == {1}


async def test_a_call_that_was_still_stopping_runs_again_in_the_next_try(engine):
    has_begun, is_retried = asyncio.Event(), asyncio.Event()

    @task
    async def book():
        if not has_begun.is_set():
            try:
                has_begun.set()
                await asyncio.Event().wait()
            finally:
                await is_retried.wait()

    async def main(ti):
        if ti.try_number == 1:
            call = asyncio.ensure_future(book.call())
            await has_begun.wait()
            call.cancel()
            await asyncio.wait([call])
            raise TimeoutError
        is_retried.set()
        await until(run, "book", "skipped")
        await asyncio.wait_for(book.call(), 1)

    run = await engine.start(dag_of(main, retries=1))
    assert (await run.wait()).state == "success"


async def test_a_replaced_resource_reaches_a_child_that_has_failed(engine):
    with DAG("child") as child:

        @task
        def book(token=Resource()):
            return 1 / (token == "new")

        book()

    async def main():
        return (await child.call()).result("book")

    run = await engine.run(dag_of(main), resources={"token": "old"})
    await (await run.resume(resources={"token": "new"})).retry()
    assert await run.wait("main") == 1


@pytest.mark.parametrize("cancelled", [[0], [1], [0, 1]])
async def test_a_keyed_call_goes_on_while_anyone_awaits_it(engine, cancelled):
    has_begun, release = asyncio.Event(), asyncio.Event()

    @task
    async def deposit():
        ran["deposit"] += 1
        has_begun.set()
        await release.wait()

    async def main():
        waits = [asyncio.create_task(deposit.keyed("one").call()) for _ in range(2)]
        await has_begun.wait()
        for index in cancelled:
            waits[index].cancel()
        await asyncio.wait([waits[index] for index in cancelled])
        await echo.call("meanwhile")
        release.set()
        await asyncio.wait(waits)

    run = await engine.run(dag_of(main))
    assert states(run, "deposit") == ["skipped" if len(cancelled) == 2 else "success"]
    assert ran["deposit"] == 1


async def test_keyed_calls_from_a_worker():
    quote = task(lambda number: number, task_id="quote")

    async def main():
        return [await quote.keyed(name).call(number) for number, name in enumerate("ab")]

    assert (await run_once(dag_of(main, executor="process"))).result("main") == [0, 1]


async def test_a_failure_is_replayed_only_if_a_call_has_followed_it(engine):
    async def compensates():
        try:
            await charge.call(1)
        except CallFailed:
            await echo.call("refund")
            raise

    async def does_not():
        await echo.call("reserve")
        await charge.call(1)

    for main, charges in (compensates, 1), (does_not, 4):
        ran.clear()
        run = await engine.run(dag_of(main, main.__name__, retries=1))
        await run.retry()
        await run.wait()
        assert run.get_task_instance("main").try_number == 4
        assert sorted(ran.values()) == [1, charges]


async def test_a_replay_that_differs_fails_and_a_key_mends_that(engine):
    async def stamped(ti):
        await echo.call(time.time())
        assert ti.try_number > 1

    async def keyed(ti):
        first = await echo.keyed("now").call(time.time())
        assert ti.try_number > 1
        return first == await echo.keyed("now").call(0)

    run = await engine.run(dag_of(stamped, retries=5))
    main = run.get_task_instance("main")
    assert 'echo.keyed("name").call(...)' in main.reason and (main.try_number, len(ran)) == (2, 1)
    await run.clear("main")
    assert (await run.wait()).state == "success" and len(ran) == 2
    assert (await engine.run(dag_of(keyed, "other", retries=1))).result("main") and len(ran) == 3


async def test_a_replay_goes_on_without_a_call_that_it_leaves_out(engine):
    async def main(ti):
        if ti.try_number == 1:
            await nap.call(0)
        value = await echo.call(1)
        assert ti.try_number > 1
        return value

    assert (await engine.run(dag_of(main, retries=1))).result("main") == 1 and ran["1"] == 1


@pytest.mark.parametrize("how", ["cancel", "timeout", "clear", "return"])
async def test_stopping_the_caller_stops_its_calls(engine, how):
    stopped, began = asyncio.Event(), asyncio.Event()

    @task(retries=3)
    async def inner():
        try:
            began.set()
            await asyncio.sleep(600)
        finally:
            stopped.set()

    async def outer():
        await inner.call()

    async def main(ti):
        if ti.try_number == 1:
            ti.kept = asyncio.ensure_future(task(outer).call())
            await began.wait()
            await asyncio.sleep(0 if how == "return" else 600)

    run = await engine.start(dag_of(main, execution_timeout=1 if how == "timeout" else None))
    await began.wait()
    await {"cancel": run.cancel, "clear": run.clear}.get(how, run.wait)()
    await run.wait()
    assert stopped.is_set() and run.get_task_instance("inner", 0).try_number == 1
    assert {run.states["inner"], run.states["outer"]} <= {"failed", "skipped"}


async def test_a_teardowns_calls_outlast_a_cancel(engine):
    @teardown
    async def clean_up():
        return await echo.call("cleaned")

    with DAG("d") as dag:
        made = echo.override(task_id="make")(0)
        made >> nap(600) >> clean_up().as_teardown(setups=made)
    run = await engine.start(dag)
    await until(run, "nap", "running")
    assert (await run.cancel()).result("clean_up") == "cleaned"


async def test_after_a_restart_results_errors_sleeps_and_messages_stand(store):
    async def main(ti):
        found = [await echo.call(Approval(1)), await ti.receive("note")]
        try:
            await charge.call(51)
        except CallFailed as failure:
            found.append((type(failure.__cause__).__name__, failure.__cause__.code))
        await ti.sleep(0.01)
        return [*found, await ti.receive("note"), await ti.receive("note")]

    dag = dag_of(main, on_interrupt="rerun")
    async with Engine(store=store, grace_period=60) as engine:
        run = await engine.start(dag, run_id="r")
        await engine.send(dag, "r", "note", "first")
        async for event in run.events():
            if (event.task_id, event.map_index, event.state) == (
                "ti.receive",
                1,
                "up_for_reschedule",
            ):
                break
    async with Engine(store=store) as other:
        assert (await other.get_run("d", "r")).states["ti.receive"] == "running"
        sent = [await other.send("d", "r", "note", text, key=text) for text in ("second", "second")]
        async with Engine(store=store, dags=[dag]) as engine:
            await other.send("d", "r", "note", "third")
            run = await engine.run(dag, run_id="r")
    assert run.result("main") == [Approval(1), "first", ("Declined", 51), "second", "third"]
    assert sent == [True, False] and set(ran.values()) == {1}


async def test_a_call_that_a_crash_cuts_off_runs_at_most_once(store):
    async def main():
        try:
            await nap.call(600)
        except CallFailed as failure:
            return str(failure)

    dag = dag_of(main, on_interrupt="rerun")
    async with Engine(store=store, grace_period=0) as engine:
        await engine.start(dag, run_id="r")
        while not ran:
            await asyncio.sleep(0)
    async with Engine(store=store) as engine:
        run = await engine.run(dag, run_id="r")
    assert (run.result("main"), ran) == ("`nap[0]` failed: interrupted", {600: 1})


def test_a_sleep_holds_no_slot_and_keeps_its_deadline():
    async def main(ti):
        sleeping = asyncio.ensure_future(ti.sleep(86_400))
        await ti.sleep(3600)
        assert ti.try_number > 1
        await sleeping
        return ti.xcom_pull("other"), current_clock().skipped

    with DAG("d", pools={"one": 1}, default_args={"pool": "one"}) as dag:
        task(main, retries=1, retry_delay=0, priority_weight=9)()
        task(lambda: "ran", task_id="other")()
    other, skipped = run_dag(dag).result("main")
    assert other == "ran" and skipped == pytest.approx(86_400, abs=60)


async def test_messages_come_once_in_order_and_must_fit(engine):
    async def main(ti):
        first = await ti.receive("approval", Approval)
        with pytest.raises(TimeoutError):
            await ti.receive("other", timeout=0.01)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ti.receive("late"), 0.01)
        await echo.call("now")
        return first, await asyncio.gather(*(ti.receive("late") for _ in range(3)))

    run = await engine.start(dag := dag_of(main))
    await until(run, "ti.receive", "up_for_reschedule")
    with pytest.raises(InputError, match="`amount`"):
        await engine.send(dag, run.run_id, "approval", {"amount": "much"})
    await engine.send(dag, run.run_id, "approval", {"amount": 5})
    await until(run, "echo", "success")
    for number in range(3):
        await engine.send(dag, run.run_id, "late", number, key=f"k{number}")
    assert (await run.wait()).result("main") == (Approval(5), [0, 1, 2])
    assert await engine.send(dag, run.run_id, "late", 0, key="k0") is False
    with pytest.raises(SignalTooLate):
        await engine.send(dag, run.run_id, "late", 9)


async def test_a_signal_of_another_type_is_refused(engine, any_store):
    with DAG("d") as dag:
        wait_for_signal("approval", type=Approval)
    run = await engine.start(dag, run_id="r")
    async with Engine(store=any_store) as other:
        for sender in (engine, other) if any_store else (engine,):
            with pytest.raises(InputError, match="`amount`"):
                await sender.signal("d", "r", "approval", {"amount": "much"})
    await engine.signal(dag, "r", "approval", {"amount": 5})
    assert (await run.wait()).result("approval") == Approval(5)


async def test_a_dag_is_called_as_a_child_run(engine):
    @task
    async def pay(input, bank=Resource()):
        ran["pay"] += 1
        assert ran["pay"] > 1
        return input.amount, bank

    with DAG("child", input=Approval) as child:
        pay()

    async def main():
        return (await child.call(input={"amount": 3})).result("pay")

    run = await engine.start(dag_of(main, retries=1), resources={"bank": "north"})
    ends = [(e.dag_id, e.state) async for e in run.events(family=True) if not e.task_id]
    assert run.result("main") == (3, "north") and [each.dag_id for each in run.children] == [
        "child"
    ]
    assert ("child", "failed") in ends and ends[-2:] == [("child", "success"), ("d", "success")]


async def test_another_engine_finds_a_run_s_children_and_follows_them(store):
    with DAG("child") as child:
        wait_for_signal("go")

    async def main(ti):
        await ti.receive("begin")
        await child.call()

    async with Engine(store=store) as engine, Engine(store=store) as other:
        await engine.start(dag := dag_of(main), run_id="r")
        ends = []
        async for event in (await other.get_run(dag, "r")).events(family=True):
            if (event.task_id, event.state) == ("ti.receive", "up_for_reschedule"):
                await other.send(dag, "r", "begin")
            elif (event.task_id, event.state) == ("go", "up_for_reschedule"):
                await other.signal(child, event.run_id, "go")
            elif (event.task_id, event.state) == (None, "success"):
                ends.append(event.dag_id)
    async with Engine(store=store) as later:
        run = await later.get_run(dag, "r")
        assert [each.dag_id for each in await run.achildren()] == ["child"]
        again = [e.dag_id async for e in run.events(family=True) if not e.task_id]
    assert ends == ["child", "d"] and again.count("child") == 2


@pytest.mark.parametrize("change", ["input", "dag", "input under a key"])
async def test_a_child_run_is_never_repeated_silently(change):
    with DAG("child", input=Approval) as child:
        echo("paid")
    with DAG("renamed", input=Approval) as renamed:
        echo("paid")

    async def main(ti):
        dag = renamed if change == "dag" and ti.try_number > 1 else child
        dag = dag.keyed("refund") if "key" in change else dag
        await dag.call(input=Approval(0 if change == "dag" else ti.try_number))
        assert ti.try_number > 1

    record = (await run_once(dag_of(main, retries=1))).get_task_instance("main")
    assert (ran["'paid'"], record.state) == (1, "success" if "key" in change else "failed")
    assert "key" in change or 'child.keyed("name").call' in record.reason


async def test_a_child_masks_the_secrets_that_its_parent_gave_it(store):
    with DAG("child") as child:
        show = task(lambda dag_run: print(dag_run.conf), task_id="show")
        show() >> wait_for_signal("go") >> show.override(task_id="again")()

    async def main(dag_run):
        await child.call(conf={"header": f"Bearer {dag_run.conf['api_key']}"})

    dags = [dag_of(main, on_interrupt="rerun"), child]
    async with Engine(dags=dags, store=store, grace_period=0) as engine:
        run = await engine.start(dags[0], conf={"api_key": "sk-live-1"})
        run_id = await anext(e.run_id async for e in run.events(family=True) if e.task_id == "go")
    async with Engine(dags=dags, store=store) as engine:
        await engine.signal(child, run_id, "go")
        ended = await (await engine.get_run(child, run_id)).wait()
        for name in "show", "again":
            assert "Bearer ***" in ended.get_task_instance(name).log
        assert b"sk-live-1" not in stored_bytes(store)


async def test_a_secret_in_a_message_or_a_signal_with_a_model_is_masked(any_store):
    class Login(pydantic.BaseModel):
        word: pydantic.SecretStr

    async def main(first, ti):
        second = await ti.receive("login", Login)
        print(first.word.get_secret_value(), second.word.get_secret_value())

    with DAG("d") as dag:
        task(main)(wait_for_signal("first", type=Login))
    async with Engine(store=any_store) as engine:
        run = await engine.start(dag, run_id="r")
        await engine.signal(dag, "r", "first", {"word": "sesame"})
        await engine.send(dag, "r", "login", {"word": "barley"})
        assert "*** ***" in (await run.wait()).get_task_instance("main").log


async def test_a_timeout_holds_while_no_engine_runs(store):
    async def main(ti):
        with suppress(TimeoutError):
            return await ti.receive("accept", timeout=1)

    with DAG("d") as dag:
        task(main, on_interrupt="rerun")()
        wait_for_signal("paid", timeout=1, soft_fail=True)
    async with Engine(store=store, grace_period=0) as engine:
        run = await engine.start(dag, run_id="r")
        for name in "paid", "ti.receive":
            await until(run, name, "up_for_reschedule")
    deadline = time.time() + 1
    await eventually(lambda: time.time() > deadline)
    async with Engine(store=store) as engine:
        await engine.send("d", "r", "accept", "late")
        with pytest.raises(SignalTooLate):
            await engine.signal("d", "r", "paid")
        run = await engine.run(dag, run_id="r")
        assert (run.result("main"), run.states["paid"]) == (None, "skipped")


async def test_a_child_run_is_cancelled_with_its_parent(engine):
    with DAG("child") as child:
        nap(600)

    async def main():
        await child.call()

    run = await engine.start(dag_of(main))
    async for event in run.events(family=True):
        if event.task_id == "nap":
            break
    assert [each.state for each in (await run.cancel()).family()] == ["failed"] * 2


@pytest.mark.parametrize("has_dags", [False, True])
async def test_a_child_run_is_cancelled_with_a_parent_that_no_engine_runs(store, has_dags):
    with DAG("child") as child:
        nap.override(on_interrupt="rerun")(600)

    async def main():
        await child.call()

    dag = dag_of(main, on_interrupt="rerun")
    async with Engine(store=store, grace_period=0) as engine:
        run = await engine.start(dag, run_id="r")
        child_id = await anext(
            e.run_id async for e in run.events(family=True) if e.task_id == "nap"
        )
    async with Engine(store=store, dags=[dag, child] if has_dags else []) as engine:
        await (await engine.get_run("d", "r")).cancel()
        if not has_dags:  # A command would leave now.
            assert [each.state for each in await engine.store.alist_runs()] == ["failed"] * 2
        ended = await (await engine.get_run("child", child_id)).wait()
        assert ended.state == "failed" and ended.was_cancelled


async def test_no_run_is_given_the_child_of_another(store):
    with DAG("child") as child:
        task(lambda dag_run: dag_run.conf["amount"], task_id="charge")()

    async def pay(dag_run):
        return (await child.call(conf=dict(dag_run.conf))).result("charge")

    async with Engine(store=store) as engine:
        for amount, ids in enumerate([("shop", "eu__7"), ("shop__eu", "7"), ("shop", "eu__7")]):
            with DAG(ids[0]) as dag:
                task(pay)()
            run = await engine.run(dag, run_id=ids[1], conf={"amount": amount})
            assert run.result("pay") == amount
            await engine.store.aprune(timedelta(0), dag_id="shop")


async def test_a_triggered_run_gets_an_input(engine):
    with DAG("child", input=Approval) as child:
        task(lambda input: input, task_id="show")()
    with DAG("parent") as parent:
        given = {"amount": echo(3)}
        TriggerDagRunOperator(task_id="go", trigger_dag_id="child", input=given)
    await engine.run(child, input=Approval(0))
    (started,) = (await engine.run(parent)).children
    assert await started.wait("show") == Approval(3)


async def test_a_receive_that_timed_out_waits_again_in_the_next_try(engine):
    async def main(ti):
        return await ti.receive("note", timeout=0 if ti.try_number == 1 else None)

    run = await engine.start(dag_of(main, retries=1), run_id="r")
    await until(run, "ti.receive", "up_for_reschedule")
    await engine.send("d", "r", "note", "late")
    assert await run.wait("main") == "late"


async def test_another_engine_refuses_a_message_that_does_not_fit(store):
    async def main(ti):
        ti.emit("asking")
        return await ti.receive("approval", Approval)

    dag = dag_of(main, on_interrupt="rerun")
    async with Engine(store=store) as engine:
        await until(await engine.start(dag, run_id="r"), "ti.receive", "up_for_reschedule")
    async with Engine(store=store) as other:
        with pytest.raises(InputError, match="`amount`"):
            await other.send("d", "r", "approval", {"amount": "much"}, key="k")
        assert await other.send("d", "r", "approval", {"amount": 5}, key="k")
        run = await other.run(dag, run_id="r")
        assert run.result("main") == Approval(5)
        assert [each.data async for each in run.events() if each.data] == ["asking"]


async def test_a_renamed_task_is_not_called_again(engine):
    async def main(ti):
        name = f"name_{ti.try_number}"
        await echo.override(task_id=name).call(1)
        TaskFactory.names.remove(name)  # As in the process of the next release.
        raise ValueError

    run = await engine.run(dag_of(main, retries=1))
    assert "`name_1`, which is gone" in run.get_task_instance("main").reason and ran == {"1": 1}


@pytest.mark.parametrize("cache", [None, Cache(key=lambda number: number)])
async def test_functions_of_one_name_share_no_result(cache):
    def adder(amount):
        add = task(lambda number: number + amount, task_id="add", cache=cache)
        return add if cache else add.keyed("k")

    async def main():
        return [await adder(amount).call(1) for amount in (1, 2)]

    run = await run_once(dag_of(main))
    assert "its own task_id" in run.get_task_instance("main").reason


async def test_a_stream_does_not_replay_the_calls_before_its_cursor(engine):
    @task
    async def next_page():
        ran["page"] += 1
        return ran["page"]

    async def main(ti, task_state_store):
        for number in range(await task_state_store.aget("page", 0), 4):
            yield await next_page.call()
            assert (number, ti.try_number) != (2, 1)
            await task_state_store.aset("page", number + 1)

    assert (await engine.run(dag_of(main, retries=1))).result("main") == [1, 2, 3, 4]


@pytest.mark.parametrize("fails_after", ["a1", "a2", "b1", "b2"])
@pytest.mark.parametrize("takes", ["a message", "a call"])
async def test_a_call_shows_which_of_a_stream_s_values_is_its_cursor(engine, takes, fails_after):
    @task
    async def fetch(name):
        ran[name] += 1
        return name

    async def main(ti, task_state_store):
        done, _ = await task_state_store.aget("done", 0), await task_state_store.aget("last")
        for number, name in list(enumerate("abc"))[done:]:
            page = await (ti.receive("page") if takes == "a message" else fetch.call(name))
            for row in f"{page}1", f"{page}2":
                yield row
                await task_state_store.aset("last", row)
                assert (row, ti.try_number) != (fails_after, 1)
            await task_state_store.aset("done", number + 1)

    run = await engine.start(dag := dag_of(main, retries=1))
    for page in "abcd":
        await engine.send(dag, run.run_id, "page", page)
    assert await run.wait("main") == ["a1", "a2", "b1", "b2", "c1", "c2"]
    assert ran == dict.fromkeys("abc" * (takes == "a call"), 1)


@pytest.mark.parametrize("fails_at", [0, 1, 2])
@pytest.mark.parametrize("fails_before_yield", [False, True])
async def test_a_stream_of_messages_is_replayed_whatever_it_keeps(
    engine, fails_at, fails_before_yield
):
    async def main(ti, task_state_store):
        if not await task_state_store.aget("job"):
            ran["job"] += 1
            await task_state_store.aset("job", "j-1")
        while message := await ti.receive("note"):
            number = await task_state_store.aget("count", 0)
            await task_state_store.aset("current", message)
            assert (number, ti.try_number, fails_before_yield) != (fails_at, 1, True)
            yield f"{number}{message}"
            await task_state_store.aset("count", number + 1)
            assert (number, ti.try_number) != (fails_at, 1)

    run = await engine.start(dag := dag_of(main, retries=1))
    for message in *"abc", "":
        await engine.send(dag, run.run_id, "note", message)
    assert (await run.wait("main"), ran) == (["0a", "1b", "2c"], {"job": 1})


async def test_a_sleep_is_not_cut_short_by_the_record_of_a_shorter_one():
    async def main(ti):
        await ti.sleep(1 if ti.try_number == 1 else 86_400)
        assert ti.try_number > 1

    async with FastEngine() as engine:
        run = await engine.run(dag_of(main, retries=1))
    reasons = [e.reason async for e in run.events() if e.state == "up_for_reschedule"]
    assert [round(float(each.split()[2]), -2) for each in reasons] == [0, 86_400]


@pytest.mark.parametrize("calls_between", [False, True])
async def test_a_sleep_keeps_its_own_deadline_when_an_earlier_one_is_gone(engine, calls_between):
    async def main(ti):
        if ti.try_number == 1:
            await ti.sleep(0)
        if calls_between:
            await echo.call("warned")
        await asyncio.gather(ti.sleep(600), fail_once(ti))

    async def fail_once(ti):
        await ti.receive("go")
        assert ti.try_number > 1
        await ti.receive("end")

    run = await engine.start(dag := dag_of(main, retries=1))
    await engine.send(dag, run.run_id, "go")
    async for event in run.events():
        if event.reason == "waiting for a message `end`":
            break
    states = [each.state for each in run.get_task_instances("ti.sleep")]
    assert states == ["success", "up_for_reschedule"]  # It has not slept anew for the rest.
    await run.cancel()


async def test_a_caller_s_reason_names_the_call_that_it_waits_for(engine):
    async def main(ti):
        await ti.receive("note")

    run = await engine.start(dag_of(main))
    await until(run, "ti.receive", "up_for_reschedule")
    assert run.get_task_instance("main").reason == "it waits for its call `ti.receive[0]`"
    await run.cancel()


def test_a_test_replaces_a_called_task():
    async def main():
        return await charge.call(1)

    assert run_dag(dag_of(main), replace={"charge": "paid"}).result("main") == "paid" and not ran


async def test_wrong_use_is_named(engine):
    async def bad_model(ti):
        await ti.receive("x", int)

    async def bad_arguments():
        await echo.call(valu=1)

    with pytest.raises(AsyncflowError, match="running `async def` task"):
        echo.call(1)
    for main, words in [
        (lambda: echo.call(1), "not by a `def` task"),
        (bad_model, "a dataclass or a Pydantic model"),
        (bad_arguments, "Did you mean `value`"),
    ]:
        assert words in (await engine.run(dag_of(main))).get_task_instance("main").reason

    async def good():
        await echo.call(1)

    with pytest.raises(ValueError, match="clear the caller"):
        await (await engine.run(dag_of(good))).clear("echo")


@pytest.mark.parametrize("is_keyed", [False, True])
async def test_a_call_with_many_records_is_fingerprinted_in_a_thread(engine, is_keyed):
    @dataclass
    class Row:
        number: int = 0

        def __getattribute__(self, name):
            if name == "number":
                on_loop.append(threading.get_ident() == loop_thread)
            return super().__getattribute__(name)

    @task
    async def caller():
        rows = [Row() for _ in range(20_000)]
        return await (size.keyed(rows) if is_keyed else size).call(rows)

    on_loop, loop_thread, size = [], threading.get_ident(), task(lambda rows: 1, task_id="size")
    with DAG("d") as dag:
        caller()
    assert (await engine.run(dag)).result("caller") == 1
    assert sum(on_loop) < 20_000 < len(on_loop)


@pytest.mark.parametrize("has_released", [True, False])
@pytest.mark.parametrize("ships", [True, False])
async def test_a_replay_does_not_follow_a_child_that_was_retried_since(engine, has_released, ships):
    async def release():
        assert has_released

    async def order():
        if (await payment.call()).state == "success":
            return await task(lambda: "shipped", task_id="ship").call() if ships else "paid"
        await task(release).call()
        raise ValueError("declined")

    with DAG("payment") as payment:
        task(lambda ti: 1 / (ti.try_number - 1), task_id="card")()
    with DAG("d") as dag:
        task(order)()
    run = await engine.run(dag)
    await (child := run.children[0]).retry()
    assert (await child.wait()).state == "success"
    await run.retry()
    instance = (await run.wait()).get_task_instance("order")
    assert "is no longer failed" in instance.reason
    assert not instance.xcoms and "ship" not in run.states


async def test_a_callers_retry_begins_after_its_stopped_call(engine):
    may_end, order = threading.Event(), []

    @task
    def slow():
        may_end.wait()
        order.append("the call ends")

    async def main(ti):
        order.append(f"try {ti.try_number}")
        if ti.try_number == 1:
            await slow.call()

    run = await engine.start(dag_of(main, execution_timeout=0.2, retries=1, retry_delay=0))
    await until(run, "main", "up_for_retry")
    await engine.run(dag_of(lambda: 1, "meanwhile"))
    may_end.set()
    await run.wait()
    assert order == ["try 1", "the call ends", "try 2"]


@pytest.mark.parametrize("again", [list, lambda: 1 / 0])
async def test_a_restored_call_ends_when_its_callers_list_is_gone(store, again):
    @task
    async def hangs():
        await asyncio.Event().wait()

    @task(on_interrupt="rerun")
    async def each(number):
        await hangs.call()

    with DAG("d") as dag:
        numbers = task(lambda ti: [1] if ti.try_number == 1 else again(), task_id="numbers")
        each.expand(number=numbers())
    async with Engine(store=store, grace_period=0) as engine:
        await until(await engine.start(dag, run_id="r"), "hangs", "running")
    async with Engine(store=store) as engine:
        await (await engine.get_run("d", "r")).clear("numbers")
    async with Engine(store=store, dags=[dag]) as engine:
        run = await (await engine.get_run("d", "r")).wait()
        assert states(run, "hangs") == ["skipped"]


async def test_a_keyed_call_that_is_made_again_keeps_its_idempotency_key(engine):
    keys = []

    @task
    async def charge(ti):
        keys.append(ti.idempotency_key)
        raise ConnectionError

    async def main():
        for key in "deposit", "deposit", "rest":
            with suppress(CallFailed):
                await charge.keyed(key).call()

    await engine.run(dag_of(main))
    assert keys[0] == keys[1] != keys[2]


async def test_calls_that_need_each_others_callers_keys_fail(engine):
    both = asyncio.Barrier(2)

    @task(limit=Limit(concurrency=1, key=lambda page: page))
    async def crawl(page, other=None):
        if other:
            await both.wait()
            await crawl.call(other)

    with DAG("d") as dag:
        crawl.expand_kwargs([{"page": "a", "other": "b"}, {"page": "b", "other": "a"}])
    reasons = [each.reason for each in (await engine.run(dag)).get_task_instances("crawl.call")]
    assert sum("could never start" in each for each in reasons) == 1


async def test_concurrent_workers_take_the_same_items_in_a_replay(engine):
    tries = []

    async def main(ti):
        left, taken = [0.02, 0.01, 0.03], {}

        async def work(name):
            while left:
                taken[await nap.call(seconds := left.pop(0)), seconds] = name

        await asyncio.gather(work("first"), work("second"))
        tries.append(taken)
        assert ti.try_number > 1

    assert (await engine.run(dag_of(main, retries=1))).state == "success"
    assert tries[0] == tries[1]


@task(executor="local")
async def take_long():
    await asyncio.sleep(1)


async def time_out_and_go_on(ti):
    call = asyncio.ensure_future(take_long.call())
    _, late = await asyncio.wait([call], timeout=0.05)
    await call
    assert ti.try_number > 1
    return len(late)


async def test_a_timeout_passes_again_in_a_worker(engine):
    run = await engine.run(dag_of(time_out_and_go_on, retries=1, executor="process"))
    assert run.result(*run.dag.task_dict) == 1


async def test_results_that_came_together_come_in_the_same_order_again(engine):
    tries = []

    async def main(ti):
        left, seen = list(range(9)), []

        async def work(worker):
            while left:
                seen.append(await echo.call((left.pop(0), worker)))

        await asyncio.gather(*map(work, range(3)))
        tries.append(seen)
        assert ti.try_number > 1

    assert (await engine.run(dag_of(main, retries=1))).state == "success"
    assert tries[0] == tries[1]


async def test_a_timeout_does_not_hide_that_a_replay_differs(engine):
    async def main(ti):
        with suppress(TimeoutError):
            await asyncio.wait_for(echo.call(ti.try_number), 60 if ti.try_number == 1 else 0.05)
        assert ti.try_number > 1

    run = await engine.run(dag_of(main, retries=1))
    assert run.state == "failed" and "keyed" in run.get_task_instance("main").reason
