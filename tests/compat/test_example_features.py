"""What Airflow's example DAGs use: state stores, partitions, and a few helpers."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from asyncflow import DAG, Asset, Engine, Scheduler, task
from asyncflow.compat.finder import _look_up
from asyncflow.core.errors import AirflowTaskTimeout, ArgumentError
from tests.scheduler.conftest import wall

__all__ = ["wall"]

north, south = (Asset(name, f"s3://rain/{name}") for name in ("north", "south"))


class _Sdk:
    def __getattr__(self, name):
        return _look_up("airflow.sdk", name)


sdk = _Sdk()


async def test_task_state_outlives_a_try_and_belongs_to_one_instance(any_store):
    @task(retries=1, retry_delay=0)
    def resume(number, task_state_store):
        if (saved := task_state_store.get("saved")) is None:
            task_state_store.set("saved", [number], retention=sdk.NEVER_EXPIRE)
            task_state_store.set("brief", 1, retention=timedelta(0))
            raise RuntimeError("interrupted")
        brief = task_state_store.get("brief", "expired")
        task_state_store.clear()
        return [*saved, brief, task_state_store.get("saved")]

    with DAG("resuming") as dag:
        resume.expand(number=[1, 2])
    async with Engine(store=any_store) as engine:
        run = await engine.run(dag)
        assert run.result("resume") == [[1, "expired", None], [2, "expired", None]]


async def test_asset_state_outlives_an_engine(store):
    @task(outlets=[north])
    async def count(asset_state_store):
        await asset_state_store.aset("runs", await asset_state_store.aget("runs", 0) + 1)
        with pytest.raises(KeyError, match="south"):
            asset_state_store[south]
        with pytest.raises(ArgumentError, match="None"):
            asset_state_store.set("runs", None)
        return asset_state_store[north].get("runs")

    with DAG("counting") as dag:
        count()
    for expected in (1, 2):
        async with Engine(store=store) as engine:
            assert (await engine.run(dag)).result("count") == expected
            assert not engine.store.names("variable")


def consumer(seen, assets, mapper=None, **options):
    @task
    async def consume(partition_key, partition_date):
        seen.append((partition_key, partition_date and partition_date.isoformat()))

    schedule = sdk.PartitionedAssetTimetable(assets=assets, default_partition_mapper=mapper)
    with DAG("consumer", schedule=schedule, **options) as dag:
        consume()
    return dag


async def serve(store, dags, *updates):
    async with Engine(store=store) as engine, Scheduler(engine, dags) as scheduler:
        for asset, key in updates:
            await engine.update_asset(asset, partition_key=key)
        await scheduler.join()


async def test_a_condition_holds_within_one_partition(any_store, caplog):
    seen = []
    dag = consumer(seen, north & south, sdk.StartOfDayMapper(timezone="Asia/Seoul"))
    updates = [(north, "2025-03-01T01:00:00"), (south, "2025-03-02T01:00:00"), (south, "junk")]
    await serve(any_store, [dag], *updates, (south, None), (north, "2025-03-02T09:00:00"))
    assert seen == [("2025-03-02", "2025-03-01T15:00:00+00:00")]
    assert "'junk'" in caplog.text and "names no partition" in caplog.text


async def test_a_rollup_goes_on_after_a_restart_and_runs_once(store):
    seen, window = [], sdk.SegmentWindow(["x", "y"])
    dag = consumer(
        seen, north, sdk.RollupMapper(upstream_mapper=sdk.FixedKeyMapper("all"), window=window)
    )
    for key, runs in [("x", 0), ("x", 0), ("y", 1), ("y", 1), ("x", 2)]:
        await serve(store, [dag], (north, key))
        assert seen == [("all", None)] * runs


async def test_one_update_fans_out_within_the_cap_on_runs(any_store):
    seen = []
    mapper = sdk.FanOutMapper(upstream_mapper=sdk.StartOfWeekMapper(), window=sdk.WeekWindow())
    dag = consumer(seen, north, mapper, max_active_runs=1)
    await serve(any_store, [dag], (north, "2025-03-05T10:00:00"))
    await serve(any_store, [dag])
    assert [key for key, _ in seen] == [f"2025-03-0{day}" for day in range(3, 10)]


async def test_a_partition_passes_from_a_tick_to_its_consumers(any_store, wall):
    seen, plain = [], []

    @task(outlets=[north, south])
    def produce(outlet_events, dag_run):
        assert dag_run.logical_date is None
        outlet_events[south].add_partitions(["x", "x", "y"])

    hourly = sdk.CronPartitionTimetable("0 * * * *", timezone="Asia/Seoul", run_offset=-1)
    with DAG("producer", schedule=hourly) as producer:
        produce()
    with DAG("unpartitioned", schedule=[north]) as unpartitioned:
        task(task_id="note")(lambda: plain.append(1))()
    await serve(any_store, [consumer(seen, north | south), unpartitioned, producer])
    tick = ("2025-01-10T20:00:00", "2025-01-10T11:00:00+00:00")
    assert (sorted(seen), plain) == ([tick, ("x", None), ("y", None)], [])


@pytest.mark.parametrize(
    ("period", "key", "start", "members"),
    [
        ("Hour", "2024-02-14T09", (2024, 2, 14, 9), 60),
        ("Day", "2024-02-14", (2024, 2, 14), 24),
        ("Week", "2024-02-12 (W07)", (2024, 2, 12), 7),
        ("Month", "2024-02", (2024, 2, 1), 29),
        ("Quarter", "2024-Q1", (2024, 1, 1), 3),
        ("Year", "2024", (2024, 1, 1), 12),
    ],
)
def test_periods(period, key, start, members):
    mapper, window = getattr(sdk, f"StartOf{period}Mapper")(), getattr(sdk, f"{period}Window")()
    rollup = sdk.RollupMapper(upstream_mapper=mapper, window=window)
    assert rollup.to_downstream("2024-02-14T09:30:00") == key
    assert rollup.to_partition_date(key) == datetime(*start, tzinfo=UTC)
    assert len(rollup.to_upstream(key)) == members


def test_mappers_combine_and_refuse():
    product = sdk.ProductMapper(sdk.AllowedKeyMapper(["x"]), sdk.StartOfYearMapper())
    assert product.to_downstream("x|2024-02-14T09:30:00") == "x|2024"
    for key in ("x", "y|2024-02-14T09:30:00"):
        with pytest.raises(ArgumentError):
            product.to_downstream(key)
    with pytest.raises(ArgumentError, match="DayWindow"):
        sdk.RollupMapper(upstream_mapper=sdk.IdentityMapper(), window=sdk.DayWindow())
    assert [sdk.MinimumCount(n).is_satisfied(2, 4) for n in (2, 3, -1, -2)] == [1, 0, 0, 1]


async def test_a_directorys_trigger_takes_only_its_own_file(tmp_path):
    kind = _look_up("airflow.providers.standard.triggers.file", "DirectoryFileDeleteTrigger")
    trigger = kind(**kind(directory=str(tmp_path), filename="mine").serialize()[1])
    for name in ("mine", "other"):
        (tmp_path / name).touch()
    async with asyncio.timeout(5):
        assert [e.payload async for e in trigger.run()] == [{"filepath": str(tmp_path / "mine")}]
    assert [file.name for file in tmp_path.iterdir()] == ["other"]


def test_timeout_fails_a_late_block():
    timeout = _look_up("airflow.utils.timeout", "timeout")
    with timeout(60):
        pass
    with pytest.raises(AirflowTaskTimeout, match="slow"), timeout(0.001, "slow"):
        time.sleep(0.01)


@pytest.mark.parametrize("sender", ["me@example.com", None])
def test_build_mime_message(sender):
    build = _look_up("airflow.utils.email", "build_mime_message")
    message, recipients = build(sender, "a@example.com", "Hi", "<p>", bcc=["b@example.com"])
    assert recipients == ["a@example.com", "b@example.com"]
    assert (message["From"], message["To"], message["Bcc"]) == (sender, "a@example.com", None)


async def test_events_are_found_by_name_or_uri():
    @task(inlets=[north], outlets=[north])
    def again(inlet_events, outlet_events):
        outlet_events.for_asset(name="north").extra["rows"] = 3
        assert inlet_events.for_asset_alias(name="unknown") == []
        return [event.extra for event in inlet_events.for_asset(uri="s3://rain/north")]

    with DAG("reading") as dag:
        again()
    async with Engine() as engine:
        assert [(await engine.run(dag)).result("again") for _ in "12"] == [[], [{"rows": 3}]]
