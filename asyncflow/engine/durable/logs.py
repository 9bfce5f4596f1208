"""A try's log on its way to the store, and back."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from asyncflow.core.events import LogEntry
from asyncflow.store.rows import storable
from asyncflow.store.store import Store
from asyncflow.store.writer import POLL

if TYPE_CHECKING:
    from asyncflow.engine.durable.journal import Journal
    from asyncflow.runtime.log import TryLog

STORED_CHARACTERS = 200_000_000
_LONGEST_BACKLOG = 50_000_000
Source = tuple[int, str, int, int]
"""A run's key, a task's id, a map index and a try's number."""


class LogSaver:
    """Past its limit, or if the disk cannot keep up, it skips to the end that memory has kept."""

    def __init__(self, journal: Journal, source: Source) -> None:
        self._journal = journal
        self._source = source
        self._size = 0
        self._first_skipped: float | None = None

    def add(self, entry: LogEntry) -> None:
        self._size += len(entry.text)
        if self._first_skipped is None and (
            self._size > STORED_CHARACTERS or self._journal.log_backlog > _LONGEST_BACKLOG
        ):
            self._first_skipped = entry.time
        if self._first_skipped is None:
            self._save(entry)

    def _save(self, entry: LogEntry) -> None:
        self._journal.add_log((*self._source, entry.time, entry.level, storable(entry.text)))

    def catch_up(self, log: TryLog) -> None:
        if (since := self._first_skipped) is not None:
            self._first_skipped, self._size = None, 0
            for entry in log.entries():  # If any are lost, it begins with a note of that.
                if entry.time >= since:
                    self._save(entry)


async def follow_log(store: Store, source: Source) -> AsyncIterator[LogEntry]:
    """Until the try has ended, or has lost its engine."""
    ended = (
        "SELECT t.ended, r.owner FROM tries t JOIN runs r ON r.id = t.run "
        "WHERE t.run = ? AND task_id = ? AND map_index = ? AND number = ?"
    )
    position = 0
    while True:
        rows = store.query(ended, *source)
        is_over = not rows or rows[0][0] is not None or not store.is_alive(rows[0][1])
        while page := store.log(source, position):
            position = page[-1][0]
            for _, entry in page:
                yield entry
        if is_over:
            return
        await asyncio.sleep(5 * POLL)
