"""Copying a value by pickle, in order to swap its classes for their namesakes in another load."""

from __future__ import annotations

import pickle
from contextlib import suppress
from enum import Enum
from io import BytesIO
from typing import TYPE_CHECKING, Any

from asyncflow.core.enums import member_named, name_of
from asyncflow.core.errors import UnserializableValue
from asyncflow.core.values import Undecodable, is_plain
from asyncflow.graph.loads import class_among, modules_of, preferring
from asyncflow.store.codec import read_openly
from asyncflow.store.codec.packing import Packer

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG


def repickled(value: Any, dag: DAG, is_strict: bool) -> Any:
    """The value itself if no class is swapped."""
    (pickler := _Pickler(file := _Buffer(), dag)).dump(value)
    if not pickler.has_renewed:
        return value
    # As from a store, which also converts it if its fields have changed.
    with preferring(dag), suppress(UnserializableValue):
        converted = read_openly(Packer().encode(value, 0))
        if is_strict or type(converted) is not Undecodable:
            return converted
    (unpickler := _Unpickler(BytesIO(file.getvalue()))).kept = pickler.kept
    return unpickler.load()


class _Buffer(BytesIO):
    def write(self, frame: Any) -> int:
        """In Python, so that a pickler lets go of the GIL between its frames."""
        return super().write(frame)


def _kept(index: int) -> Any:
    """`_Unpickler` stands in for it."""


class _Pickler(pickle.Pickler):
    """All but plain data and the objects of outdated classes pass by reference."""

    def __init__(self, file: BytesIO, dag: DAG) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._modules, self.has_renewed = modules_of(dag), False
        self.kept: list[Any] = []

    def _now(self, kind: type) -> type:
        return class_among(self._modules, kind)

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
