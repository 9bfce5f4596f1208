"""Strategies for every kind of value that a store takes, with the awkward ones well to the fore."""

import dataclasses
import enum
import os
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from datetime import timedelta, timezone
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import attrs
import msgspec
import pendulum
import pydantic
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
"""For a long and unseeded search."""


def fuzzing(examples):
    return settings(
        max_examples=EXAMPLES or examples,
        derandomize=not EXAMPLES,
        phases=[Phase.generate],  # Shrinking writes numbers out, which the huge ones refuse.
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclasses.dataclass
class Box:
    content: Any


@attrs.define
class Crate:
    content: Any


class Parcel(msgspec.Struct):
    content: Any


class Model(pydantic.BaseModel):
    content: Any
    note: str = ""


TEXTS = st.text(st.characters(), max_size=8) | st.sampled_from(
    ["", "\0", "a\0b", "\udce9", "\ud800", "\udcc3\udca9", "é", "'\"\\", "%s?", "x" * 3000, "../a"]
)
NUMBERS = (
    st.integers()
    | st.floats()
    | st.sampled_from([2**63, 2**64, -(2**63) - 1]).flatmap(lambda n: st.integers(n - 1, n + 1))
    | st.sampled_from([700, 5000]).map(lambda digits: -(10**digits))
)
ZONES = (
    st.none()
    | st.timezones()
    | st.builds(timezone, st.timedeltas(timedelta(hours=-23), timedelta(hours=23)), st.just("EST"))
)
DATETIMES = st.datetimes(timezones=ZONES)
KEYS = st.one_of(
    st.none(),
    st.booleans(),
    NUMBERS,
    TEXTS,
    st.binary(max_size=4),
    st.dates(),
    st.uuids(),
    st.just(Rights.READ | Rights.WRITE),
)
LEAVES = st.one_of(
    KEYS,
    DATETIMES,
    st.times(timezones=ZONES),
    st.timedeltas(),
    st.decimals(),
    st.complex_numbers(),
    st.fractions(),
    st.ip_addresses(),
    TEXTS.map(Path),
    st.builds(range, st.integers(), st.integers()),
    st.binary(max_size=4).map(bytearray),
    st.datetimes().map(lambda at: pendulum.instance(at, "Asia/Seoul")),
    st.builds(pendulum.duration, months=st.integers(-99, 99), seconds=st.integers(-(10**6), 10**6)),
    st.sets(KEYS, max_size=1),
    st.frozensets(KEYS, max_size=1),
)


def _containers(parts):
    lists = st.lists(parts, max_size=3)
    dicts = st.dictionaries(KEYS | st.tuples(KEYS), parts, max_size=3)
    return st.one_of(
        lists,
        lists.map(tuple),
        lists.map(deque),
        st.lists(KEYS, max_size=2).map(UserList),
        st.dictionaries(KEYS, KEYS, max_size=2).map(UserDict).map(ChainMap),
        st.dictionaries(TEXTS, parts, max_size=3),
        dicts,
        dicts.map(OrderedDict),
        dicts.map(lambda items: defaultdict(list, items)),
        st.lists(KEYS, max_size=3).map(Counter),
        st.builds(Pair, parts, parts),
        *(st.builds(kind, content=parts) for kind in (Box, Crate, Parcel, Model, SimpleNamespace)),
    )


VALUES = st.recursive(LEAVES, _containers, max_leaves=8)


def exactly(value):
    """Something to compare that tells types apart, and takes NaN for itself."""
    if isinstance(value, dict):
        parts = [*map(exactly, value.items())]
    elif isinstance(value, ChainMap | UserDict | UserList):
        parts = exactly(value.maps if isinstance(value, ChainMap) else value.data)
    elif isinstance(value, list | tuple | deque | set | frozenset):
        parts = [*map(exactly, value)]
    elif hasattr(value, "content"):
        parts = exactly(value.content)
    else:
        parts = hex(value) if type(value) is int else repr(value)
    return type(value), parts


def nested(wrap, depth):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


WRAPPERS = {
    "list": lambda value: [value],
    "tuple": lambda value: (value,),
    "dict": lambda value: {"a": value},
    "odd keys": lambda value: {1: value},
    "dataclass": Box,
    "model": lambda value: Model(content=value),
}
