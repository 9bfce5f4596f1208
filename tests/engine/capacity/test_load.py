"""Back-pressure, and limits by key."""

import asyncio
import gc
import sys
from collections import defaultdict

import pytest

from asyncflow import DAG, BaseOperator, Engine, Limit, QueueFull, load_dags, task, wait_for_signal
from tests.support import now, run_once, stored_bytes, until, virtually, write


async def test_past_the_bound_a_run_is_refused_and_not_stored(any_store):
    with DAG("narrow", max_active_runs=1) as dag:
        wait_for_signal("go")
    async with Engine(store=any_store, max_queued_runs=2) as engine:
        runs = [await engine.start(dag, run_id="r0")]
        await until(runs[0], "go", "up_for_reschedule")
        runs += [await engine.start(dag, run_id=f"r{number}") for number in (1, 2)]
        for call in (engine.start, engine.run):
            with pytest.raises(QueueFull, match="max_queued_runs"):
                await call(dag, run_id="r3")
        assert not any_store or len(engine.store.list_runs()) == 3
        assert await engine.start(dag, run_id="r2") == runs[2]
        await runs[2].cancel()
        await engine.start(dag, run_id="r3")


async def test_runs_that_wait_for_a_slot_count_and_those_that_wait_for_the_world_do_not():
    with DAG("parked") as parked:
        wait_for_signal("go")
    with DAG("jammed", pools={"one": 1}) as jammed:
        task(asyncio.Event().wait, task_id="hold", pool="one")()
    async with Engine(max_queued_runs=2, grace_period=0) as engine:
        for _ in range(5):
            await until(await engine.start(parked), "go", "up_for_reschedule")
        for state in ("running", "queued", "queued"):
            await until(await engine.start(jammed), "hold", state)
        with pytest.raises(QueueFull):
            await engine.start(parked)


async def test_a_burst_begins_a_few_at_a_time_and_in_order():
    order = []
    with DAG("burst") as dag:

        @task
        async def note(run_id):
            order.append(int(run_id))

        note()
    async with Engine(max_queued_runs=500) as engine:
        runs = []
        with pytest.raises(QueueFull):
            while True:
                runs.append(await engine.start(dag, run_id=str(len(runs))))
        assert [run.state for run in runs] == ["running"] * 64 + ["queued"] * 500
        await runs.pop(300).cancel()
        await engine.join()
    assert order == [int(run.run_id) for run in runs]


def starts_under(limit, urls, seconds, runs=1, **options):
    starts = defaultdict(list)

    @task(limit=limit, **options)
    async def fetch(url, attempt=None):
        starts[url].append(round(now(), 3))
        await asyncio.sleep(seconds[url])

    with DAG("limited", pools={"two": 2}) as dag:
        fetch.expand(url=list(urls))

    async def main():
        async with Engine() as engine:
            return await asyncio.gather(*(engine.run(dag) for _ in range(runs)))

    assert {run.state for run in virtually(main())} == {"success"}
    return starts


def test_a_rate_holds_over_runs_and_its_wait_is_not_part_of_the_timeout():
    starts = starts_under(Limit(rate=2), "aaa", {"a": 0.1}, runs=2, execution_timeout=0.5)
    assert starts == {"a": [0, 0, 1, 1, 2, 2]}
    assert starts_under(Limit(rate=0.5), "aaa", {"a": 5}) == {"a": [0, 2, 4]}
    assert starts_under(Limit(rate=2, per=60), "aaa", {"a": 0}) == {"a": [0, 0, 60]}


@pytest.mark.parametrize("key", [lambda url: url, lambda anything: anything, str.upper])
@pytest.mark.parametrize("other", [{"pool": "two"}, {"max_active_tis_per_dag": 2}])
def test_a_slow_key_holds_up_no_other(key, other):
    starts = starts_under(Limit(concurrency=1, key=key), "sssfff", {"s": 100, "f": 1}, **other)
    assert starts == {"s": [0, 100, 200], "f": [0, 1, 2]}


def test_a_rate_counts_from_the_start_and_not_from_the_turn():
    starts = starts_under(
        Limit(rate=1, key=str), "ssff", {"s": 10, "f": 0}, max_active_tis_per_dag=1
    )
    assert starts["f"][1] - starts["f"][0] >= 1


def test_tasks_share_a_limit_and_a_retry_counts():
    starts, limit = [], Limit(rate=1)

    @task(limit=limit, retries=1, retry_delay=0)
    async def call(ti):
        starts.append(now())
        assert ti.try_number > 1

    with DAG("shared") as dag:
        call(), call()
    assert (virtually(run_once(dag)).state, starts) == ("success", [0, 1, 2, 3])


async def test_a_key_that_raises_fails_that_instance_alone():
    with DAG("keys") as dag:
        task(lambda n: n, task_id="t", limit=Limit(concurrency=1, key=lambda n: 1 / n)).expand(
            n=[0, 1]
        )
    first, second = (await run_once(dag)).get_task_instances()
    assert (type(first.error), second.state) == (ZeroDivisionError, "success")


async def test_a_limit_holds_across_the_engines_on_a_store_which_never_sees_its_keys(store):
    running, most = [], []

    @task(limit=Limit(concurrency=2, key=lambda n: "key-123"))
    async def work(n):
        running.append(n)
        most.append(len(running))
        await asyncio.to_thread(int)
        running.pop()

    with DAG("wide") as dag:
        work.expand(n=list(range(10)))
    async with Engine(store=store) as one, Engine(store=store) as other:
        await asyncio.gather(one.run(dag), other.run(dag))
        assert b"key-123" not in stored_bytes(store)
    assert (len(most), max(most)) == (20, 2)


async def test_an_imported_limit_is_one_whichever_dag_a_process_loads_first(store, tmp_path):
    write(
        tmp_path / "quotas.py",
        """
        from asyncflow import Limit, task
        hourly, other = (task(dict, task_id="call", limit=Limit(rate=1, per=3600)),
                         task(dict, task_id="call", limit=Limit(rate=1, per=3600)))
        """,
    )
    tries = []
    for name, quota in ("a", "hourly"), ("b", "other"), ("c", "hourly"):
        text = f"import asyncflow, quotas\nwith asyncflow.DAG({name!r}):\n    quotas.{quota}()"
        dag = load_dags(write(tmp_path / f"{name}.py", text))[name]
        del sys.modules["quotas"]  # As in another process.
        async with Engine(store=store) as engine:
            run = await engine.run(dag, timeout=0.2 if name == "c" else None)
            tries.append(run.get_task_instance("call").try_number)
    assert tries == [1, 1, 0]


async def test_an_operator_s_own_limit_argument_stays_its_own(tmp_path):
    class Query(BaseOperator):
        def __init__(self, *, limit, table="t", **kwargs):
            super().__init__(**kwargs)
            self.limit = self.max_failures = limit

        def execute(self, context):
            return self.limit

    with DAG("own", default_args={"limit": 7}) as dag:
        Query(task_id="inherited")
        Query.partial(task_id="fixed", limit=3).expand(table=["a"])
        Query.partial(task_id="mapped").expand(limit=[1, 2])
    run = await run_once(dag)
    assert [run.result(name) for name in dag.task_ids] == [7, [3], [1, 2]]
    file = write(
        tmp_path / "old.py",
        """
        from airflow import DAG
        from airflow.operators.empty import EmptyOperator

        with DAG("old", default_args={"total_timeout": "for an operator of theirs"}):
            EmptyOperator(task_id="a")
    """,
    )
    assert (await run_once(load_dags(file)["old"])).state == "success"


async def test_forgotten_runs_leave_no_cycles_and_what_is_held_of_them_still_works():
    leaked = []

    @task
    async def double(n, ti):
        leaked[:] = leaked or [ti]
        return 2 * n

    with DAG("brief") as dag:
        double.expand(n=[1, 2]) >> double.override(task_id="last")(3)
    async with Engine(history=1) as engine:
        await engine.run(dag, run_id="first")
        run = await engine.run(dag)
        record = (await engine.run(dag)).get_task_instance("double", 1)
        await engine.run(dag), await engine.run(dag)
        while gc.collect():  # What other tests have left.
            pass
        for _ in range(3):
            await engine.run(dag)
        assert gc.collect() == 0
        assert (leaked[0].run_id, leaked[0].xcom_pull("last")) == ("first", None)
        assert record.tries[0].log == "Returned 4"
        await run.clear("last")
        assert (await run.wait("last"), run.result("double")) == (6, [2, 4])


async def test_a_run_deep_in_the_history_is_as_it_was():
    @task.branch
    async def pick(ti):
        print("picking")
        ti.emit(50)
        return "yes"

    with DAG("deep") as dag:
        wait_for_signal("go") >> pick() >> [task(dict, task_id=name)() for name in ("yes", "no")]

    async def seen(run):
        records = [
            (r.name, r.state, r.reason, r.log, r.xcoms, r.duration)
            for r in run.get_task_instances()
        ]
        return run.state, run.duration, records, [event async for event in run.events()]

    async with Engine() as engine:
        await engine.start(dag, run_id="old")
        await engine.signal(dag, "old", "go", 1)
        before = await seen(await engine.run(dag, run_id="old"))
        for _ in range(200):
            await engine.run(DAG("other"))
        run = await engine.get_run(dag, "old")
        assert await seen(run) == before
        await run.clear()
        assert (await run.wait()).states["no"] == "skipped"
        assert (run.result("go"), run.get_task_instance("yes").try_number) == (1, 2)


async def test_a_rate_outlasts_the_engine_that_used_it_up(store):
    with DAG("quota") as dag:
        task(dict, task_id="call", limit=Limit(rate=1, per=3600))()
    assert (await run_once(dag, store=store)).state == "success"
    async with Engine(store=store) as engine:
        assert (await engine.run(dag, timeout=0.2)).get_task_instance("call").try_number == 0
