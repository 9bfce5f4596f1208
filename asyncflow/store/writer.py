"""The thread that commits an engine's writes, and watches for those of other processes."""

from __future__ import annotations

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from contextvars import Context
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from asyncflow.core.errors import StoreDamaged, StoreError
from asyncflow.store import owners, sqlite, writes
from asyncflow.store.store import Store

POLL = 0.02
"""Seconds between looks at whether another process has written."""
ROLL_CALL = 0.25
"""Seconds between checks that the other engines are alive."""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

Work = Callable[[sqlite3.Connection], Any]
Done = Callable[[Any, StoreError | None], None]


class Writer:
    """`on_change` and each `done` are called on the loop."""

    def __init__(self, store: Store, on_change: Callable[[], None]) -> None:
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._context = Context()
        self._on_change = on_change
        self._queue: SimpleQueue[tuple[Work, Done] | None] = SimpleQueue()
        self._version: object = None
        self._next_poll = self._next_roll_call = 0.0
        self.keep_calling = False
        """Call `on_change` at every look, as something waits that time alone may settle."""
        self.stopped: asyncio.Future[None] = self._loop.create_future()
        with sqlite.explained(store.path):
            self._db = sqlite.connect(store.path)
            self._presence = owners.Presence(store.path)
        self.owner = self._presence.id
        threading.Thread(target=self._serve, name="asyncflow-store", daemon=True).start()

    def submit(self, work: Work, done: Done) -> None:
        self._queue.put((work, done))

    def close(self) -> None:
        self._queue.put(None)

    def _serve(self) -> None:
        with closing(self._db), closing(self._presence):
            while True:
                if monotonic() >= self._next_poll:
                    self._look_around()
                try:
                    job = self._queue.get(timeout=POLL)
                except Empty:
                    continue
                if job is None:
                    break
                self._tell(job[1], *self._commit(job[0]))
        self._tell(self.stopped.set_result, None)

    def _commit(self, work: Work) -> tuple[Any, StoreError | None]:
        try:
            with sqlite.transaction(self._db):
                return work(self._db), None
        except Exception as error:
            problem = StoreError(f"The store {self._store.path} cannot be written: {error}.")
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                problem = StoreDamaged(f"The store {self._store.path} is damaged: {error}.")
            problem.__cause__ = error
            return None, problem

    def _look_around(self) -> None:
        self._next_poll = monotonic() + POLL
        changed = self.keep_calling
        with suppress(sqlite3.Error, OSError):  # The next commit will report it.
            (version,) = self._db.execute("PRAGMA data_version").fetchone()
            changed |= version != self._version
            self._version = version
            if monotonic() >= self._next_roll_call:
                self._next_roll_call = monotonic() + ROLL_CALL
                changed |= self._bury_the_dead()
        if changed:
            self._tell(self._on_change)

    def _bury_the_dead(self) -> bool:
        known = self._db.execute("SELECT id FROM owners").fetchall()
        dead = [owner for (owner,) in known if not self._store.is_alive(owner)]
        for owner in dead:
            with sqlite.transaction(self._db):
                writes.drop_owner(self._db, owner)
            owners.forget(self._store.path, owner)
        return bool(dead)

    def _tell(self, callback: Callable[..., Any], *args: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *args, context=self._context)
