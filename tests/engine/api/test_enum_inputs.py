"""An input or a message may hold the members of enums."""

from dataclasses import dataclass, make_dataclass
from enum import Enum

import pytest

from asyncflow import DAG, AsyncClient, Engine, InputError, task, wait_for_signal

Plan = Enum("Plan", "BASIC PRO")
Size = Enum("Size", "SMALL LARGE")


@dataclass
class Change:
    plan: Plan
    earlier: list[Plan]


def dag_for(model):
    with DAG("d", input=model) as dag:
        task(lambda input: input.plan.name, task_id="show")()
    return dag


async def test_a_dataclass_takes_its_own_members_and_no_others(engine):
    dag = dag_for(Change)
    assert (await engine.run(dag, input=Change(Plan.PRO, [Plan.BASIC]))).result("show") == "PRO"
    with pytest.raises(InputError, match="`earlier`: it takes no `Size`"):
        await engine.run(dag, input=Change(Plan.PRO, [Size.SMALL]))


@pytest.mark.parametrize(
    ("home", "members", "outcome"),
    [
        (True, "FREE BASIC PRO", "PRO"),
        (False, "BASIC PRO", "PRO"),
        (True, "FREE BASIC", "has no member `PRO`"),
    ],
    ids=["renumbered", "the engine has its own class", "removed"],
)
async def test_a_queued_input_keeps_its_member(store, monkeypatch, home, members, outcome):
    sent = Plan if home else Enum("Plan", "BASIC PRO", module="only_the_client")
    async with AsyncClient(store) as client:
        queued = await client.enqueue("d", input={"plan": sent.PRO})
        monkeypatch.setitem(globals(), "Plan", Enum("Plan", members, module=__name__))
        async with Engine(store=store, dags=[dag_for(make_dataclass("New", [("plan", Plan)]))]):
            await queued.wait()
            assert outcome in (queued.reason or await queued.wait("show"))


@pytest.mark.parametrize("how", ["signal", "send"])
async def test_a_parked_run_takes_a_member_that_a_deploy_has_added(store, parked, how):
    def release(members):
        model = make_dataclass("Change", [("plan", Enum("Plan", {m: m for m in members.split()}))])

        @task(on_interrupt="rerun")
        async def show(ti, change=None):
            return (change or await ti.receive("change", model)).plan.name

        with DAG("d") as dag:
            show(change=wait_for_signal("change", type=model) if how == "signal" else None)
        return dag

    async with Engine(store=store, dags=[old := release("basic")]) as engine:
        await engine.start(old, run_id="r")
        await parked(engine)
    async with Engine(store=store, dags=[release("basic free")]), AsyncClient(store) as client:
        with pytest.raises(InputError):
            await getattr(client, how)("d", "r", "change", {"plan": "gold"})
        await getattr(client, how)("d", "r", "change", {"plan": "free"})
        assert await (await client.get_run("d", "r")).wait("show") == "free"
