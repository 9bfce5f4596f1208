"""What a feed holds. It outlasts the graphs of its run."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from asyncflow.core.blocking import MANY, may_block

_READ_AT_ONCE = 256


class Contents:
    def __init__(self, read: Callable[[Sequence[int]], list[Any]] | None = None) -> None:
        """`read` gives items from a store, and blocks."""
        self.size = 0
        self.values: dict[int, Any] = {}
        """A stream's items. With a store, only those that are under way."""
        self._read = read
        self._indexes, self._ends = array("q"), array("q", [0])
        """For batches: the map indexes in them all, and where each batch's end."""
        self._batch_of = array("q")

    def add_item(self, value: Any) -> None:
        self.values[self.size] = value
        self.size += 1

    def items(self, indexes: Sequence[int]) -> Iterator[Any]:
        if len(indexes) > MANY:
            may_block()
        for start in range(0, len(indexes), _READ_AT_ONCE):
            some = indexes[start : start + _READ_AT_ONCE]
            try:
                found = [self.values[index] for index in some]
            except KeyError:
                assert self._read
                found = self._read(some)
                found = [
                    self.values.get(index, each) for index, each in zip(some, found, strict=True)
                ]
            yield from found

    def add_batch(self, indexes: Sequence[int]) -> None:
        self._batch_of.extend([-1] * (max(indexes) + 1 - len(self._batch_of)))
        for index in indexes:
            self._batch_of[index] = self.size
        self._indexes.extend(indexes)
        self._ends.append(len(self._indexes))
        self.size += 1

    def batch(self, number: int) -> Sequence[int]:
        return self._indexes[self._ends[number] : self._ends[number + 1]]

    def batch_of(self, index: int) -> int | None:
        number = self._batch_of[index] if index < len(self._batch_of) else -1
        return None if number < 0 else number

    def copy(self) -> Contents:
        twin = Contents(self._read)
        twin.size, twin.values = self.size, self.values.copy()
        twin._indexes, twin._ends = self._indexes[:], self._ends[:]
        twin._batch_of = self._batch_of[:]
        return twin
