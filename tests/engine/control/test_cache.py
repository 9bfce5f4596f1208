"""Reusing a task's success in other runs."""

import asyncio
from collections import Counter
from dataclasses import make_dataclass
from decimal import Decimal

import pytest

from asyncflow import DAG, Asset, AssetAlias, Cache, DefinitionError, Engine, task
from asyncflow.engine.control import cache
from asyncflow.testing import FastEngine
from tests.support import run_once

ran = Counter()


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


@task(cache=Cache(key=lambda url: url.lower(), ttl=3600))
async def fetch(url, ti):
    ran[url] += 1
    await asyncio.sleep(0.01)
    assert url != "bad"
    ti.xcom_push("times", ran[url])
    return [url, ran[url]]


def dag_of(*urls, dag_id="d"):
    with DAG(dag_id) as dag:
        fetch.expand(url=list(urls))
    return dag


async def test_a_success_is_reused_by_its_own_dag_and_task_and_a_failure_is_not(any_store):
    async with Engine(store=any_store) as engine:
        await engine.run(dag_of("a", "bad"), run_id="first")
        run = await engine.run(dag_of("A", "bad", "b"))
        await engine.run(dag_of("a", dag_id="other"))
    hit = run.get_task_instance("fetch", 0)
    assert hit.xcoms == {"return_value": ["a", 1], "times": 1} and ran == {"a": 2, "bad": 2, "b": 1}
    assert hit.reason == "its result came from the cache, where `fetch[0]` of the run first left it"


async def test_equal_instances_at_the_same_time_run_once(any_store):
    async with Engine(store=any_store) as one, Engine(store=any_store) as two:
        engines = one, two if any_store else one
        runs = await asyncio.gather(*(each.run(dag_of("a", "a", "a")) for each in engines))
    assert ran == {"a": 1} and [run.result("fetch") for run in runs] == [[["a", 1]] * 3] * 2


async def test_a_clear_renews_an_entry_and_time_ends_it(any_store):
    async def wait(ti):
        await ti.sleep(3601)

    with DAG("waits") as waits:
        task(wait)()
    dag = dag_of("a")
    async with FastEngine(store=any_store) as engine:
        await (run := await engine.run(dag)).clear()
        await run.wait()
        assert (await engine.run(dag)).result("fetch") == [["a", 2]]
        await engine.run(waits)
        assert (await engine.run(dag)).result("fetch") == [["a", 3]]


async def test_calls_and_a_streams_stages_use_it_after_a_restart(store):
    async def urls():
        yield await fetch.call("a") and "b"

    with DAG("d") as dag:
        fetch.expand(url=task(urls)())
    for _ in range(2):
        assert (await run_once(dag, store=store)).result("fetch") == [["b", 1]]
    assert ran == {"a": 1, "b": 1}


async def test_memory_keeps_a_bounded_number(monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 2)
    async with Engine() as engine:
        for url in "abacab":
            await engine.run(dag_of(url))
    assert ran == {"a": 1, "b": 2, "c": 1}


async def test_wrong_use_is_named():
    def stream():
        yield 1

    with pytest.raises(TypeError, match="key"):
        Cache(ttl=1)
    with DAG("opaque") as opaque:
        task(lambda: 1, task_id="t", cache=Cache(key=lambda ti: object()))()
    assert "plain data" in (await run_once(opaque)).get_task_instance("t").reason
    with DAG("streams") as streams:
        task(stream, cache=Cache(key=str))()
    with pytest.raises(DefinitionError, match="is a stream"):
        await run_once(streams)


async def test_a_key_does_not_stand_for_the_first_of_several_arguments():
    with DAG("d") as dag:
        task(lambda model, text: text, task_id="embed", cache=Cache(key=lambda txt: txt))("m", "a")
        task(lambda: 1, task_id="constant", cache=Cache(key=lambda: 1))()
    run = await run_once(dag)
    assert "must name some of" in run.get_task_instance("embed").reason
    assert run.result("constant") == 1


async def test_keys_of_different_classes_are_different(any_store):
    invoice, refund = (make_dataclass(name, ["id"]) for name in ("Invoice", "Refund"))
    keys = [
        invoice(1),
        refund(1),
        {"id": 1},
        Decimal(1),
        "1",
        {"a": [invoice(1)]},
        {"a": [refund(1)]},
    ]
    with DAG("d") as dag:

        @task(cache=Cache(key=lambda place: keys[place % len(keys)]))
        async def first_with(place):
            return place

        first_with.expand(place=list(range(2 * len(keys))))
    async with Engine(store=any_store) as engine:
        found = (await engine.run(dag)).result("first_with")
    assert found[: len(keys)] == found[len(keys) :] and len(set(found)) == len(keys)


async def test_a_hit_updates_the_assets_as_the_task_did(any_store):
    clips, alias = Asset("clips"), AssetAlias("latest")

    @task(outlets=[clips, alias], cache=Cache(key=lambda: 1))
    def encode(outlet_events):
        ran["encode"] += 1
        outlet_events[clips].extra = {"rows": 12}
        outlet_events[clips].add_partitions(["eu", "us"])
        outlet_events[alias].add(Asset("index"), {"size": 3})

    @task(inlets=[clips, Asset("index")])
    def read(inlet_events):
        return [(e.name, e.partition_key, e.extra) for n in (0, 1) for e in inlet_events[n]]

    with DAG("d") as dag:
        encode() >> read()
    async with Engine(store=any_store) as engine:
        first, both = [(await engine.run(dag)).result("read") for _ in range(2)]
    assert len(first) == 3 and both == [*first[:2] * 2, *first[2:] * 2] and ran["encode"] == 1
