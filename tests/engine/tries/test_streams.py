"""Tasks that yield, the stages that are mapped over them, and batches."""

import asyncio
import gc
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import timedelta

import pytest

from asyncflow import (
    DAG,
    AirflowSkipException,
    Asset,
    BashOperator,
    Cache,
    Engine,
    Limit,
    Metadata,
    NoResult,
    RunNotFound,
    task,
    task_group,
)
from asyncflow.engine.capacity.slots import Slots
from asyncflow.engine.state.mapping import Member
from asyncflow.testing import run_dag
from tests.support import command, run_once, until, virtually


@task
async def numbers(count):
    for number in range(count):
        yield number


@task
async def double(number):
    return number * 2


@task
async def total(values):
    return sum(values)


def states(run, task_id):
    return [each.state for each in run.get_task_instances(task_id)]


@pytest.fixture
async def engine(any_store):
    async with Engine(store=any_store, delays=False) as engine:
        yield engine


async def test_each_item_goes_through_the_stages_while_the_stream_goes_on(engine):
    through = asyncio.Queue()

    @task
    async def source():
        for number in range(3):
            yield {"number": number}
            assert await through.get() == number * 2

    @task
    async def last(value):
        through.put_nowait(value)
        return value + 1

    with DAG("d") as dag:
        items = source()
        total(last.expand(value=double.expand(number=items.map(lambda item: item["number"]))))
        task(len)(items)
    run = await engine.run(dag)
    assert (run.result("total"), run.result("len"), run.result("last")) == (9, 3, [1, 3, 5])
    assert run.result("source") == [{"number": n} for n in range(3)]


async def test_a_def_generator_feeds_a_group_and_an_operator(engine):
    @task
    def words():
        yield from "abc"
        yield Metadata(asset, {"rows": 3})

    @task.branch
    async def choose(word):
        return "each.loud" if word != "b" else None

    @task_group
    def each(word):
        choose(word) >> (loud := task(lambda word: word.upper(), task_id="loud")(word))
        return loud

    asset = Asset("words")
    with DAG("d") as dag:
        stream = words.override(outlets=[asset])()
        task("".join, task_id="joined", trigger_rule="none_failed")(each.expand(word=stream))
        BashOperator.partial(task_id="bash").expand(bash_command=stream.map("echo {}".format))
    run = await engine.run(dag)
    assert (run.result("joined"), run.result("bash")) == ("AC", ["a", "b", "c"])
    assert states(run, "each.loud") == ["success", "skipped", "success"]


async def test_in_workers(abroad):
    def words():
        yield from range(5)

    async def more():
        yield 7

    with DAG("d") as dag:
        total.expand(values=double.expand(number=task(words, window=2)()).batch(2))
        double.expand(number=task(more)())
    run = await run_once(dag, **abroad | {"processes": 1})
    assert (sum(run.result("total")), run.result("double__1")) == (20, [14])


async def test_the_window_pauses_the_generator_and_frees_its_slot(any_store):
    made, passed, ahead = [], [], []

    @task(window=3, pool="one")
    async def source():
        for number in range(20):
            made.append(number)
            ahead.append(len(made) - len(passed))
            yield number

    with DAG("d", pools={"one": 1}) as dag:
        doubled = double.override(pool="one").expand(number=source())
        task(lambda value: passed.append(value), task_id="last").expand(value=doubled)
    assert (await run_once(dag, store=any_store)).state == "success"
    assert max(ahead) == 3 and len(passed) == 20


async def test_batches_are_full_even_if_they_are_larger_than_the_window(engine):
    @task
    async def odd(number):
        if not number % 2:
            raise AirflowSkipException
        return number

    with DAG("d") as dag:
        stream = numbers.override(window=2)(23)
        sums = total.expand(values=odd.expand(number=stream).batch(5))
        task(lambda values: len(values), task_id="of_sums").expand(values=sums.batch(2))
        task(lambda values: values, task_id="direct").expand(values=stream.map(str).batch(10))
    run = await engine.run(dag)
    assert (sum(run.result("total")), len(run.result("total"))) == (121, 3)
    assert run.result("of_sums") == [2, 1] and run.result("direct")[2] == ["20", "21", "22"]


def test_a_batch_is_sent_unfilled_after_max_wait():
    @task
    async def slow(seconds):
        await asyncio.sleep(seconds)
        return seconds

    @task
    async def take(values):
        return values, asyncio.get_running_loop().time()

    with DAG("d") as dag:
        take.expand(values=slow.expand(seconds=[1, 2, 10, 20]).batch(3, max_wait=5))
    assert virtually(run_once(dag)).result("take") == [([1, 2], 6), ([10], 15), ([20], 20)]


async def test_what_needs_the_whole_list_waits_for_it(engine):
    with DAG("d") as dag:
        stream = numbers.override(window=1)(3)
        share = task(lambda n, of: n / sum(of), task_id="share")
        share.partial(of=stream).expand(n=double.expand(number=stream))
        task(lambda a, b: a * b, task_id="product").expand(a=stream, b=[1, 10])
        task(lambda values: values, task_id="chunks")(stream.batch(2))
    run = await engine.run(dag)
    assert run.result("share") == [0, 2 / 3, 4 / 3] and run.result("chunks") == [[0, 1], [2]]
    assert run.result("product") == [0, 0, 1, 10, 2, 20]


async def test_an_empty_stream_skips_its_stages_and_gives_an_empty_list(engine):
    with DAG("d") as dag:
        total(stream := numbers(0))
        total.expand(values=double.expand(number=stream).batch(2))
    run = await engine.run(dag)
    assert run.result("total") == 0
    assert [run.states[name] for name in ("double", "total__1")] == ["skipped"] * 2


async def test_a_generator_that_fails_for_good_fails_what_needs_it_all(engine):
    is_mended, ran = False, Counter()

    @task
    async def source():
        yield 1
        assert is_mended, "broken"
        yield 2

    @task
    async def work(number):
        ran[number] += 1
        return number

    with DAG("d") as dag:
        total(total.expand(values=work.expand(number=source()).batch(5)))
    run = await engine.run(dag)
    assert list(run.states.values()) == ["failed", *["upstream_failed"] * 3]
    assert states(run, "work") == ["success"]
    with pytest.raises(NoResult) as raised:
        run.result("work")
    assert "broken" in str(raised.value.__cause__)
    is_mended = True
    await run.retry()
    assert ((await run.wait()).result("total__1"), ran) == (3, {1: 1, 2: 1})


async def test_a_failed_item_stops_only_itself_and_is_retried_alone(engine):
    ran = Counter()

    @task
    async def work(number):
        ran[number] += 1
        assert number != 2 or ran[2] > 1
        return number

    with DAG("d") as dag:
        total(total.expand(values=double.expand(number=work.expand(number=numbers(4))).batch(2)))
    run = await engine.run(dag)
    assert states(run, "double") == ["success", "success", "upstream_failed", "success"]
    assert (run.state, run.states["total"]) == ("failed", "upstream_failed")
    await run.retry()
    assert ((await run.wait()).result("total__1"), ran) == (12, {0: 1, 1: 1, 2: 2, 3: 1})


@pytest.mark.parametrize(
    ("most", "state"), [(2, "success"), (0.2, "success"), (0.1, "failed"), (1, "failed")]
)
async def test_max_failures_counts_over_the_whole_stream(engine, most, state):
    with DAG("d") as dag:
        work = task(lambda n: n // (n > 1), task_id="work", max_failures=most)
        total(double.expand(number=work.expand(n=numbers.override(window=1)(10))))
    run = await engine.run(dag)
    assert run.state == state and (state == "failed" or run.result("total") == 88)


async def test_what_a_clear_left_below_a_failure_counts_the_same_after_a_restart(store):
    with DAG("d") as dag:
        failing = task(lambda n: 1 / 0, task_id="failing").expand(n=numbers(2))
        double.override(max_failures=2).expand(number=failing)
    async with Engine(store=store) as engine:
        run = await engine.run(dag, run_id="r")
        await run.clear("failing")
        states = (await run.wait()).states
    async with Engine(store=store) as engine:
        assert (await engine.get_run("d", "r")).states == states
    assert states["double"] == "upstream_failed"


async def test_an_early_skip_does_not_shrink_the_share_of_failures(engine):
    @task(max_failures=0.2)
    async def work(n):
        if n == 0:
            raise AirflowSkipException
        return n // (n < 8)

    with DAG("d") as dag:
        total(work.expand(n=numbers.override(window=1)(10)))
    assert (await engine.run(dag)).states["work"] == "success"


async def test_a_retry_repeats_no_item_though_their_order_has_changed(engine):
    @task(retries=1)
    async def source(ti):
        for item in (
            ["a", {"b", "c"}, "a"] if ti.try_number == 1 else ["d", "a", "a", {"c", "b"}, "a"]
        ):
            yield item
        assert ti.try_number > 1

    with DAG("d") as dag:
        task(lambda item: item, task_id="work").expand(item=source())
    assert (await engine.run(dag)).result("work") == ["a", {"b", "c"}, "a", "d", "a"]


async def test_a_cursor_that_has_expired_repeats_no_item(engine):
    @task(retries=1)
    def source(ti, task_state_store):
        for page in range(task_state_store.get("page", 0), 4):
            assert (page, ti.try_number) != (2, 1)
            yield page
            task_state_store.set("page", page + 1, retention=timedelta(0))

    with DAG("d") as dag:
        double.expand(number=source())
    assert (await engine.run(dag)).result("double") == [0, 2, 4, 6]


async def test_a_cursor_goes_with_the_items_before_it(engine):
    @task(retries=2)
    async def source(ti, task_state_store):
        for page in range(await task_state_store.aget("page", 0), 3):
            yield "same"
            assert page < ti.try_number
            yield page
            await task_state_store.aset("page", page + 1)

    with DAG("d") as dag:
        task(lambda item: item, task_id="work").expand(item=source())
    run = await engine.run(dag)
    expected = ["same", 0, "same", 1, "same", 2]
    assert (run.result("work"), run.get_task_instance("source").try_number) == (expected, 3)
    await run.clear()
    assert (await run.wait()).result("work") == expected


async def test_clearing_an_item_a_stage_or_the_stream(engine):
    ran, items = Counter(), [1, 2, 3]

    @task
    async def source():
        for item in items:
            yield item

    @task
    async def work(number):
        ran[number] += 1
        return number * ran[number]

    async def after_clearing(*args, **options):
        await run.clear(*args, **options)
        return sorted((await run.wait()).result("total")), run.result("source")

    with DAG("d") as dag:
        total.expand(values=double.expand(number=work.expand(number=source())).batch(3))
    run = await engine.run(dag)
    assert await after_clearing("work", 1, downstream=True) == ([16], [1, 2, 3])
    assert await after_clearing("work", downstream=True) == ([28], [1, 2, 3])
    items = [3, 4]
    assert await after_clearing("source") == ([8, 28], [1, 2, 3, 4])
    assert await after_clearing("source", downstream=True) == ([34], [3, 4])
    assert ran == {1: 2, 2: 3, 3: 3, 4: 2}


async def test_a_cancel_stops_the_generator_and_every_stage(engine):
    closed = asyncio.Event()

    @task(window=2)
    async def endless():
        try:
            while True:
                yield 1
        finally:
            closed.set()

    with DAG("d") as dag:
        waiting = task(asyncio.sleep).partial(delay=600).expand(result=endless())
        total.expand(values=waiting.batch(2))
    run = await engine.start(dag)
    await until(run, "sleep", "running")
    assert (await run.cancel()).state == "failed" and closed.is_set()
    assert None not in run.states.values() and len(states(run, "sleep")) == 2


async def test_a_run_forgets_the_keys_that_it_has_waited_for(store):
    def count():
        gc.collect()
        return sum(isinstance(each, Slots) for each in gc.get_objects())

    @task(cache=Cache(key=lambda number: number), max_active_tis_per_dagrun=2)
    async def work(number):
        return count() if number == 599 else 0

    with DAG("d") as dag:
        work.expand(number=numbers.override(window=20)(600))
    before = count()
    assert list((await run_once(dag, store=store)).result("work"))[-1] - before < 100


async def test_clearing_only_failures_of_an_item_that_has_passed_changes_nothing(store):
    @task
    async def work(number):
        return number

    with DAG("d") as dag:
        work.expand(number=work.expand(number=numbers(3)))
    async with Engine(store=store) as engine:
        await engine.run(dag, run_id="r")
    async with Engine(store=store, dags=[dag]) as engine:
        run = await engine.get_run("d", "r")
        assert await run.clear("work", 1, downstream=True, only_failed=True) == []


async def test_it_resumes_with_its_batches_and_holds_only_what_is_under_way(store):
    ran, batched, midway, held = Counter(), [], asyncio.Event(), []

    @task(on_interrupt="rerun")
    async def work(number):
        if number == 2500 and not midway.is_set():
            midway.set()
            await asyncio.sleep(600)
        if number in (2400, 2999):
            held.append(sum(isinstance(each, Member) for each in gc.get_objects()))
        ran[number] += 1
        return number

    @task(on_interrupt="rerun")
    async def upsert(values):
        batched.extend(values)

    with DAG("d") as dag:
        stream = numbers.override(window=50, on_interrupt="rerun")(3000)
        upsert.expand(values=work.expand(number=stream).batch(7))
    gc.collect()
    async with Engine(store=store, grace_period=0.5) as engine:
        await engine.start(dag, run_id="r")
        await midway.wait()
    async with Engine(store=store) as engine:
        run = await engine.run(dag, run_id="r")
        numbered = [event.number async for event in run.events()]
    assert set(ran.values()) == {1} and sorted(batched) == [*range(3000)] == run.result("work")
    assert max(held) < 500 and numbered == [*range(1, len(numbered) + 1)] and len(numbered) > 6000
    async with Engine(store=store) as engine:
        seen = await engine.get_run("d", "r")
        assert seen.states == run.states and seen.size == run.size
        assert seen.get_task_instance("work", 5).xcoms == {"return_value": 5}


def test_a_test_replaces_a_stream_with_a_list():
    with DAG("d") as dag:
        total(double.expand(number=numbers(100)))
    assert run_dag(dag, replace={"numbers": [1, 2]}).result("total") == 6


async def test_a_mapped_generator_gives_lists_and_an_airflow_file_keeps_its_meaning():
    from airflow.sdk import DAG as AirflowDAG

    def yields():
        yield 1
        return "returned"

    with DAG("ours") as ours:
        numbers.expand(count=[1, 2])
    with AirflowDAG("theirs") as theirs:
        task(yields)()
    assert (await run_once(ours)).result("numbers") == [[0], [0, 1]]
    assert (await run_once(theirs)).result("yields") == "returned"


async def test_ended_instances_of_a_mapped_task_are_no_objects_but_read_the_same(engine):
    @task(retries=1, map_index_template="{{ ti.map_index }}th")
    async def work(number, ti):
        ti.task.log.info("said %d", number)
        assert number != 7 or ti.try_number > 1
        ti.xcom_push("extra", number) if number == 8 else None
        return number

    with DAG("d") as dag:
        total(work.expand(number=list(range(2000))))
    gc.collect()
    run = await engine.run(dag)
    assert sum(isinstance(each, Member) for each in gc.get_objects()) < 1000
    seventh, eighth = (run.get_task_instance("work", index) for index in (7, 8))
    assert ([each.state for each in seventh.tries], seventh.name) == (
        ["up_for_retry", "success"],
        "work[7th]",
    )
    assert eighth.xcoms == {"extra": 8, "return_value": 8} and "said 8" in await eighth.aget_log()
    await run.clear("work", 9, downstream=True)
    assert (await run.wait()).result("total") == sum(range(2000))
    assert [each.try_number for each in run.get_task_instances("work")[6:11]] == [1, 2, 1, 2, 1]
    events = [event async for event in run.events()]
    assert [event.number for event in events] == [*range(1, len(events) + 1)] and len(events) > 4000


async def test_a_paused_stream_lends_its_limit_to_its_stages():
    with DAG("d", default_args={"limit": Limit(concurrency=1)}) as dag:
        total(double.expand(number=numbers.override(window=2)(5)))
    assert (await run_once(dag)).result("total") == 20


async def test_an_endless_stream_ends_once_nothing_takes_its_items():
    with DAG("d") as dag:
        failing = task(lambda number: 1 / 0, task_id="failing", max_failures=1)
        failing.expand(number=numbers.override(window=2)(10**12))
    assert (await run_once(dag)).states == {"numbers": "failed", "failing": "failed"}


async def test_a_stage_that_never_had_an_item_is_marked(engine):
    with DAG("d") as dag:
        total(double.expand(number=numbers("no number")))
    run = await engine.run(dag)
    await run.mark("double", "skipped")
    assert (await run.wait()).states == {
        "numbers": "failed",
        "double": "skipped",
        "total": "skipped",
    }


@pytest.mark.parametrize("state", ["success", "skipped"])
async def test_a_mark_that_ends_a_task_releases_its_last_batch(any_store, state):
    with DAG("d") as dag:
        shares = task(lambda n: 6 // n, task_id="share").expand(n=[1, 0, 2])
        task(lambda some: some, task_id="save").expand(some=shares.batch(2))
    async with Engine(store=any_store) as engine:
        run = await engine.run(dag)
        await run.mark("share", state, 1)
        batches = (await run.wait()).result("save")
        assert sorted(batches[0]) == [3, 6] and batches[1:] == [[None]] * (state == "success")


@pytest.mark.parametrize("how", ["mark", "cancel"])
async def test_an_unfilled_batch_outlives_a_change_while_no_engine_runs(store, how):
    @task(on_interrupt="rerun")
    async def fetch(seconds):
        await asyncio.sleep(seconds)
        return seconds

    with DAG("d") as dag:
        task(lambda some: some, task_id="save").expand(some=fetch.expand(seconds=[0, 600]).batch(2))
    async with Engine(store=store, grace_period=0) as engine:
        await until(await engine.start(dag, run_id="r"), "fetch", "success")
    async with Engine(store=store) as engine:
        if how == "cancel":
            assert (await (await engine.get_run("d", "r")).cancel()).state == "failed"
    async with Engine(store=store, dags=[dag], resume=False) as engine:
        run = await engine.get_run("d", "r")
        await run.mark("fetch", "skipped", 1)
        assert (await engine.run(dag, run_id="r")).result("save") == [[0]]


@pytest.fixture
async def doubled(store):
    """The id of an ended run whose stage is only in the store."""
    with DAG("d") as dag:
        double.expand(number=numbers(3))
    return (await run_once(dag, store=store)).run_id


async def test_a_restart_does_not_begin_a_batch_s_max_wait_again(store_file):
    @task(on_interrupt="rerun")
    async def endless():
        yield 1
        has_yielded.set()
        await asyncio.Event().wait()

    has_yielded = asyncio.Event()
    with DAG("slow") as dag:
        total.expand(values=endless().batch(10, max_wait=3600))
    async with Engine(store=store_file, dags=[dag], grace_period=0) as engine:
        await engine.start(dag, run_id="r")
        await has_yielded.wait()
    with closing(sqlite3.connect(store_file)) as db, db:
        db.execute("UPDATE runs SET started = started - 3600")
    async with Engine(store=store_file, dags=[dag], grace_period=0) as engine:
        await until(run := await engine.get_run(dag, "r"), "total", "success")
        assert run.get_task_instance("total", 0).xcoms == {"return_value": 1}


async def test_what_was_left_in_the_store_is_not_made_up_once_that_is_pruned(store, doubled):
    async with Engine(store=store) as engine:
        run = await engine.get_run("d", doubled)
        assert run.result("double") == [0, 2, 4]
        await engine.store.aprune(timedelta(0))
        for task_id in "numbers", "double":
            with pytest.raises(RunNotFound, match="pruned"):
                run.result(task_id)
        with pytest.raises(RunNotFound, match="pruned"):
            run.get_task_instances()


async def test_an_instance_that_another_engine_has_just_dropped_is_shown_as_waiting(store, doubled):
    async with Engine(store=store) as engine:
        run = await engine.get_run("d", doubled)
        # It blocks the loop, so `run` hears nothing.
        assert not command("tasks", "clear", "d", "numbers", "-d", "--store", store).returncode
        assert run.get_task_instance("double", 1).state is None


async def test_a_clear_beside_a_setup_reads_no_stage_on_the_loop(store):
    with DAG("d") as dag:
        invert = task(lambda n: 1 / n, task_id="invert")
        invert.expand(n=double.expand(number=numbers(3)))
        task(lambda: 1, task_id="prepare")().as_setup() >> task(lambda: 1, task_id="work")()
    await run_once(dag, store=store)
    async with Engine(store=store, dags=[dag]) as engine:
        run = await engine.get_run("d", engine.store.list_runs()[0].run_id)
        assert {each.task_id for each in await run.clear(dry_run=True)} == set(dag.task_ids)


async def test_after_a_clear_no_item_gets_anothers_key_or_state(any_store):
    customers = ["ana", "bo", "cy"]

    @task
    async def discover():
        for name in customers:
            yield name

    @task
    async def export(name, ti, task_state_store):
        if not (job := await task_state_store.aget("job")):
            await task_state_store.aset("job", job := f"{name}-{ti.try_number}")
        return job, ti.idempotency_key

    with DAG("exports") as dag:
        export.expand(name=discover())
    async with Engine(store=any_store) as engine:
        run = await engine.run(dag)
        first = dict(await asyncio.to_thread(run.result, "export"))
        customers.reverse()
        await run.clear()
        second = dict(await asyncio.to_thread((await run.wait()).result, "export"))
    assert [job.partition("-")[0] for job in second] == customers
    assert second["bo-1"] == first["bo-1"] and len({*first.values(), *second.values()}) == 5


async def test_a_count_that_the_new_try_does_not_read_is_no_cursor(any_store):
    @task(retries=1)
    async def source(task_state_store, ti):
        for page in range(await task_state_store.aget("page", 0), 2):
            for item in range(page * 10, page * 10 + 3):
                yield item
                await task_state_store.aset("progress", item)
                assert item != 11 or ti.try_number > 1
            await task_state_store.aset("page", page + 1)

    with DAG("counted") as dag:
        task(lambda item: item, task_id="save").expand(item=source())
    async with Engine(store=any_store, delays=False) as engine:
        assert await (await engine.run(dag)).wait("save") == [0, 1, 2, 10, 11, 12]


@pytest.mark.parametrize("fails_at", range(6))
@pytest.mark.parametrize(
    "item_of",
    [lambda shard, at: "tick", lambda shard, at: at, lambda shard, at: at or shard],
    ids=["equal", "by shard", "first equal after a cursor"],
)
async def test_a_cursor_for_each_shard_loses_no_item(engine, fails_at, item_of):
    @task(retries=1)
    async def source(task_state_store, ti):
        offsets = {shard: await task_state_store.aget(shard, 0) for shard in "xy"}
        while offsets[shard := min(offsets, key=offsets.get)] < 3:
            yield item_of(shard, offsets[shard])
            offsets[shard] += 1
            await task_state_store.aset(shard, offsets[shard])
            assert (sum(offsets.values()), ti.try_number) != (fails_at + 1, 1)

    with DAG("sharded") as dag:
        source()
    expected = [item_of(shard, offset) for offset in range(3) for shard in "xy"]
    assert await (await engine.run(dag)).wait("source") == expected


@pytest.mark.parametrize("is_called", [False, True])
@pytest.mark.parametrize("failures", [1, 2, 3])
async def test_a_cursor_goes_with_its_items_though_their_order_has_changed(
    engine, failures, is_called
):
    shards, fetched = {"a": ["a0", "same", "a2"], "b": ["b0", "same"]}, Counter()

    @task
    async def fetch(shard, offset):
        fetched[shard, offset] += 1
        return shards[shard][offset]

    @task(retries=3)
    async def source(task_state_store, ti):
        offsets = await task_state_store.aget("offsets", {"a": 0, "b": 0})
        while left := [each for each in shards if offsets[each] < len(shards[each])]:
            for shard in left:
                place = shard, offsets[shard]
                call = fetch.keyed(repr(place)).call if is_called else fetch.function
                yield await call(*place)
                assert shard == "a" or ti.try_number > failures
                offsets[shard] += 1
                await task_state_store.aset("offsets", offsets)

    with DAG("reordered") as dag:
        source()
    items = await (await engine.run(dag)).wait("source")
    assert sorted(items) == ["a0", "a2", "b0", "same", "same"]
    assert not is_called or set(fetched.values()) == {1}


async def test_a_value_that_was_set_before_any_item_is_no_cursor(engine):
    @task(retries=1)
    async def source(task_state_store, ti):
        if not await task_state_store.aget("job"):
            await task_state_store.aset("job", "j-1")
        for poll in range(await task_state_store.aget("poll", 0), 2):
            yield "up"
            await task_state_store.aset("poll", poll + 1)
            assert ti.try_number > 1

    with DAG("polled") as dag:
        source()
    assert await (await engine.run(dag)).wait("source") == ["up", "up"]


@pytest.mark.parametrize("fails_at", [None, "cake"])
async def test_after_a_clear_a_new_message_is_a_new_item(engine, fails_at):
    served = asyncio.Queue()

    @task(retries=1)
    async def orders(ti):
        while order := await ti.receive("order"):
            yield order
            assert (order, ti.try_number) != (fails_at, 2)

    @task
    async def serve(order):
        served.put_nowait(order)

    with DAG("cafe") as dag:
        serve.expand(order=orders())
    run = await engine.start(dag)
    for order in "tea", "tea":
        await engine.send(dag, run.run_id, "order", order)
        await served.get()
    await run.clear("orders")
    for order in "tea", "cake", "tea", "":
        await engine.send(dag, run.run_id, "order", order)
    assert await run.wait("orders") == ["tea", "tea", "tea", "cake", "tea"]


@pytest.mark.parametrize("has_set_it", [False, True])
@pytest.mark.parametrize("asks", ["first", "for each page", "never"])
async def test_after_a_clear_a_retry_goes_on_from_the_cursor_that_was_kept(
    engine, asks, has_set_it
):
    pages, fetched = ["a", "b"], []

    @task
    async def fetch(number):
        fetched.append(number)
        return pages[number]

    @task(retries=1)
    async def source(ti, task_state_store):
        if asks == "first":
            await ti.receive("ok")
        for number in range(await task_state_store.aget("page", 0), len(pages)):
            if asks == "for each page":
                await ti.receive("ok")
            yield await fetch.call(number)
            assert has_set_it or ti.try_number != 2
            await task_state_store.aset("page", number + 1)
            assert ti.try_number != 2

    async def approve(count):
        for _ in range({"first": 1, "for each page": count, "never": 0}[asks]):
            await engine.send(dag, run.run_id, "ok", True)

    with DAG("approved") as dag:
        source()
    run = await engine.start(dag)
    await approve(2)
    await run.wait()
    pages.append("c")
    await run.clear("source")
    await approve(1)
    assert (await run.wait("source"), fetched) == (["a", "b", "c"], [0, 1, 2])


@pytest.mark.parametrize("mark", [None, "success"])
@pytest.mark.parametrize(("fails", "how"), [(False, "clear"), (True, "clear"), (True, "retry")])
async def test_a_stream_that_had_no_item_feeds_its_stages_when_it_runs_again(
    engine, fails, how, mark
):
    @task
    async def source(ti):
        assert ti.try_number > 1 or not fails
        for number in range(3 * (ti.try_number > 1)):
            yield number

    with DAG("late") as dag:
        total.expand(values=double.expand(number=source()).batch(5))
    run = await engine.run(dag)
    if mark:
        await run.mark("double", mark)
        await run.wait()
    again = await (run.clear("source") if how == "clear" else run.retry())
    assert [each.task_id for each in again] == ["source", "double", "total"]
    assert (await run.wait("total"), (await run.wait()).state) == ([6], "success")


async def test_a_mark_that_cannot_mend_a_stage_names_its_stream(engine):
    @task
    async def source():
        yield 1
        raise OSError("the source is down")

    with DAG("d") as dag:
        total(double.expand(number=source()))
    run = await engine.run(dag)
    with pytest.raises(ValueError, match="`source`, which it is mapped over, is failed. Mark that"):
        await run.mark("double", "success")
    await run.mark("source", "success")
    assert await run.wait("total") == 2


async def test_a_retry_leaves_what_was_marked_as_skipped(any_store):
    @task
    async def source(ti):
        yield 1
        assert ti.try_number > 1
        yield 2

    with DAG("d") as dag:
        double.expand(number=source()), double.override(task_id="plain")(5)
    async with Engine(store=any_store) as engine:
        run = await engine.run(dag)
        for name in "double", "plain":
            await run.mark(name, "skipped")
            await run.wait()
        assert [each.task_id for each in await run.retry()] == ["source"]
        await run.wait()
        assert [each.state for each in run.get_task_instances("double")] == ["skipped", "success"]
        assert run.states["plain"] == "skipped"


async def test_a_stream_with_a_setup_for_each_item_is_cleared_off_the_loop(store):
    ran = Counter()

    def step(name):
        def work(item):
            ran[name] += 1
            assert (name, ran[name]) != ("use", 1)

        return task(work, task_id=name)

    @task_group
    def each(item):
        setup = step("open")(item)
        setup >> step("use")(item) >> step("close")(item).as_teardown(setups=setup)

    with DAG("d") as dag:
        each.expand(item=task(lambda: (yield "a"), task_id="items")())
    async with Engine(store=store) as engine:
        await engine.run(dag, run_id="r")
    async with Engine(store=store, dags=[dag]) as engine:
        await (run := await engine.get_run(dag, "r")).clear("items", downstream=True)
        assert (await run.wait()).state == "success"
    assert ran == {"open": 2, "use": 2, "close": 2}


async def test_a_clear_forgets_the_cursor_of_a_stream_that_is_cleared_already(store):
    def numbers(task_state_store):
        for page in range(task_state_store.get("page", 0), 3):
            yield page
            task_state_store.set("page", page + 1)

    with DAG("d") as dag:
        task(lambda number: number, task_id="each").expand(number=task(numbers)())
    async with Engine(store=store) as engine:
        await engine.run(dag, run_id="r")
    async with Engine(store=store) as engine:
        run = await engine.get_run("d", "r")
        await run.clear("numbers", downstream=False)
        await run.clear()
    async with Engine(store=store) as engine:
        assert (await engine.run(dag, run_id="r")).result("each") == [0, 1, 2]


@task(retries=1, retry_delay=0)
def paged(shard, task_state_store, ti):
    task_state_store.set("first try", task_state_store.get("first try", ti.try_number))
    for page in range(task_state_store.get("page", 0), 3):
        assert (page, ti.try_number) != (2, 1)
        yield page, task_state_store.get("first try")
        task_state_store.set("page", page + 1)


@pytest.mark.parametrize("executor", ["local", "process"])
async def test_a_mapped_or_called_generator_loses_no_item_to_its_cursor(any_store, executor):
    async def caller():
        return await paged.call("a")

    with DAG("d") as dag:
        paged.expand(shard=["a"]), task(caller)()
    pages = [(0, 1), (1, 1), (2, 1)]
    async with Engine(store=any_store, executor=executor) as engine:
        run = await engine.run(dag)
        assert (run.result("paged"), run.result("caller")) == ([pages], pages)
        await run.clear()
        assert ((await run.wait()).result("paged"), run.result("caller")) == ([pages], pages)
