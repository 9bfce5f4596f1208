"""Giving a value the classes of a newer load of its DAG's file, whose code compares with those."""

from __future__ import annotations

import pickle
from contextlib import suppress
from enum import Enum, Flag
from functools import reduce
from io import BytesIO
from operator import or_
from typing import TYPE_CHECKING, Any

from asyncflow.core.values import ATOMS, is_plain
from asyncflow.graph.loads import class_at, modules_of

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG


def renewed(value: Any, dag: DAG) -> Any:
    """The value itself if it has nothing of an earlier load, or does not fit the new classes."""
    if type(value) not in ATOMS:
        with suppress(Exception):
            (pickler := _Pickler(file := BytesIO(), dag)).dump(value)
            if pickler.has_renewed:
                (unpickler := _Unpickler(BytesIO(file.getvalue()))).kept = pickler.kept
                return unpickler.load()
    return value


def _members(kind: Any, name: str | None) -> Any:
    """A flag's name lists its members."""
    if not issubclass(kind, Flag):
        return kind[name]
    return reduce(or_, (kind[each] for each in name.split("|")), kind(0)) if name else kind(0)


def _kept(index: int) -> Any:
    """`_Unpickler` stands in for it."""


class _Pickler(pickle.Pickler):
    """All but plain data and the objects of outdated classes pass by reference."""

    def __init__(self, file: BytesIO, dag: DAG) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._modules, self.has_renewed = modules_of(dag), False
        self.kept: list[Any] = []

    def _now(self, kind: type) -> type:
        found = class_at(self._modules.get(kind.__module__), kind.__qualname__)
        return kind if found is None else found

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            self.has_renewed |= (now := self._now(value)) is not value
            value = now
        elif isinstance(value, Enum) and self._now(type(value)) is not type(value):
            return _members, (type(value), value.name)  # `auto()` may have renumbered them.
        elif value is _kept or is_plain(kind := type(value)) or self._now(kind) is not kind:
            return NotImplemented
        self.kept.append(value)
        return _kept, (len(self.kept) - 1,)


class _Unpickler(pickle.Unpickler):
    kept: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        return self.kept.__getitem__
