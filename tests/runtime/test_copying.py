"""Whichever way a value is copied, it arrives equal and shares no plain data with its source."""

import dataclasses
from collections import deque
from typing import Any

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given

from asyncflow import DAG, Engine, run, task
from tests.store.values import VALUES, Box, Crate, Model, Pair, Parcel, exactly, fuzzing
from tests.support import run_once


def passed(value):
    """What each of two consumers gets."""
    got = []

    async def make():
        return value

    async def take(given):
        got.append(given)

    with DAG("d") as dag:
        made = task(make)()
        task(take)(made), task(take)(given=made)
    assert run(dag).state == "success"
    return got


def changeable_parts(value):
    if isinstance(value, dict | list | tuple | deque):
        for part in value.values() if isinstance(value, dict) else value:
            yield from changeable_parts(part)
    elif hasattr(value, "content"):
        yield from changeable_parts(value.content)
    if isinstance(value, dict | list | set | deque | bytearray) or hasattr(value, "content"):
        yield id(value)


@fuzzing(150)
@given(VALUES)
def test_any_value(value):
    first, second = passed(value)
    assert exactly(first) == exactly(second) == exactly(value)
    ids = [set(changeable_parts(each)) for each in (value, first, second)]
    assert len(set.union(*ids)) == sum(map(len, ids))


@dataclasses.dataclass(slots=True, frozen=True)
class Slim:
    content: Any


class Frozen(msgspec.Struct, frozen=True):
    content: Any


@attrs.define(slots=False)
class Roomy:
    content: Any


@pytest.mark.parametrize("size", [3, 6000])
@pytest.mark.parametrize("kind", [Box, Crate, Parcel, Model, Slim, Frozen, Roomy, dict])
def test_one_row_among_many_has_a_list(kind, size):
    rows = [kind(content=n) for n in range(size)] + [kind(content=[Pair(1, {2: []})])]
    first, second = passed(rows)
    assert first == rows
    assert not set(changeable_parts(first)) & {*changeable_parts(second), *changeable_parts(rows)}


def test_a_part_that_comes_twice_stays_one():
    row, ring, tree = {"n": 1}, [], ()
    ring.append(ring)
    for _ in range(60):
        tree = (tree, tree)
    pair = ([],)
    for value in [row, row], [[row], {"again": row}], [pair, pair]:
        twin, _ = passed(value)
        assert twin == value and len(set(changeable_parts(twin))) == len({*changeable_parts(value)})
    twin, _ = passed(ring)
    assert twin[0] is twin is not ring
    assert passed([tree])[0][0] is tree


def test_what_a_record_holds_beside_its_fields():
    class Open(pydantic.BaseModel, extra="allow"):
        _seen: list = pydantic.PrivateAttr(default_factory=list)
        note: str = ""

    (box := Box(1)).cache = []
    (model, twin), (other_model, other) = passed([Open(more=[1]), box])
    model.note, _, _, _ = "set", model.more.clear(), model._seen.append(1), twin.cache.append(1)
    assert (other_model.model_fields_set, other_model.more, other_model._seen) == (
        {"more"},
        [1],
        [],
    )
    assert other.cache == box.cache == []


async def test_a_result_that_is_pushed_again_is_copied_as_it_is_then():
    @task
    async def make(ti):
        ti.xcom_push("return_value", [1])
        return [[2]]

    with DAG("d") as dag:
        task(lambda value: value[0].clear(), task_id="spoil")(make())
    assert (await run_once(dag)).result("make") == [[2]]


async def test_arguments_are_shown_as_each_try_had_them(store):
    @task
    async def count(ti):
        return {"try": ti.try_number}

    with DAG("d", input=Box) as dag:
        task(lambda *args, **kwargs: None, task_id="take")(count(), 7, api_key=dag.input.content)
        task(lambda whole: None, task_id="whole")(dag.input)
    async with Engine(store=store) as engine:
        ran = await engine.run(dag, input=Box("open sesame"), run_id="r")
        await ran.clear("count", downstream=True)
        await ran.wait()
    async with Engine(store=store) as engine:
        for each in ran, await engine.get_run("d", "r"):
            assert [made.rendered_fields for made in each.get_task_instance("take").tries] == [
                {"op_args": f"({{'try': {number}}}, 7)", "op_kwargs": "{'api_key': '***'}"}
                for number in (1, 2)
            ]
            (made,) = each.get_task_instance("whole").tries
            assert made.rendered_fields == {"op_args": "(Box(content='open sesame'),)"}


class Page(list):
    pass


class Couple(tuple):
    pass


class ByAttribute(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


@dataclasses.dataclass(frozen=True)
class User:
    name: str
    notes: list = dataclasses.field(default_factory=list, compare=False)


class Admin(User):
    __slots__ = ("rights",)


def having(value, **attributes):
    for name, part in attributes.items():
        object.__setattr__(value, name, part)
    return value


@pytest.mark.parametrize(
    ("value", "inner"),
    [
        (having(Page([1]), notes=[]), lambda page: page.notes),
        (having(Couple((1, 2)), notes=[]), lambda couple: couple.notes),
        (Couple(([], 2)), lambda couple: couple[0]),
        (ByAttribute(tags=[]), lambda found: found.tags is found["tags"] and found.tags),
        (having(Admin("a"), rights=[]), lambda admin: admin.rights),
        ({User("a")}, lambda users: next(iter(users)).notes),
        ([frozenset({User("a")})], lambda users: next(iter(users[0])).notes),
        ({User("a"): 1}, lambda users: next(iter(users)).notes),
        ([{(User("a"), 1): 1}], lambda users: next(iter(users[0]))[0].notes),
    ],
)
def test_attributes_keys_and_members_are_copied_too(value, inner):
    one, other = passed(value)
    assert one == value and type(one) is type(value) and inner(one) == []
    assert len({id(inner(each)) for each in (value, one, other)}) == 3


def test_a_class_may_say_that_it_needs_no_copy_and_one_that_refuses_is_named():
    class Fixed(pydantic.BaseModel, frozen=True):
        def __copy__(self):
            return self

    class ReadOnly(dict):
        def __setitem__(self, *_):
            raise TypeError("read-only")

    assert passed(fixed := Fixed())[0] is fixed
    with DAG("d") as dag:
        task(lambda: ReadOnly(a=[1]), task_id="make")()
    assert "`ReadOnly` cannot be copied" in run(dag).get_task_instance("make").reason


@dataclasses.dataclass
class Problem(Exception):
    code: int


async def test_a_store_keeps_a_records_slots_and_refuses_what_it_could_not_rebuild(store):
    with DAG("d") as dag:
        task(lambda: having(Admin("a"), rights=[1]), task_id="admin")()
        task(lambda: Problem(3), task_id="problem")()
    run_id = (await run_once(dag, store=store)).run_id
    async with Engine(store=store) as engine:
        ran = await engine.get_run("d", run_id)
        assert ran.result("admin").rights == [1]
        assert "register_type" in ran.get_task_instance("problem").reason
