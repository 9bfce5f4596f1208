"""Giving a value the classes of a newer load of its DAG's file, whose code compares with those."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from io import BytesIO
from itertools import chain
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from asyncflow.core.blocking import may_block
from asyncflow.core.enums import member_named, name_of
from asyncflow.core.values import ATOMS, Undecodable, is_plain
from asyncflow.graph.loads import class_at, modules_of, preferring

if TYPE_CHECKING:
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.state.run import RunState
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.run_info import RunInfo

T = TypeVar("T")


def renewed(value: Any, dag: DAG) -> Any:
    """The value itself if it has nothing of an earlier load, or does not fit the new classes."""
    if type(value) not in ATOMS:
        may_block()
        with suppress(Exception):
            (pickler := _Pickler(file := _Buffer(), dag)).dump(value)
            if pickler.has_renewed:
                (unpickler := _Unpickler(BytesIO(file.getvalue()))).kept = pickler.kept
                converted = _as_from_a_store(value, dag)
                return unpickler.load() if type(converted) is Undecodable else converted
    return value


class Renewal:
    """Of all that a run holds: its input, XComs, errors, signals and items."""

    def __init__(self, run: RunState, dag: DAG) -> None:
        self._run, self.dag = run, dag
        self._prepared: dict[int, tuple[Any, Any]] = {}
        """By id, each value and what it becomes."""

    @property
    def _is_needed(self) -> bool:
        return self.dag.module is not self._run.info.dag.module

    async def prepare(self) -> None:
        """Convert the values in a thread, so that `apply` meets only those that come meanwhile."""
        if self._is_needed and (values := await self._run.look(self._values())):
            await asyncio.to_thread(self._convert, values)

    def _values(self) -> Generator[None, None, list[Any]]:
        values = [self._run.info.input]
        yield from self._run.graph.take_out_all()
        for holder, key in self._places():
            values.append(holder.get(key))
            yield
        return values

    def _convert(self, values: list[Any]) -> None:
        self._prepared = {id(value): (value, renewed(value, self.dag)) for value in values}

    def apply(self, info: RunInfo) -> Sliceable:
        if not self._is_needed:
            return
        info.input = self._renewed(info.input)
        self._run.graph.info = info  # From now on its tries convert what they push.
        for each in self._run.graph.everyone():
            if record := each.last_try:
                record.result = None
                if (error := record.error) is not None:
                    with suppress(TypeError):  # In place, to keep its cause and its traceback.
                        error.__class__ = _class_now(type(error), modules_of(self.dag))
            yield
        for holder, key in self._places():
            if key in holder:
                holder[key] = self._renewed(holder[key])
            yield

    def _renewed(self, value: Any) -> Any:
        prepared = self._prepared.get(id(value))
        return prepared[1] if prepared else renewed(value, self.dag)

    def _places(self) -> Iterator[tuple[dict[Any, Any], Any]]:
        """An instance without XComs counts as an empty place, so that a slice stays short."""
        graph = self._run.graph
        xcoms = (each.last_try.xcoms if each.last_try else {} for each in graph.everyone())
        others: list[dict[Any, Any]] = [feed.contents.values for feed in graph.feeds.values()]
        for holder in chain[dict[Any, Any]](xcoms, [self._run.signals], others):
            yield from ((holder, key) for key in list(holder) or [None])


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
