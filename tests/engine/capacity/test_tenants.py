"""Tenants take turns, in an engine and in a store's queue, and engines share that queue."""

import asyncio
import threading
from collections import Counter

import pytest

from asyncflow import DAG, AsyncClient, Cache, Engine, Limit, QueueFull, Resource, task
from tests.support import run_once

LIMITS = {
    "pool": ({"pool": "two"}, {"pools": {"two": 2}}),
    "limit": ({"limit": Limit(concurrency=2)}, {}),
}


def gated(**options):
    @task(**options)
    async def work(dag_run, begun=Resource(), turns=Resource()):
        begun.put_nowait(dag_run.tenant)
        await turns.acquire()

    with DAG("d") as dag:
        work()
    return dag, {"begun": asyncio.Queue(), "turns": asyncio.Semaphore(0)}


async def waits(run):
    async for event in run.events():
        if event.task_id and event.state == "queued":
            return


async def next_two(resources):
    for _ in range(2):
        resources["turns"].release()
    return [await resources["begun"].get() for _ in range(2)]


@pytest.mark.parametrize("kind", LIMITS)
async def test_one_run_does_not_wait_behind_another_tenants_hundreds(any_store, kind):
    options, engine_options = LIMITS[kind]
    dag, resources = gated(**options)
    async with Engine(store=any_store, resources=resources, grace_period=0, **engine_options) as e:
        await asyncio.gather(*(e.start(dag, tenant="big") for _ in range(200)))
        await waits(await e.start(dag, tenant="small"))
        assert [await resources["begun"].get() for _ in range(2)] == ["big", "big"]
        assert sorted(await next_two(resources)) == ["big", "small"]
        assert await next_two(resources) == ["big", "big"]


async def test_nor_in_the_store_whose_runs_an_engine_takes_as_it_has_room(store):
    dag, resources = gated(pool="two")
    options = {"resources": resources, "grace_period": 0, "pools": {"two": 2}}
    async with AsyncClient(store) as client:
        await asyncio.gather(*(client.enqueue("d", tenant="big") for _ in range(700)))
        async with Engine(store=store, dags=[dag], **options):
            assert [await resources["begun"].get() for _ in range(2)] == ["big", "big"]
            await waits(await client.enqueue("d", tenant="small"))
            assert sorted(await next_two(resources)) == ["big", "small"]
            assert len(await client.list_runs(state="queued", limit=700)) >= 100


async def test_load_spreads_over_engines(store):
    threads, all_busy = Counter(), threading.Barrier(4)

    @task
    def work(name=Resource()):
        threads[name] += 1
        all_busy.wait(30)

    with DAG("d") as dag:
        work()

    def engine(name):
        return Engine(store=store, dags=[dag], threads=2, resources={"name": name})

    async with AsyncClient(store) as client:
        runs = await asyncio.gather(*(client.enqueue("d") for _ in range(40)))
        async with engine("first"), engine("second"):
            await runs[0].wait()
            all_busy.abort()
            for run in runs:
                await run.wait()
    assert runs[0].state == "success" and threads.total() == 40


async def test_a_full_queue_refuses_the_longest_backlog():
    dag, resources = gated(pool="one")
    options = {"resources": resources, "grace_period": 0, "pools": {"one": 1}}
    async with Engine(max_queued_runs=4, **options) as engine:
        await engine.start(dag, tenant="big")
        for tenant in ["big"] * 4 + ["small"] * 3:
            await waits(await engine.start(dag, tenant=tenant))
        with pytest.raises(QueueFull):
            await engine.start(dag, tenant="big")
        await waits(await engine.start(dag, tenant="third"))
        with pytest.raises(QueueFull):
            await engine.start(dag, tenant="fourth")


async def test_a_cache_entry_and_a_child_run_belong_to_their_tenant():
    @task(cache=Cache(key=lambda: "same"))
    async def whose(dag_run):
        return dag_run.tenant, dag_run.run_id

    with DAG("child") as child:
        whose()

    async def call():
        return (await child.call()).result("whose")

    with DAG("parent") as parent:
        task(call)()
    async with Engine() as engine:
        a, b, again = [(await engine.run(parent, tenant=each)).result("call") for each in "aba"]
    assert (a[0], b[0], again) == ("a", "b", a)


async def test_a_task_takes_several_limits():
    now, most = Counter(), Counter()
    limits = [Limit(concurrency=2, key=lambda who: who), Limit(concurrency=3)]

    @task(limit=limits)
    async def work(who):
        now.update([who, "all"])
        most.update(now - most)
        await asyncio.sleep(0.005)
        now.subtract([who, "all"])

    with DAG("d") as dag:
        work.expand(who=["a"] * 6 + ["b"] * 6)
    assert (await run_once(dag)).state == "success"
    assert most == {"a": 2, "b": 2, "all": 3}
