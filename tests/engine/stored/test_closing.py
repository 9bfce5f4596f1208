"""What a closing engine leaves stands as after a crash."""

import asyncio
import subprocess
from contextlib import suppress

import pytest

from asyncflow import DAG, Engine, task, wait_for_signal
from tests.support import COMMAND, wait_until, write

with DAG("child") as child:
    wait_for_signal("approved")


async def by_running(engine, run):
    await engine.run(child, run_id=run.run_id)


async def by_waiting(engine, run):
    await run.wait()


async def by_waiting_for_a_task(engine, run):
    await run.wait("approved")


async def by_reading_events(engine, run):
    async for _ in run.events():
        pass


async def close_under_a_parent(store, wait, **options):
    """Gives the parent's task as the next engine ends it."""
    is_waiting = asyncio.Event()

    @task(**options)
    async def drive():
        run = await engine.start(child, run_id="c")
        async for event in run.events():
            if event.task_id and event.state not in ("queued", "running"):
                break
        is_waiting.set()
        await wait(engine, run)
        return run.result("approved")

    with DAG("parent") as parent:
        drive()
    async with Engine(dags=[parent, child], store=store, grace_period=0.1) as engine:
        await engine.start(parent, run_id="p")
        await is_waiting.wait()
    async with (engine := Engine(dags=[parent, child], store=store)):
        await engine.signal(child, "c", "approved", "yes")
        assert (await engine.run(child, run_id="c")).state == "success"
        return (await engine.run(parent, run_id="p")).get_task_instance("drive")


@pytest.mark.parametrize("wait", [by_running, by_waiting, by_waiting_for_a_task, by_reading_events])
async def test_a_task_that_awaits_another_run_is_resumed(store, wait):
    drive = await close_under_a_parent(store, wait, on_interrupt="rerun")
    assert (drive.state, drive.xcoms) == ("success", {"return_value": "yes"}), drive.reason


async def test_one_that_may_not_run_again_fails_as_interrupted(store):
    drive = await close_under_a_parent(store, by_waiting)
    assert (drive.state, drive.try_number) == ("failed", 1)
    assert "interrupted" in drive.reason and "EngineClosed" not in drive.reason


async def test_one_that_will_not_stop_once_it_is_marked_does_not_hold_its_run(any_store, caplog):
    began, released = asyncio.Event(), asyncio.Event()

    @task
    async def mule(load):
        began.set()
        while not released.is_set():
            with suppress(asyncio.CancelledError):
                await released.wait()

    with DAG("farm") as farm:
        mule.expand(load=[1])
    async with Engine(store=any_store, cleanup_timeout=0.1) as engine:
        run = await engine.start(farm)
        await began.wait()
        await run.mark("mule", "success")
        assert (await run.wait()).state == "success"
        assert run.get_task_instance("mule", 0).tries[0].reason == "it was marked as success"
        released.set()
    assert "`mule[0]`" in caplog.text


async def test_a_task_that_will_not_stop_is_named_and_left_as_interrupted(any_store, caplog):
    began, released, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @task
    async def mule():
        began.set()
        while not released.is_set():
            with suppress(asyncio.CancelledError):
                await released.wait()
        ended.set()

    with DAG("farm") as farm:
        mule()
    try:
        async with Engine(store=any_store, grace_period=0, cleanup_timeout=0.1) as engine:
            run = await engine.start(farm, run_id="r")
            await began.wait()
    finally:
        released.set()
    await ended.wait()
    if any_store:
        async with Engine(dags=[farm], store=any_store) as engine:
            run = await engine.run(farm, run_id="r")
    assert run.states == {"mule": "failed"}
    assert "interrupted" in run.get_task_instance("mule").reason
    assert "`mule`" in caplog.text
    assert {each.levelname for each in caplog.records} == {"WARNING"}


def test_serve_names_a_task_that_will_not_stop_and_ends_cleanly(tmp_path):
    began = tmp_path / "began"
    file = write(
        tmp_path / "dags" / "farm.py",
        f"""
        import asyncio
        from datetime import datetime
        from asyncflow import DAG, task

        with DAG("farm", schedule="@once", start_date=datetime(2024, 1, 1)):
            @task
            async def mule():
                open({str(began)!r}, "w").close()
                while True:
                    try:
                        await asyncio.sleep(600)
                    except asyncio.CancelledError:
                        pass

            mule()
        """,
    )
    words = [*COMMAND, "serve", file.parent, "--unpause", "--no-web", "--grace-period", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, **pipes) as daemon:
        try:
            wait_until(began.exists)
            daemon.terminate()
            said = daemon.stdout.read()
            daemon.wait()
        finally:
            daemon.kill()
    assert (daemon.returncode, "`mule`" in said, "Traceback" in said) == (0, True, False), said
