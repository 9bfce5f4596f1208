"""A wall clock that steps back breaks no timeout, and no duration."""

import json

from tests.support import python

SCRIPT = """
    import asyncio, json, sys, time

    real, behind = time.time_ns, 0
    time.time_ns = lambda: real() - behind * 10**9
    time.time = lambda: time.time_ns() / 1e9
    from asyncflow import DAG, Engine, task

    @task(retries=1, retry_delay=0.01)
    async def step_back(ti):
        global behind
        behind += 3600
        await asyncio.sleep(0.05)
        assert ti.try_number == 2

    def slow(**options):
        with DAG("slow", **options) as dag:
            step_back() >> task(asyncio.Event().wait, on_interrupt="rerun")()
        return dag

    async def main():
        global behind
        async with Engine(store=%r, grace_period=0) as engine:
            runs = [
                await engine.run(slow(), timeout=0.5),
                await engine.run(slow(), timeout=0.5),
                await engine.run(slow(dagrun_timeout=0.5)),
            ]
            await (await engine.start(slow(), run_id="r", timeout=2)).wait("step_back")
        behind += 3600
        if %r:
            async with Engine(store=%r) as engine:
                runs.append(await engine.run(slow(), run_id="r"))
        spans = [[run.duration, run.get_task_instance("step_back").duration] for run in runs]
        print(json.dumps([[run.reason for run in runs], spans]))

    asyncio.run(main())
"""


def test_timeouts_and_durations_hold(any_store):
    store = any_store and str(any_store)
    done = python(SCRIPT % (store, store, store))
    reasons, spans = json.loads(done.stdout or "null") or done.stderr
    assert all("timed out" in reason for reason in reasons) and len(reasons) == 3 + bool(store)
    assert all(0.5 <= run < 60 and 0.05 <= task < 60 for run, task in spans), spans
