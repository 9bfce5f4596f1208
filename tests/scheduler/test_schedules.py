import asyncio
import random
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from dateutil.relativedelta import relativedelta

from asyncflow import (
    DAG,
    CronDataIntervalTimetable,
    DagRunInfo,
    DefinitionError,
    EmptyOperator,
    Engine,
    EventsTimetable,
    LatestOnlyOperator,
    MultipleCronTriggerTimetable,
    Scheduler,
    Timetable,
    backfill,
    load_dags,
    task,
    wait_for_signal,
)
from tests.support import eventually, now, until, virtually, write

JANUARY = datetime(2025, 1, 1, tzinfo=UTC)


def noting(made, dag_id="noted", **options):
    @task
    async def note(logical_date):
        made.append((dag_id, logical_date))

    with DAG(dag_id, **options) as dag:
        note()
    return dag


def days(made):
    return [f"{date:%d}" for _, date in made]


def test_runs_start_on_time_and_follow_a_jump_of_the_wall_clock(monkeypatch):
    started, offset = [], JANUARY.timestamp() + 1800

    @task
    async def note():
        started.append(round(now()))

    with DAG("hourly", schedule="@hourly") as dag:
        note()

    async def main():
        nonlocal offset
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(time, "time", lambda: loop.time() + offset)
        async with Engine(dags=[dag]) as engine, Scheduler(engine):
            await asyncio.sleep(6001)
            offset += 2000
            await asyncio.sleep(1200)
            offset -= 3600
            await asyncio.sleep(7200)

    virtually(main())
    assert started == [1800, 5400, 7000, 14200]


async def test_a_year_with_restarts_and_jumps_makes_each_run_once(store, wall):
    new_york, helsinki, made = ZoneInfo("America/New_York"), ZoneInfo("Europe/Helsinki"), []
    events = [JANUARY + timedelta(days=day, hours=5) for day in (3, 200, 364)]
    schedules = {
        "missing_hour": ("30 2 * * *", new_york, 365),
        "repeated_hour": (CronDataIntervalTimetable("30 3 * * 0", helsinki), helsinki, 51),
        "hourly_on_the_day": ("0 * 2 11 *", new_york, 25),
        "two": (MultipleCronTriggerTimetable("0 0 1 * *", "0 0 1 1,7 *", timezone="UTC"), UTC, 13),
        "weekly": (timedelta(days=7), new_york, 53),
        "monthly": (relativedelta(months=1), UTC, 13),
        "events": (EventsTimetable(events), UTC, 3),
        "once": ("@once", UTC, 1),
    }
    dags = [
        noting(made, name, schedule=schedule, start_date=JANUARY.astimezone(zone), catchup=True)
        for name, (schedule, zone, _) in schedules.items()
    ]
    chance, end = random.Random(6), JANUARY.replace(year=2026).timestamp()
    wall.set("2025-01-01")
    while wall.now < end:
        async with Engine(dags=dags, store=store) as engine, Scheduler(engine) as scheduler:
            for _ in range(20):
                wall.now = min(wall.now + chance.uniform(-1, 3) * 86400, end)
                await scheduler.join()
                assert all(date.timestamp() <= end for _, date in made)
                if wall.now == end:
                    break
    assert max(Counter(made).values()) == 1
    assert Counter(name for name, _ in made) == {name: n for name, (*_, n) in schedules.items()}


async def test_without_catchup_only_the_latest_missed_run_is_made(any_store, wall):
    made = []
    dag = noting(made, schedule="@daily", start_date=JANUARY, end_date=JANUARY.replace(day=20))
    async with Engine(store=any_store) as engine, Scheduler(engine, [dag]) as scheduler:
        for day in (10, 11, 15):
            wall.set(f"2025-01-{day}T12:00")
            await scheduler.join()
        await scheduler.pause("noted")
        wall.set("2025-01-17T12:00")
        await engine.run(dag, logical_date="2025-01-01")
        await scheduler.join()
        assert scheduler.status("noted")[1:] == (True, None, None)
        await scheduler.unpause("noted")
        await scheduler.join()
        assert f"{scheduler.status('noted').next_run.run_after:%d}" == "18"
    assert days(made) == ["10", "11", "15", "01", "17"]


async def test_an_event_and_a_period_keep_their_dates_though_the_scheduler_wakes_late(wall):
    made, soon = [], datetime(2025, 1, 10, 13, tzinfo=UTC)
    dags = [
        noting(made, "event", schedule=EventsTimetable([JANUARY, soon])),
        noting(made, "period", schedule=timedelta(hours=1)),
    ]
    async with Engine(dags=dags) as engine, Scheduler(engine) as scheduler:
        await scheduler.join()
        wall.set("2025-01-10T13:00:07")
        await scheduler.join()
    assert sorted(made) == [("event", soon), ("period", soon.replace(hour=12)), ("period", soon)]


@pytest.mark.parametrize(("limit", "most"), [(None, 16), (3, 3)])
async def test_a_long_catch_up_is_made_a_few_runs_at_a_time(limit, most, any_store, wall):
    start = JANUARY.replace(year=2015)
    with DAG(
        "old", schedule="@hourly", start_date=start, catchup=True, max_active_runs=limit
    ) as dag:
        wait_for_signal("go")

    def next_hour():
        return scheduler.status("old").next_run.logical_date.hour

    async with Engine(dags=[dag], store=any_store) as engine:
        events, ids = engine.events(), []
        async with Scheduler(engine) as scheduler:
            async for event in events:
                if event.state == "up_for_reschedule":
                    ids.append(event.run_id)
                    if len(ids) == most:
                        # The last run may wait before its schedule has moved on.
                        await eventually(lambda: next_hour() >= most)
                        assert next_hour() == most
                        await engine.signal(dag, ids[0], "go")
                    elif len(ids) > most:
                        break
    expected = [f"scheduled__2015-01-01T{hour:02}:00:00+00:00" for hour in range(most + 1)]
    assert [*sorted(ids[:-1]), ids[-1]] == expected  # The first ones run side by side.


async def test_continuous_runs_follow_each_other(any_store):
    intervals, enough = [], asyncio.Event()

    @task
    async def note(data_interval_start, data_interval_end):
        intervals.append((data_interval_start, data_interval_end))
        if len(intervals) == 4:
            enough.set()

    with DAG("endless", schedule="@continuous") as dag:
        note()
    async with Engine(dags=[dag], store=any_store) as engine, Scheduler(engine):
        await enough.wait()
    assert [end for _, end in intervals[:3]] == [start for start, _ in intervals[1:4]]


async def test_a_timetable_of_one_s_own_and_one_that_is_broken(wall, caplog):
    class Fifths(Timetable):
        def next_dagrun_info(self, *, last_automated_data_interval, restriction):
            last = last_automated_data_interval
            return DagRunInfo.exact(last.end + self.step if last else restriction.earliest)

    made, dags = [], []
    for name, step in [("good", 5), ("stuck", 0)]:
        timetable = Fifths()
        timetable.step = timedelta(days=step)
        dags.append(noting(made, name, schedule=timetable, start_date=JANUARY, catchup=True))
    async with Engine(dags=dags) as engine, Scheduler(engine) as scheduler:
        await scheduler.join()
        assert "does not advance" in scheduler.status("stuck").problem
    assert days(made) == ["01", "06"]
    assert "No run of `stuck` can be scheduled" in caplog.text


async def test_failures_in_a_row_pause_a_dag(any_store, wall):
    with DAG(
        "failing",
        schedule="@daily",
        start_date=JANUARY,
        catchup=True,
        max_active_runs=1,
        max_consecutive_failed_dag_runs=2,
    ) as dag:
        tried = []
        task(lambda ds: tried.append(ds[-2:]) or 1 / (ds == "2025-01-02"), task_id="divide")()
    async with Engine(dags=[dag], store=any_store) as engine, Scheduler(engine) as scheduler:
        await scheduler.join()
        assert (tried, scheduler.status("failing").is_paused) == (["01", "02", "03", "04"], True)


async def test_tasks_keep_to_their_dates_and_only_the_latest_run_passes(wall):
    ran = []
    with DAG("dated", schedule="@daily", start_date=JANUARY.replace(day=8), catchup=True) as dag:
        note = task(lambda ti, ds: ran.append((ti.task_id, ds[-2:])))
        note.override(task_id="late", start_date=JANUARY.replace(day=9))()
        note.override(task_id="early", end_date=JANUARY.replace(day=8))()
        LatestOnlyOperator(task_id="gate") >> note.override(task_id="latest")()
    async with Engine(dags=[dag]) as engine, Scheduler(engine) as scheduler:
        await scheduler.join()
    assert sorted(ran) == [("early", "08"), ("late", "09"), ("late", "10"), ("latest", "10")]


@pytest.mark.parametrize("option", ["depends_on_past", "wait_for_downstream"])
async def test_a_task_waits_for_the_previous_run_until_that_is_mended(option, any_store, wall):
    done, broken = [], {"first" if option == "depends_on_past" else "second"}

    @task
    async def work(n, ti, ds):
        assert not (ds == "2025-01-08" and ti.task_id in broken)
        done.append((ti.task_id, ds[-2:]))

    start = JANUARY.replace(day=8)
    with DAG("past", schedule="@daily", start_date=start, catchup=True, max_active_runs=2) as dag:
        work.override(task_id="first", **{option: True}).expand(n=[1]) >> work.override(
            task_id="second"
        )(1)
    async with Engine(dags=[dag], store=any_store, history=0) as engine:
        events = engine.events()
        async with Scheduler(engine) as scheduler:
            async for event in events:
                if (event.run_id[19:21], event.state) == ("10", "queued"):
                    break
            assert "to succeed in the run scheduled__2025-01-09" in event.reason
            assert all(day == "08" for _, day in done)
            broken.clear()
            await (await engine.get_run(dag, "scheduled__2025-01-08T00:00:00+00:00")).retry()
            await scheduler.join()
    assert [day for name, day in done if name == "first"] == ["08", "09", "10"]


async def test_a_run_waits_for_a_previous_one_in_another_engine(store):
    with DAG("past") as dag:
        wait_for_signal("go", depends_on_past=True)
    async with Engine(store=store) as one, Engine(store=store) as other:
        await one.start(dag, run_id="a")
        second = await other.start(dag, run_id="b")
        await until(second, "go", "queued")
        for run_id in "ba":
            await one.signal(dag, run_id, "go")
        assert (await second.wait()).state == "success"


AIRFLOW = """
    from datetime import datetime
    from airflow import DAG
    from airflow.decorators import task

    with DAG("old", {}="@daily", start_date=datetime(2025, 1, 8), catchup=True, max_active_runs=1):
        @task
        def note(**context):
            earlier = context["ti"].xcom_pull("note", include_prior_dates=True)
            return [
                context["ds"], context.get("prev_ds"), context.get("next_ds"),
                str(context["prev_data_interval_end_success"]), context["dag_run"].run_type,
                earlier and earlier[0],
            ]
        note()
"""


@pytest.mark.parametrize(
    ("version", "seen"),
    [
        (2, ["2025-01-09", "2025-01-08", "2025-01-10", "2025-01-09 00:00:00+00:00"]),
        (3, ["2025-01-09", None, None, "2025-01-08 00:00:00+00:00"]),
    ],
)
async def test_a_scheduled_run_s_context_follows_its_dialect(
    version, seen, tmp_path, any_store, wall
):
    dags = load_dags(
        write(tmp_path / "old.py", AIRFLOW.format("schedule")), airflow_version=version
    )
    async with Engine(dags=dags, store=any_store) as engine, Scheduler(engine) as scheduler:
        await scheduler.join()
        run = await engine.get_run("old", "scheduled__2025-01-09T00:00:00+00:00")
    assert run.result("note") == [*seen, "scheduled", "2025-01-08"]


async def test_a_dag_whose_airflow_version_is_unclear_is_refused(tmp_path, wall):
    unclear, clear = (
        load_dags(write(tmp_path / f"{name}.py", AIRFLOW.format(name)))
        for name in ("schedule", "schedule_interval")
    )
    async with Engine() as engine:
        with pytest.raises(DefinitionError, match="airflow_version"):
            await Scheduler(engine, unclear).__aenter__()
        async with Scheduler(engine, clear) as scheduler:
            assert scheduler.status("old").problem is None


@pytest.mark.parametrize(
    "options",
    [
        {"schedule": "61 * * * *"},
        {"schedule": "0 0 30 2 *"},
        {"schedule": ["x"]},
        {"schedule": "@daily", "catchup": True},
    ],
)
def test_a_schedule_that_cannot_work_is_an_error_at_once(options):
    with pytest.raises(DefinitionError), DAG("bad", **options):
        EmptyOperator(task_id="a")


WORKER = """
    import asyncio, sys
    from datetime import datetime, timedelta
    from asyncflow import DAG, Engine, Scheduler, task

    start = datetime.fromisoformat(sys.argv[2])
    step = timedelta(milliseconds=50)
    dates = {"start_date": start, "end_date": start + 39 * step}
    with DAG("tick", schedule=step, catchup=True, **dates) as dag:
        @task
        async def tick(ts):
            print(ts, file=sys.__stdout__, flush=True)
        tick()

    async def main():
        async with Engine(dags=[dag], store=sys.argv[1]) as engine:
            print("ready", flush=True)
            await asyncio.to_thread(sys.stdin.readline)
            async with Scheduler(engine) as scheduler:
                await scheduler.join()
                while scheduler.status("tick").next_run:
                    await asyncio.sleep(0.05)
                await scheduler.join()

    asyncio.run(main())
"""


def test_five_schedulers_on_one_store_make_one_run_a_tick(store, spawn):
    start = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    workers = [spawn(WORKER, store, start) for _ in range(5)]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 5
    for worker in workers:
        worker.stdin.close()
    ticks = [line for worker in workers for line in worker.stdout]
    assert [worker.wait() for worker in workers] == [0] * 5
    assert len(ticks) == len(set(ticks)) == 40


def test_a_cron_expression_may_run_out_of_years(wall):
    options = {"schedule": "0 0 1 1 * 0 2020", "start_date": JANUARY.replace(year=2019)}
    dag = DAG("years", catchup=True, **options)
    run = dag.next_dagrun_info()
    assert (run.logical_date.year, dag.next_dagrun_info(run.data_interval)) == (2020, None)


async def test_dates_that_have_a_run_are_not_overdue(any_store, wall):
    dag = DAG("d", schedule="@daily", start_date=JANUARY, catchup=True)
    async with Engine(store=any_store) as engine, Scheduler(engine) as scheduler:
        await scheduler.add([dag], paused=True)
        await backfill(engine, dag, "2025-01-01", "2025-01-07")
        assert await scheduler.overdue("d") == (3, JANUARY.replace(day=8))


async def test_in_airflow_2_a_manual_run_is_not_the_previous_one_of_a_catch_up(engine):
    from airflow import DAG

    with DAG("d", schedule="@daily", start_date=JANUARY, catchup=True) as dag:
        task(lambda ti: getattr(ti.get_previous_dagrun(), "run_id", None), task_id="t")()
    await backfill(engine, dag, "2025-01-01", "2025-01-01")
    await engine.run(dag, logical_date="2025-01-01T12:00")
    assert (await engine.run(dag, logical_date="2025-01-02")).result("t").startswith("backfill")
