"""The recorded items that a stream's new try has yet to yield again."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any

from asyncflow.core.fingerprints import fingerprint
from asyncflow.engine.state.contents import Contents

Bounds = Sequence[int]
"""Where each stretch of such items starts and stops. The last stretch has no stop."""
_MOST_BOUNDS = 200


class Unmatched:
    def __init__(self, contents: Contents, bounds: Bounds, read: Callable[[Any], Any]) -> None:
        """It may block. `read` gives an item as the new try's code would make it."""
        self._base = min(bounds[0], contents.size)
        self._is_due = bytearray(contents.size - self._base)
        self._first: dict[bytes, int] = {}
        self._next_equal = array("q", [-1]) * len(self._is_due)
        stretches = zip(bounds[::2], (*bounds[1::2], contents.size), strict=True)
        for start, stop in reversed(list(stretches)):
            indexes = range(start, min(stop, contents.size))[::-1]
            for index, item in zip(indexes, contents.items(indexes), strict=True):
                offset, digest = index - self._base, fingerprint(read(item))
                self._is_due[offset], self._next_equal[offset] = 1, self._first.get(digest, -1)
                self._first[digest] = offset
        self.count = self._is_due.count(1)

    def match(self, digest: bytes) -> bool:
        """Whether an item with that fingerprint was due. The earliest is then due no more."""
        offset = self._first.pop(digest, -1)
        while offset >= 0 and not self._is_due[offset]:
            offset = self._next_equal[offset]
        if offset < 0:
            return False
        self._is_due[offset], self._first[digest] = 0, self._next_equal[offset]
        self.count -= 1
        return True

    def drop_before(self, index: int) -> None:
        length = max(0, min(index - self._base, len(self._is_due)))
        self._is_due[:length] = bytes(length)
        self.count = self._is_due.count(1)

    def bounds(self, size: int) -> Bounds:
        """Of these, and of all from `size` on. Very many stretches are merged."""
        found: list[int] = []
        stop = 0
        while self.count and (start := self._is_due.find(1, stop)) >= 0:
            is_last = len(found) == _MOST_BOUNDS or (stop := self._is_due.find(0, start)) < 0
            stop = len(self._is_due) if is_last else stop
            found += self._base + start, self._base + stop
        return [*found, size]
