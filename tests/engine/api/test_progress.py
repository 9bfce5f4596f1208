import asyncio
from datetime import date

import pytest

from asyncflow import DAG, DefinitionError, Engine, task, wait_for_signal
from tests.support import run_task


@task
def count(ti):
    state = {"done": 0, "day": date(2024, 3, 4)}
    for state["done"] in (1, 2):
        ti.emit(state)


with DAG("steps") as steps:
    count() >> wait_for_signal("go") >> count.override(task_id="again")()


async def read(run, after=None, until=None):
    events = []
    async for event in run.events(after=after):
        events.append(event)
        if until and event.state == until:
            break
    return events


async def test_progress_lies_between_its_task_s_start_and_end(any_store):
    async with Engine(store=any_store) as engine:
        run = await engine.start(steps, run_id="r")
        await engine.signal(steps, "r", "go")
        events = await read(run)
        assert [event.number for event in events] == list(range(1, len(events) + 1))
        assert [(e.state, e.data) for e in events if e.task_id == "count"] == [
            ("running", None),
            ("running", {"done": 1, "day": "2024-03-04"}),
            ("running", {"done": 2, "day": "2024-03-04"}),
            ("success", None),
        ]
        assert await read(run, "3") == events[3:]
        assert await read(run, 99) == []
        with pytest.raises(DefinitionError, match="after"):
            run.events(after="x")


async def test_a_stream_goes_on_in_another_engine_and_after_a_restart(store):
    async with Engine(store=store) as watcher:
        async with Engine(store=store) as engine:
            before = await read(await engine.start(steps, run_id="r"), until="up_for_reschedule")
        watched = asyncio.create_task(read(await watcher.get_run(steps, "r"), before[-1].number))
        async with Engine(dags=[steps], store=store) as engine:
            await engine.signal(steps, "r", "go")
            whole = await read(await engine.get_run(steps, "r"))
        assert before + await watched == whole
        assert sum(event.data is not None for event in whole) == 4


@pytest.mark.parametrize(
    ("data", "reason"), [(None, "other than None"), ("x" * 10**6, "up to")], ids=["none", "large"]
)
async def test_what_cannot_be_emitted_fails_the_task(data, reason):
    instance = await run_task(lambda: task(lambda ti: ti.emit(data), task_id="t")())
    assert reason in instance.reason
