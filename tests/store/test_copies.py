"""With a store, or in an Airflow file, each consumer of any value gets a copy of its own."""

from dataclasses import dataclass

import pandas
import pydantic
import pydantic.v1
import pytest
from airflow.sdk import DAG as AirflowDAG

from asyncflow import DAG, Engine, register_type, task
from tests.support import run_once


class Basket:
    def __init__(self, items):
        self.items = items

    def serialize(self):
        return {"items": self.items}

    @staticmethod
    def deserialize(data, version):
        return Basket(data["items"])


class SlimBasket:
    __slots__ = ("items",)
    __init__, serialize = Basket.__init__, Basket.serialize
    deserialize = staticmethod(lambda data, version: SlimBasket(data["items"]))


class Registered:
    __init__ = Basket.__init__


@dataclass
class Holder:
    basket: Basket


class Old(pydantic.v1.BaseModel):
    items: list


class Open(pydantic.BaseModel, extra="allow"):
    pass


register_type(Registered, lambda value: value.items, Registered)
# How to make each, and how to reach something in it that has `pop` and a length.
KINDS = {
    "serialize": (lambda: Basket([1, 2]), lambda value: value.items),
    "with slots": (lambda: SlimBasket([1, 2]), lambda value: value.items),
    "in a list": (lambda: [Basket([1, 2])], lambda value: value[0].items),
    "in a record": (lambda: Holder(Basket([1, 2])), lambda value: value.basket.items),
    "Pydantic 1": (lambda: Old(items=[1, 2]), lambda value: value.items),
    "an extra field": (lambda: Open(items=[1, 2]), lambda value: value.items),
    "DataFrame": (
        lambda: pandas.DataFrame({0: [1], 1: [2]}).rename(columns=str),
        lambda value: value,
    ),
}


def spoiling(dag_class, make, reach):
    def spoil(value):
        part = reach(value)
        size = len(list(part))
        part.pop("0") if isinstance(part, pandas.DataFrame) else part.pop()
        return size

    with dag_class("d", max_active_tasks=1) as dag:
        made = task(make, task_id="make", multiple_outputs=False)()
        task(spoil, task_id="first")(made) >> task(spoil, task_id="second")(made)
        listed = task(lambda: [make()], task_id="listed")()
        task(lambda value, turn: spoil(value), task_id="each").expand(value=listed, turn=[1, 2])
    return dag


@pytest.mark.parametrize(("make", "reach"), KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(
    ("dag_class", "is_stored"), [(AirflowDAG, False), (AirflowDAG, True), (DAG, True)]
)
async def test_no_consumer_sees_anothers_change(store_file, dag_class, is_stored, make, reach):
    run = await run_once(spoiling(dag_class, make, reach), store=store_file if is_stored else None)
    assert [run.result(name) for name in ("first", "second", "each")] == [2, 2, [2, 2]]


async def test_nor_to_a_registered_type(store_file):
    dag = spoiling(DAG, lambda: Registered([1, 2]), lambda value: value.items)
    assert (await run_once(dag, store=store_file)).result("second") == 2


async def test_in_memory_our_own_dags_still_pass_such_objects_by_reference(engine):
    basket = Basket([])
    with DAG("d") as dag:
        task(lambda: basket, task_id="make")()
    assert (await engine.run(dag)).result("make") is basket


async def test_a_nested_input_of_a_script_reaches_a_worker():
    @dataclass
    class Item:
        size: int

    @dataclass
    class Job:
        items: list[Item]

    with DAG("d", input=Job) as dag:
        task(lambda item: item.size**2, task_id="square", executor="process").expand(
            item=dag.input.items
        )
    async with Engine() as engine:
        assert (await engine.run(dag, input=Job([Item(3)]))).result("square") == [9]
