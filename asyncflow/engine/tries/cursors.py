"""A stream's `task_state_store`, in which each value says how far the stream had come."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.runtime.state import Shelf, has_expired

if TYPE_CHECKING:
    from asyncflow.engine.state.saved import Place
    from asyncflow.engine.tries.matching import Bounds
    from asyncflow.engine.tries.streams import Producer


class Cursor(NamedTuple):
    """How far a stream was when it set a value."""

    position: int
    """How many items lie before it."""
    calls: int
    """The same for its calls, by the order of their ends."""
    bounds: Bounds
    """Of the items after it. If the source's order has changed, some were recorded earlier."""


START = Cursor(0, 0, [0])


class _Entry(NamedTuple):
    """Stored as a JSON list, of which a `StateStore` writes and reads the first two."""

    value: Any = None
    expiry: float | None = None
    began_after: int = 0
    cursor: Any = START
    any_call: Place | None = None
    """By it, a later try tells whether the calls that the cursor counts have been forgotten."""
    earlier: Any = None
    """If it was set after a message, the entry that stood before the first message."""


class CursorShelf(Shelf):
    """A message comes only once, and nothing tells whether one before a cursor has been used up.

    So a new try replays all messages, and sees the values as they stood before the first.
    """

    def __init__(self, base: Shelf, producer: Producer) -> None:
        self._base, self._producer = base, producer

    def get(self, name: str) -> str | None:
        producer, entry = self._producer, self._read(name)
        if entry.earlier and name not in producer.written:
            entry = self._as_it_counts(entry.earlier)
        if (
            entry.value is None
            or has_expired(entry.expiry)
            or entry.began_after != producer.began_after
        ):
            producer.lacks_a_value = True
            return None
        producer.note_cursor(Cursor(*entry.cursor))
        return json.dumps(entry[:2])

    def put(self, name: str, text: str | None, expiry: float | None = None) -> None:
        producer, earlier = self._producer, None
        if producer.has_message:
            entry = self._read(name)
            earlier = _Entry(*entry.earlier) if entry.earlier else entry
        value, _ = json.loads(text) if text else (None, None)
        marks = producer.began_after, producer.cursor_for_now(), producer.any_call, earlier
        if text:
            self._base.put(name, json.dumps([value, expiry, *marks]), expiry)
        elif earlier and earlier.value is not None:
            self._base.put(name, json.dumps([None, None, *marks]), earlier.expiry)
        else:
            self._base.put(name, None)
        producer.written.add(name)

    def names(self, prefix: str) -> Collection[str]:
        return self._base.names(prefix)

    def _read(self, name: str) -> _Entry:
        return self._as_it_counts(json.loads(self._base.get(name) or "[]"))

    def _as_it_counts(self, stored: list[Any]) -> _Entry:
        entry = _Entry(*stored)
        if entry.any_call is None or self._producer.remembers(entry.any_call):
            return entry
        cursor = Cursor(*entry.cursor)._replace(calls=0)
        return entry._replace(cursor=cursor, any_call=None, earlier=None)
