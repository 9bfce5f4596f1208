"""Giving a value the classes of a newer load of its DAG's file, whose code compares with those."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from io import BytesIO
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from asyncflow.core.enums import member_named, name_of
from asyncflow.core.values import ATOMS, Undecodable, is_plain
from asyncflow.graph.loads import class_at, modules_of, preferring

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG

T = TypeVar("T")


def renewed(value: Any, dag: DAG) -> Any:
    """The value itself if it has nothing of an earlier load, or does not fit the new classes."""
    if type(value) not in ATOMS:
        with suppress(Exception):
            (pickler := _Pickler(file := BytesIO(), dag)).dump(value)
            if pickler.has_renewed:
                (unpickler := _Unpickler(BytesIO(file.getvalue()))).kept = pickler.kept
                converted = _as_from_a_store(value, dag)
                return unpickler.load() if type(converted) is Undecodable else converted
    return value


def renew_class(error: BaseException, dag: DAG) -> None:
    """In place, so that it keeps its cause and its traceback."""
    with suppress(TypeError):
        error.__class__ = _class_now(type(error), modules_of(dag))


def _as_from_a_store(value: Any, dag: DAG) -> Any:
    """That also converts it, if its class has other fields now."""
    from asyncflow.store.codec import reread

    with preferring(dag):
        return reread(value)


def _class_now(kind: type[T], modules: Mapping[str, ModuleType]) -> type[T]:
    """For a generic one such as `Page[Item]`, it is `Page` unless the new load has made that."""
    module, name = modules.get(kind.__module__), kind.__qualname__
    found = (class_at(module, each) for each in (name, name.partition("[")[0]))
    now: Any = next((each for each in found if each is not None), kind)
    return kind if issubclass(kind, now) else now


def _kept(index: int) -> Any:
    """`_Unpickler` stands in for it."""


class _Pickler(pickle.Pickler):
    """All but plain data and the objects of outdated classes pass by reference."""

    def __init__(self, file: BytesIO, dag: DAG) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._modules, self.has_renewed = modules_of(dag), False
        self.kept: list[Any] = []

    def _now(self, kind: type) -> type:
        return _class_now(kind, self._modules)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            self.has_renewed |= (now := self._now(value)) is not value
            value = now
        elif isinstance(value, Enum) and (name := name_of(value)):
            return member_named, (type(value), name)
        elif value is _kept or is_plain(kind := type(value)) or self._now(kind) is not kind:
            return NotImplemented
        self.kept.append(value)
        return _kept, (len(self.kept) - 1,)


class _Unpickler(pickle.Unpickler):
    kept: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        return self.kept.__getitem__
