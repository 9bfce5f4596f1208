"""Several versions of one DAG, and tasks that have been renamed."""

import asyncio
from collections import Counter
from textwrap import dedent

import pytest

from asyncflow import (
    DAG,
    AsyncClient,
    Cache,
    DagFolder,
    DefinitionError,
    Engine,
    ExternalTaskSensor,
    Limit,
    Scheduler,
    load_dags,
    task,
    wait_for_signal,
)
from asyncflow.engine.api.engine import internals_of
from tests.support import eventually, run_once, until, write


def release(version):
    with DAG("order", version=version) as dag:
        task(lambda paid: version, task_id="ship")(wait_for_signal("paid"))
    return dag


async def begin(store, dag, *run_ids):
    async with Engine(store=store) as engine:
        for run_id in run_ids:
            await until(await engine.start(dag, run_id=run_id), "paid", "up_for_reschedule")


async def shipped_by(client, run_id):
    await client.signal("order", run_id, "paid")
    return await (await client.get_run("order", run_id)).wait("ship")


@pytest.mark.parametrize("first", [None, "1"])
async def test_new_runs_get_the_last_version_and_old_ones_keep_theirs(store, first):
    await begin(store, release(first), "old", "joined")
    new = release("2")
    async with AsyncClient(store) as client, Engine(store=store, dags=[release(first), new]) as e:
        await e.start(new, run_id="joined")
        await client.enqueue("order", run_id="new")
        assert [await shipped_by(client, n) for n in ("old", "joined", "new")] == [
            first,
            first,
            "2",
        ]
        await (old := await e.get_run("order", "old")).clear("ship")
        assert await old.wait("ship") == first


async def test_a_run_moves_on_only_once_no_engine_has_its_version(store, parked):
    async with AsyncClient(store) as client, Engine(store=store, dags=[release("2")]):
        async with Engine(store=store, dags=[old := release("1")]) as engine:
            for run_id in "abcdz":
                await engine.start(old, run_id=run_id)
            await parked(engine)
            assert {await shipped_by(client, run_id) for run_id in "abcd"} == {"1"}
        assert await shipped_by(client, "z") == "2"


@pytest.mark.parametrize("first", [None, "1", "first"])
async def test_a_run_never_falls_back_to_an_older_version(store, first, caplog):
    both = [release(first), release("2")]
    async with AsyncClient(store) as client, Engine(store=store, dags=both[:1]) as old:
        await old.join()
        async with Engine(store=store, dags=both) as engine:
            for run_id in "abc":
                await until(await engine.start(both[1], run_id=run_id), "paid", "up_for_reschedule")
        await eventually(lambda: "wait for an engine with their version 2" in caplog.text)
        assert (await (await client.get_run("order", "a")).cancel()).was_cancelled
        async with Engine(store=store, dags=both[1:]):
            assert await shipped_by(client, "b") == "2"
        async with Engine(store=store, dags=[release("3")]):
            assert await shipped_by(client, "c") == "3"


async def test_an_old_engine_leaves_new_runs_to_one_that_has_a_newer_version(store):
    both = [release("1"), release("2")]
    async with AsyncClient(store) as client, Engine(store=store, dags=both) as engine:
        await engine.join()
        async with Engine(store=store, dags=[release("1")]):
            for run_id in "abcdef":
                await client.enqueue("order", run_id=run_id)
                assert await shipped_by(client, run_id) == "2"


async def test_a_parked_run_takes_a_signal_that_its_dag_has_gained(store, parked):
    async with Engine(store=store, dags=[old := release(None)]) as engine:
        await engine.start(old, run_id="r")
        await parked(engine)
    with release(None) as new:
        new.get_task("ship") >> wait_for_signal("delivered")
    async with AsyncClient(store) as client, Engine(store=store, dags=[new]) as engine:
        await internals_of(engine).settled()
        assert await client.signal("order", "r", "delivered", "at noon")
        await shipped_by(client, "r")
        assert await (await client.get_run("order", "r")).wait("delivered") == "at noon"


def test_one_id_twice_needs_versions():
    for version in None, "1":
        with pytest.raises(DefinitionError, match="given twice"):
            Engine(dags=[release(version), release(version)])


async def test_a_file_may_build_several_versions(store, tmp_path):
    text = "from tests.engine.stored.test_versions import release\n# asyncflow DAG\n"
    file = write(tmp_path / "dags/order.py", text + "old, new = release('1'), release('2')\n")
    await begin(store, release("1"), "a", "b")
    async with AsyncClient(store) as client:
        await client.enqueue("order", run_id="new")
        async with Engine(store=store) as e, Scheduler(e) as s, DagFolder(s, file.parent):
            assert [await shipped_by(client, each) for each in ("a", "new")] == ["1", "2"]
        async with Engine(store=store, dags=load_dags(file)):
            assert await shipped_by(client, "b") == "1"


@pytest.mark.parametrize("home", ["order", "risks"])
async def test_each_version_reads_stored_values_with_its_own_classes(store, tmp_path, parked, home):
    def deploy(version):
        risks = f"import enum\nRisk = enum.Enum('Risk', 'OK FRAUD')  # For version {version}.\n"
        write(tmp_path / "dags/risks.py", risks)
        tasks = f"""
            from asyncflow import DAG, Cache, task, wait_for_signal

            with DAG("order", version="{version}"):
                risk = task(lambda: Risk.FRAUD, task_id="screen", cache=Cache(key=lambda: 1))()
                paid = wait_for_signal("paid")
                task(lambda risk, _: risk is Risk.FRAUD, task_id="ship")(risk, paid)
        """
        head = risks if home == "order" else "from risks import Risk\n"
        write(tmp_path / "dags/order.py", head + dedent(tasks))

    deploy("1")
    async with Engine(store=store) as e, Scheduler(e) as s, DagFolder(s, tmp_path / "dags"):
        await eventually(lambda: "order" in s.dags)
        await e.start(s.dags["order"], run_id="old")
        await parked(e)
        deploy("2")
        await eventually(lambda: "order" in s.dags and s.dags["order"].version == "2")
        await e.start(s.dags["order"], run_id="new")
        assert [await shipped_by(e, each) for each in ("old", "new")] == [True, True]


async def test_a_renamed_task_is_carried_over_with_its_calls_and_what_is_mapped_over_it(store):
    ran = Counter()

    def build(name, called, renames):
        def of(former):
            return {"renamed_from": former} if renames else {}

        @task(task_id=called, **of("debit"))
        async def debit():
            ran["debit"] += 1

        @task(task_id=name, **of("charge"))
        async def charge():
            ran["charge"] += 1
            print("charged")
            await debit.call()
            return [1, 2]

        @task(on_interrupt="rerun")
        async def talk(numbers, ti):
            await debit.call()
            return list(numbers), await ti.receive("note")

        with DAG("order") as dag:
            talk(task(lambda n: n * 2, task_id="double").expand(n=charge()))
        return dag

    async with Engine(store=store) as engine:
        run = await engine.start(build("charge", "debit", False), run_id="r")
        await until(run, "ti.receive", "up_for_reschedule")
    async with Engine(store=store) as engine:
        assert (await engine.run(build("pay", "take", False), run_id="r")).state == "held"
        await engine.send("order", "r", "note", "hello")
        run = await (await engine.get_run("order", "r")).resume(build("pay", "take", True))
        assert await run.wait("talk") == ([2, 4], "hello") and ran == {"charge": 1, "debit": 2}
        assert "charged" in await run.get_task_instance("pay").aget_log()
        assert run.get_task_instance("debit", 0).caller == ("pay", -1)


@pytest.mark.parametrize("on_interrupt", ["rerun", "fail"])
async def test_a_renamed_task_that_was_interrupted_repeats_no_call(store, on_interrupt):
    paid = []

    @task
    async def pay():
        paid.append(1)

    async def order(ti):
        await pay.call()
        return await ti.receive("note")

    def build(name, former):
        with DAG("d") as dag:
            task(order, task_id=name, renamed_from=former, on_interrupt=on_interrupt)()
        return dag

    async with Engine(store=store, grace_period=0) as engine:
        run = await engine.start(build("order", None), run_id="r")
        await until(run, "ti.receive", "up_for_reschedule")
    async with Engine(store=store) as engine:
        await engine.send("d", "r", "note", "hello")
        run = await engine.run(build("checkout", "order"), run_id="r")
        assert run.state == ("success" if on_interrupt == "rerun" else "failed") and paid == [1]


async def test_no_other_task_takes_an_old_id(engine):
    with DAG("d") as dag:
        task(lambda: 1, task_id="charge_card", renamed_from="charge")()
        task(lambda: 2, task_id="charge")()
    with pytest.raises(DefinitionError, match="renamed from `charge`, but the DAG has"):
        await engine.run(dag)


async def test_an_early_signal_reaches_a_task_that_has_been_renamed_since(store):
    with DAG("order") as dag:
        wait_for_signal("payment", renamed_from="paid")
    async with AsyncClient(store) as client:
        run = await client.enqueue("order", run_id="r")
        await client.signal("order", "r", "paid", 5)
        async with Engine(store=store, dags=[dag]):
            assert await run.wait("payment") == 5


async def test_a_renamed_task_keeps_its_key_and_its_state(store):
    seen = []

    def export(ti, task_state_store):
        seen.append((ti.idempotency_key, task_state_store.get("job")))
        task_state_store.set("job", "j-17")
        raise ConnectionError

    for name, former in ("export", None), ("send", "export"), ("upload", "send"):
        with DAG("d") as dag:
            task(export, task_id=name, renamed_from=former)()
        async with Engine(store=store, dags=[dag]) as engine:
            run = await engine.run(dag, run_id="r")
            if former:
                await run.retry()
                await run.wait()
    assert seen == [(seen[0][0], job) for job in (None, "j-17", "j-17")]


async def test_earlier_runs_count_for_a_renamed_task(store):
    def build(name, **options):
        with DAG("d") as dag:
            load = task(lambda ds: 1 / (ds != "2024-01-02"), depends_on_past=True, **options)
            load.override(task_id=name)()
        return dag

    with DAG("watcher") as watcher:
        ExternalTaskSensor(task_id="s", external_dag_id="d", external_task_id="ingest", timeout=0)
    async with Engine(store=store, dags=[new := build("ingest", renamed_from="load")]) as engine:
        for day in "2024-01-01", "2024-01-02":
            failed = await engine.run(build("load"), logical_date=day)
        assert (await engine.run(watcher, logical_date="2024-01-01")).state == "success"
        await until(third := await engine.start(new, logical_date="2024-01-03"), "ingest", "queued")
        await failed.mark("load", "success")
        assert (await third.wait()).state == "success"


@pytest.mark.parametrize("how", ["retry", "clear"])
async def test_a_renamed_called_task_keeps_its_key_and_its_state(store, how):
    seen = []

    def build(name, former):
        @task(task_id=name, renamed_from=former)
        def send(ti, task_state_store):
            seen.append((ti.idempotency_key, task_state_store.get("job")))
            task_state_store.set("job", "j-17")
            raise ConnectionError

        @task
        async def supervise():
            await send.call()

        with DAG("d") as dag:
            supervise()
        return dag

    await run_once(build("send", None), store=store)
    async with Engine(store=store, dags=[build("push", "send")]) as engine:
        run = await engine.get_run("d", engine.store.list_runs()[0].run_id)
        await getattr(run, how)()
        await run.wait()
    assert seen == [(seen[0][0], None), (seen[0][0], "j-17")]


async def test_a_call_is_not_repeated_once_a_step_of_the_same_function_is_gone(store):
    charges = []
    charge = task(lambda what: charges.append(what), task_id="charge")

    @task(on_interrupt="rerun")
    async def order(ti):
        await charge.call("deposit")
        await ti.receive("go")

    with DAG("d") as old:
        order() >> charge("balance")
    with DAG("d") as new:
        order()
    async with Engine(store=store, grace_period=0) as engine:
        await until(await engine.start(old, run_id="r"), "ti.receive", "up_for_reschedule")
    async with Engine(store=store, dags=[new]) as engine:
        await engine.send(new, "r", "go")
        assert (await engine.run(new, run_id="r")).state == "success"
    assert charges == ["deposit"]


async def test_a_renamed_task_keeps_its_cache(store):
    made = []
    async with Engine(store=store) as engine:
        for name, former in ("embed", None), ("vectorize", "embed"):
            with DAG("d") as dag:
                options = {"task_id": name, "renamed_from": former, "cache": Cache(key=lambda: 1)}
                task(lambda ti: made.append(ti.task_id), **options)()
            assert (await engine.run(dag)).state == "success"
    assert made == ["embed"]


@pytest.mark.parametrize("kind", ["max_active_tis_per_dag", "limit"])
async def test_a_renamed_task_shares_its_limits_with_the_earlier_version(any_store, kind):
    may_end = asyncio.Event()

    async def work():
        await may_end.wait()

    def version(number, **names):
        with DAG("d", version=number) as dag:
            task(work, **names, **{kind: Limit(concurrency=1) if kind == "limit" else 1})()
        return dag

    old, new = version("1", task_id="charge"), version("2", task_id="bill", renamed_from="charge")
    async with Engine(store=any_store) as engine:
        await until(await engine.start(old), "charge", "running")
        await until(later := await engine.start(new), "bill", "queued")
        may_end.set()
        assert (await later.wait()).state == "success"
