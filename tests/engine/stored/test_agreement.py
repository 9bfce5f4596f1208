"""A run looks the same to the engine that runs it and to one that reads it from the store."""

import asyncio

from asyncflow import DAG, Engine, task, task_group
from tests.support import until


async def read_afresh(run, store):
    async with Engine(store=store) as reader:
        return await reader.get_run(run.dag_id, run.run_id)


def picture(run):
    return run.state, run.states, [(each.name, each.state) for each in run.get_task_instances()]


@task(max_failures=1)
async def work(item):
    await (asyncio.Future() if item else asyncio.sleep(0))


@task
async def other(): ...


async def test_a_mapped_task_that_was_cancelled_stays_failed_after_a_mark(any_store):
    with DAG("d") as dag:
        work.expand(item=[0, 1]), other()
    async with Engine(store=any_store) as engine:
        run = await engine.start(dag)
        await until(run, "work", "success")
        await run.cancel()
        assert run.states["work"] == "failed"
        await run.mark("other", "failed")
        await run.wait()
        assert run.states["work"] == "failed"
    assert not any_store or picture(await read_afresh(run, any_store)) == picture(run)


async def test_a_mapped_task_is_running_for_everyone_while_an_instance_is(store):
    with DAG("d") as dag:
        work.expand(item=[1]), other()
    async with Engine(store=store, grace_period=0) as engine:
        run = await engine.start(dag)
        await run.wait("other")
        assert (await read_afresh(run, store)).states["work"] == run.states["work"] == "running"
        await run.clear("other")
        await run.wait("other")
        assert run.states["work"] == "running"


async def test_a_list_that_is_being_made_anew(store):
    is_remaking = asyncio.Event()

    @task
    async def items(ti):
        if ti.try_number > 1:
            is_remaking.set()
            await asyncio.Future()
        return [0, 0]

    with DAG("d") as dag:
        work.expand(item=items())
    async with Engine(dags=[dag], store=store, grace_period=0) as engine:
        run = await engine.run(dag)
        await run.clear("items")
        await is_remaking.wait()
        assert picture(await read_afresh(run, store)) == picture(run)


async def test_marking_the_task_that_made_a_list_is_alike_with_and_without_a_store(store):
    @task
    async def items():
        return [0, 1]

    @task
    async def divide(item):
        return 1 / item

    with DAG("d") as dag:
        divide.expand(item=items())
    pictures = []
    for location in (None, store):
        async with Engine(dags=[dag], store=location) as engine:
            run = await engine.run(dag)
            await run.mark("items", "skipped")
            pictures.append(picture(await run.wait()))
    assert pictures[0] == pictures[1]


async def test_a_mapped_task_can_be_marked_as_failed_past_its_max_failures(any_store):
    with DAG("d") as dag:
        work.expand(item=[0, 0, 0])
    async with Engine(store=any_store) as engine:
        run = await engine.run(dag)
        await run.mark("work", "failed")
        await run.wait()
        assert [each.state for each in run.get_task_instances()] == ["failed"] * 3


async def test_two_tolerances_in_one_mapped_group(store):
    first_is_lost = asyncio.Event()

    @task(max_failures=1, on_failure_callback=lambda context: set_soon())
    async def first(item):
        await (first_is_lost.wait() if item else asyncio.sleep(0))
        raise ValueError

    @task(max_failures=0)
    async def then(value): ...

    @task_group
    def group(item):
        then(first(item))

    def set_soon():
        loop.call_soon_threadsafe(first_is_lost.set)

    loop = asyncio.get_running_loop()
    with DAG("d") as dag:
        group.expand(item=[0, 1])
    async with Engine(store=store) as engine:
        run = await engine.run(dag)
    assert picture(await read_afresh(run, store)) == picture(run)


async def test_a_try_that_waits_for_another_engine_s_slots_is_queued(store):
    with DAG("d", pools={"one": 1}) as dag:
        work.override(pool="one")(1)
    options = {"store": store, "grace_period": 0}
    async with Engine(**options) as first, Engine(**options) as second:
        await until(await first.start(dag), "work", "running")
        event = await until(await second.start(dag), "work", "queued")
        assert "`one`" in event.reason


async def test_a_branch_hides_no_failure_however_soon_it_ends(any_store):
    @task.branch(trigger_rule="all_done")
    async def choose():
        return []

    with DAG("d") as dag:
        failing = task(lambda: 1 / 0, task_id="divide")()
        below = task(lambda: None, task_id="below")()
        failing >> choose() >> below << failing
    async with Engine(store=any_store) as engine:
        assert (await engine.run(dag)).states["below"] == "upstream_failed"


async def test_a_retry_below_a_task_of_a_mapped_group_that_was_marked_as_a_whole(any_store):
    is_listed = asyncio.Event()

    @task
    async def items():
        await is_listed.wait()
        return [0, 1]

    @task_group
    def each(item):
        second = task(lambda ti: 1 / (ti.try_number - 1), task_id="second")()
        task(lambda: None, task_id="first")() >> second

    with DAG("d") as dag:
        each.expand(item=items())
    async with Engine(store=any_store) as engine:
        run = await engine.start(dag)
        await run.mark("each.first", "success")
        is_listed.set()
        assert (await run.wait()).state == "failed"
        await run.retry()
        assert (await run.wait()).state == "success"
