import asyncio

import pytest

from asyncflow import (
    DAG,
    Asset,
    AssetAlias,
    AssetOrTimeSchedule,
    AssetWatcher,
    BaseTrigger,
    CronTriggerTimetable,
    Engine,
    Metadata,
    Scheduler,
    TriggerEvent,
    asset,
    load_dags,
    task,
    wait_for_signal,
)
from tests.support import write

a, b, c = (Asset(name, f"s3://bucket/{name}") for name in "abc")


def consumer(seen, schedule, **options):
    @task
    async def consume(triggering_asset_events):
        events = {event.id: event for each in triggering_asset_events.values() for event in each}
        seen.append([(events[id].name, events[id].extra) for id in sorted(events)])

    with DAG("consumer", schedule=schedule, **options) as dag:
        consume()
    return dag


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [([a], ["a", "a"]), ([a, b], ["aab"]), (a | c, ["a", "a", "c"]), ((a & b) | c, ["aab", "c"])],
)
async def test_conditions(schedule, expected, any_store):
    seen = []
    async with Engine(store=any_store) as engine:
        await engine.update_asset(a)  # Nothing waits for it yet.
        async with Scheduler(engine, [consumer(seen, schedule)]) as scheduler:
            for updated in (a, "a", "s3://bucket/b/", c):
                await engine.update_asset(updated)
                await scheduler.join()
    assert ["".join(name[-1] for name, _ in run) for run in seen] == expected


async def test_only_a_success_updates_and_it_may_say_more(any_store):
    seen, alias = [], AssetAlias("any")

    @task(outlets=[a, alias])
    def produce(params, outlet_events):
        outlet_events[a].extra["rows"] = 1 / params["by"]
        yield Metadata(b, {"via": "alias"}, alias=alias)
        return "done"

    @task(inlets=[a])
    def look_back(inlet_events):
        last = inlet_events[a][-1]
        return last.extra, last.source_task_id, last.source_task_instance.xcom_pull()

    with DAG("producer") as producer:
        produce() >> look_back()
    dags = [consumer(seen, a & alias)]
    async with Engine(store=any_store) as engine, Scheduler(engine, dags) as scheduler:
        await engine.run(producer, conf={"by": 0})
        await engine.test_task(producer, "produce", conf={"by": 1})
        run = await engine.run(producer, conf={"by": 2})
        await scheduler.join()
    assert seen == [[("a", {"rows": 0.5}), ("b", {"via": "alias"})]]
    assert run.result("look_back") == ({"rows": 0.5}, "produce", "done")


async def test_updates_gather_while_a_run_is_active_or_the_dag_is_paused(any_store):
    seen = []
    dag = consumer(seen, [a], max_active_runs=1)
    wait_for_signal("go", dag=dag)
    async with Engine(store=any_store) as engine, Scheduler(engine, [dag]) as scheduler:
        events = engine.events()

        async def finish_a_run(*numbers):
            waiting = await anext(e async for e in events if e.state == "up_for_reschedule")
            for number in numbers:
                await engine.update_asset(a, {"n": number})
            await engine.signal(dag, waiting.run_id, "go")

        await engine.update_asset(a, {"n": 1})
        await finish_a_run(2, 3)
        await finish_a_run()
        await scheduler.pause("consumer")
        await engine.update_asset(a, {"n": 4})
        await scheduler.unpause("consumer")
        await scheduler.join()
        await engine.update_asset(a, {"n": 5})
        await finish_a_run()
        await scheduler.join()
    assert [[extra["n"] for _, extra in run] for run in seen] == [[1], [2, 3], [4, 5]]


async def test_assets_or_time(wall):
    seen, daily = [], CronTriggerTimetable("@daily", timezone="UTC", run_immediately=True)
    dag = consumer(seen, AssetOrTimeSchedule(timetable=daily, assets=[a]))
    async with Engine(dags=[dag]) as engine, Scheduler(engine) as scheduler:
        await engine.update_asset(a)
        await scheduler.join()
    assert sorted(seen) == [[], [("a", {})]]


async def test_the_decorator_chains_assets():
    seen = []

    @asset(schedule=None, uri="file:///raw")
    def raw(self):
        return self.uri

    @asset(schedule=raw)
    async def clean(context, raw):
        seen.append((raw.uri, len(context["inlet_events"][raw]), context.get("logical_date")))

    async with Engine(dags=[raw.dag, clean.dag]) as engine, Scheduler(engine) as scheduler:
        assert (await engine.run(raw.dag)).result("raw") == "file:///raw"
        await scheduler.join()
    assert seen == [("file:///raw", 1, None)]


async def test_a_watcher_s_events_are_updates(any_store):
    class Once(BaseTrigger):
        async def run(self):
            yield TriggerEvent("hello")
            await asyncio.Future()

    seen, watched = [], Asset("queue", watchers=[AssetWatcher("w", Once())])
    async with Engine(store=any_store) as engine:
        events = engine.events()
        async with Scheduler(engine, [consumer(seen, [watched])]):
            await anext(e async for e in events if e.state == "success")
    assert seen == [[("queue", {"from_trigger": True, "payload": "hello"})]]


async def test_airflow_2_s_datasets(tmp_path, store):
    file = write(
        tmp_path / "datasets.py",
        """
        from datetime import datetime
        from airflow import DAG, Dataset
        from airflow.operators.bash import BashOperator

        data = Dataset("s3://bucket/key")
        with DAG("producer", schedule="@daily", start_date=datetime(2100, 1, 1)):
            BashOperator(task_id="make", bash_command="true", outlets=[data])
        with DAG("consumer", schedule=[data], start_date=datetime(2024, 1, 1)):
            BashOperator(
                task_id="use",
                bash_command="echo {{ data_interval_start | ds }} {{ dag_run.run_type }} "
                "{{ triggering_dataset_events['s3://bucket/key'][0].source_dag_run.dag_id }}",
            )
    """,
    )
    dags = load_dags(file, airflow_version=2)
    async with Engine(dags=dags, store=store) as engine, Scheduler(engine) as scheduler:
        await engine.run(dags["producer"], logical_date="2024-03-04T05:00")
        await scheduler.join()
        (summary,) = engine.store.list_runs("consumer")
        run = await engine.get_run("consumer", summary.run_id)
    assert run.run_id == f"dataset_triggered__{run.logical_date.isoformat()}"
    assert run.result("use") == "2024-03-03 dataset_triggered producer"


CRASHING = """
    import asyncio, os, signal, sqlite3, sys
    from asyncflow import DAG, Asset, Engine, Scheduler, task

    left, connect = int(sys.argv[2]), sqlite3.connect

    def count(sql):
        global left
        left -= sql in ("COMMIT", "BEGIN IMMEDIATE")
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)

    def counting(*args, **kwargs):
        db = connect(*args, **kwargs)
        db.set_trace_callback(count)
        return db

    sqlite3.connect = counting
    with DAG("producer") as producer:
        task(lambda n: n, task_id="t", outlets=[Asset("x")], on_interrupt="rerun").expand(n=[0, 1])
    with DAG("consumer", schedule=[Asset("x")]) as consumer:
        @task(on_interrupt="rerun")
        def use(triggering_asset_events):
            return [event.source_map_index for event in triggering_asset_events["x"]]
        use()

    async def main():
        async with Engine(dags=[producer, consumer], store=sys.argv[1]) as engine:
            async with Scheduler(engine) as scheduler:
                await engine.run(producer, run_id="r")
                await scheduler.join()
            for each in engine.store.list_runs("consumer"):
                print(*(await engine.get_run(consumer, each.run_id)).result("use"))

    asyncio.run(main())
"""


def test_across_a_kill_an_update_is_used_exactly_once(tmp_path, spawn):
    for point in range(4, 100, 3):
        store = tmp_path / f"{point}.db"
        was_killed = spawn(CRASHING, store, point).wait() < 0
        assert sorted(spawn(CRASHING, store, -1).stdout.read().split()) == ["0", "1"]
        if not was_killed:
            break
    assert point > 12
