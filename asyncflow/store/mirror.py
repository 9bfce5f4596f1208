"""A store's Variables, Connections and pools in memory, so that reading one never waits."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from asyncflow.core.errors import StoreError

_ROWS = "SELECT kind, name, value, description FROM settings WHERE kind IN"
# With one other encrypted value, if there is any, to check the key against.
_SQL = (
    f"{_ROWS} ('variable', 'connection', 'pool') "
    f"UNION ALL SELECT * FROM ({_ROWS} ('key', 'state') LIMIT 1) AS sample"
)


class Entry(NamedTuple):
    stored: str
    text: str | StoreError
    """Decrypted, or why it cannot be."""
    description: str | None


class Mirror:
    def __init__(self, query: Callable[..., list[Any]], decrypt: Callable[[str, str], str]) -> None:
        self._query, self._decrypt = query, decrypt
        self.entries: dict[tuple[str, str], Entry] = {}
        """By kind and name. It is replaced, and never changed."""
        self.is_loaded = False
        self._tickets, self._newest, self._lock = count(1), 0, threading.Lock()

    def refresh(self) -> None:
        """It blocks. Of several calls at once, the one that began last stands."""
        ticket, known = next(self._tickets), self.entries
        entries = {}
        for kind, name, stored, description in self._query(_SQL, ()):
            old = known.get((kind, name))
            text = old.text if old and old.stored == stored else None
            if not isinstance(text, str):
                try:
                    text = self._decrypt(kind, stored)
                except StoreError as error:
                    text = error
            entries[kind, name] = Entry(stored, text, description)
        with self._lock:
            if ticket > self._newest:
                self._newest, self.entries, self.is_loaded = ticket, entries, True

    @property
    def stands_in(self) -> bool:
        """Whether to read the mirror: true on an event loop. A thread can ask the store itself."""
        return self.is_loaded and asyncio._get_running_loop() is not None

    def get(self, kind: str, name: str) -> str | None:
        entry = self.entries.get((kind, name))
        if entry and isinstance(entry.text, StoreError):
            raise StoreError(*entry.text.args)
        return entry.text if entry else None  # type: ignore[return-value]

    def of_kind(self, kind: str) -> dict[str, Entry]:
        return {name: entry for (its, name), entry in self.entries.items() if its == kind}
