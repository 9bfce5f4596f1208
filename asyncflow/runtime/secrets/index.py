"""Finding any of many strings in a text, in a time that does not grow with their number.

A string is known by its first few pieces, one from each of `stride` places in a row. Wherever it
lies in a text, one of those pieces then begins at a multiple of `stride`, so only such places of
the text are looked up.
"""

from collections.abc import Iterator
from typing import TypeVar

K = TypeVar("K")

_FEW = 128
"""Up to this many pieces, it is quicker to search the text for each string."""


class _Table:
    """For strings that are long enough to have `stride` pieces of this `width`."""

    def __init__(self, width: int, stride: int) -> None:
        self._width, self._stride = width, stride
        self.shortest = width + stride - 1
        self.counts: dict[str, int] = {}
        self._pieces: dict[str, dict[tuple[int, int], int]] = {}
        """For each, how many strings of which length have it at which place."""

    def count(self, string: str, change: int) -> None:
        if _count(self.counts, string, change) != (change > 0):
            return
        for place in range(self._stride):
            piece = string[place : place + self._width]
            _count(shapes := self._pieces.setdefault(piece, {}), (place, len(string)), change)
            if not shapes:
                del self._pieces[piece]

    def find(self, text: str) -> Iterator[str]:
        """Another thread may be adding or removing a string."""
        strings, pieces, width = self.counts, self._pieces, self._width
        if len(strings) * self._stride <= _FEW:
            yield from [string for string in tuple(strings) if string in text]
            return
        for at in range(0, len(text) - width + 1, self._stride):
            if shapes := pieces.get(text[at : at + width]):
                for place, length in tuple(shapes):
                    if (string := text[at - place : at - place + length]) in strings:
                        yield string


def _count(counts: dict[K, int], key: K, change: int) -> int:
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        del counts[key]
    return count


class Index:
    """A string stays until it has been removed as often as it was added."""

    def __init__(self) -> None:
        self._tables = _Table(8, 8), _Table(4, 4), _Table(3, 1)

    def count(self, string: str, change: int) -> None:
        """Add it with 1, or remove it with -1."""
        next(each for each in self._tables if len(string) >= each.shortest).count(string, change)

    def find(self, text: str) -> set[str]:
        return {string for table in self._tables if table.counts for string in table.find(text)}
