"""A try's log on its way to the store, and back."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING

from asyncflow.core.events import LogEntry
from asyncflow.engine.control.storage import Storage
from asyncflow.engine.state.journal import LogSource
from asyncflow.store import history
from asyncflow.store.rows import storable
from asyncflow.store.store import Store
from asyncflow.store.writer import POLL

if TYPE_CHECKING:
    from asyncflow.engine.stored.journal import StoreJournal
    from asyncflow.runtime.log import TryLog

STORED_CHARACTERS = 200_000_000
_LONGEST_BACKLOG = 50_000_000


class LogSaver:
    """Past its limit, or if the disk cannot keep up, it skips to the end that memory has kept."""

    def __init__(self, journal: StoreJournal, source: LogSource) -> None:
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


async def read_log(
    storage: Storage, store: Store, source: LogSource, follow: bool
) -> AsyncIterator[list[LogEntry]]:
    """With `follow`, until the try has ended, or has lost its engine."""
    position = 0
    while True:
        goes_on = follow and await storage.read(partial(history.is_try_going, store, source))
        while page := await storage.read(partial(store.log, source, position, 32)):
            position = page[-1][0]
            yield [entry for _, entry in page]
        if not goes_on:
            return
        await asyncio.sleep(5 * POLL)
