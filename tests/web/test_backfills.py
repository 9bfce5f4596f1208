"""A backfill that is asked for over HTTP is stored, takes whole days, and counts truly."""

import asyncio

import pendulum
import pytest

from asyncflow import DAG, DagFolder, Engine, Scheduler, task
from tests.support import client_of, eventually

PATH, DAYS = "/api/dags/d/backfill", {"first": "2024-01-02", "last": "2024-01-02"}


def every_six_hours(begun, may_end):
    start = pendulum.datetime(2024, 1, 1, tz="Asia/Seoul")
    with DAG("d", schedule="0 */6 * * *", start_date=start, max_active_runs=1) as dag:

        @task(on_interrupt="rerun")
        async def work(logical_date):
            begun.append(logical_date.in_timezone("Asia/Seoul").hour)
            if len(begun) > 1:
                await may_end.wait()

        work()
    return dag


async def ended(api):
    while (latest := (await api.get(PATH)).json())["state"] == "running":
        await asyncio.sleep(0.01)
    return latest


async def test_it_goes_on_after_a_restart(store):
    begun, may_end = [], asyncio.Event()
    dag = every_six_hours(begun, may_end)
    async with Engine(store=store, dags=[dag], grace_period=0) as engine:
        api = client_of(engine)
        assert (await api.post(PATH, json=DAYS)).json()["total"] == 4
        assert (await api.post(PATH, json=DAYS)).status_code == 409
        await eventually(lambda: len(begun) == 2)
    may_end.set()
    api = client_of(engine := Engine(store=store, dags=[dag]))
    async with engine:
        await eventually(lambda: len(begun) == 5)  # Nobody has to look.
        latest = await ended(api)
    assert (latest["state"], latest["ended"]) == ("success", {"success": 4})
    assert begun == [0, 6, 6, 12, 18]


@pytest.mark.parametrize("is_stored", [False, True])
async def test_one_that_is_stopped_says_so_and_counts_the_run_that_goes_on(store_file, is_stored):
    begun, may_end = [], asyncio.Event()
    dag = every_six_hours(begun, may_end)
    async with Engine(store=store_file if is_stored else None, dags=[dag]) as engine:
        api = client_of(engine)
        await api.post(PATH, json=DAYS)
        await eventually(lambda: len(begun) == 2)
        assert (await api.delete(PATH)).json()["ended"] == {"success": 1}
        may_end.set()
        await engine.join()
        latest = (await api.get(PATH)).json()
        assert (latest["state"], latest["ended"], begun) == ("stopped", {"success": 2}, [0, 6])
        plan = (await api.post(PATH, json=DAYS | {"rerun": "all"})).json()
        assert (plan["existing"], plan["again"]) == (2, 2)
        assert (await ended(api))["ended"] == {"success": 4}


async def test_one_that_waits_for_a_broken_file_says_so(tmp_path, store_file):
    text = """
import asyncio, datetime
from asyncflow import DAG, task
with DAG("d", schedule="@hourly", start_date=datetime.datetime(2024, 1, 1), max_active_runs=1):
    task(asyncio.Event.wait, task_id="wait")(asyncio.Event())
"""
    (file := tmp_path / "d.py").write_text(text)
    async with (
        Engine(store=store_file, grace_period=0) as engine,
        Scheduler(engine) as scheduler,
        DagFolder(scheduler, file) as files,
    ):
        api = client_of(engine)
        assert (await api.post(PATH, json=DAYS)).json()["reason"] == ""
        file.write_text(f"{text}1 / 0")
        await eventually(lambda: files.errors and "d" not in scheduler.dags)
        latest = (await api.get(PATH)).json()
    assert latest["state"] == "running" and "ZeroDivisionError" in latest["reason"]
