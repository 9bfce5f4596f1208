"""Reading the entries that tasks with a `Cache` have left."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncflow.store.store import Store

_AT_ONCE = 200


def entries(store: Store, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for start in range(0, len(keys), _AT_ONCE):
        some = keys[start : start + _AT_ONCE]
        sql = f"SELECT key, data FROM cache WHERE key IN ({', '.join('?' * len(some))})"
        yield from store.query(sql, *some)
