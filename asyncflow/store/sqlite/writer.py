"""Committing to a SQLite store, and watching it for the writes of other processes."""

from __future__ import annotations

import sqlite3
from asyncio import AbstractEventLoop
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from time import monotonic
from typing import Any

from asyncflow.core.errors import StoreError
from asyncflow.store import writes
from asyncflow.store.sqlite import connection, owners
from asyncflow.store.writer import LIVENESS_INTERVAL, POLL, Work, Writer, new_owner


class SqliteWriter(Writer):
    def __init__(self, path: Path, loop: AbstractEventLoop, has_set: Event) -> None:
        self._path, self._has_set = path, has_set
        self._version: object = None
        self._version_at_commit = self._version_of_settings = None
        self._has_joined = False
        self._next_poll = self._next_check = 0.0
        with connection.explained(path):
            self._session = connection.Session(path)
            self._db = self._session.db
            self._presence = owners.Presence(path, owner := new_owner())
        super().__init__(loop, owner)

    def _commit(self, work: Work, is_ordinary: bool) -> tuple[Any, StoreError | None]:
        def write(db: sqlite3.Connection) -> Any:
            if not self._has_joined:
                db.execute("REPLACE INTO owners VALUES (?)", (self.owner,))
            result = work(db)
            (self._version_at_commit,) = db.execute("PRAGMA data_version").fetchone()
            return result

        try:
            result = self._session.write(write)
        except Exception as error:
            self._has_joined = False  # So that even an empty commit shows whether it can write.
            return None, connection.problem(self._path, error, "written")
        self._has_joined = True
        return result, None

    def _have_settings_changed(self) -> bool:
        """SQLite tells only whether another connection has written anything."""
        if self._version_of_settings == self._version_at_commit and not self._has_set.is_set():
            return False
        self._version_of_settings = self._version_at_commit
        self._has_set.clear()
        return True

    def _between_commits(self) -> float:
        if (left := self._next_poll - monotonic()) > 0:
            return left
        self._next_poll = monotonic() + POLL
        changed = self.keep_calling
        with suppress(sqlite3.Error, OSError):  # The next commit will report it.
            (version,) = self._db.execute("PRAGMA data_version").fetchone()
            changed |= version != self._version
            self._version = version
            if monotonic() >= self._next_check:
                self._next_check = monotonic() + LIVENESS_INTERVAL
                changed |= self._drop_dead_owners()
        if changed:
            self._tell(self._listener.on_change)
        return POLL

    def _drop_dead_owners(self) -> bool:
        known = self._db.execute("SELECT id FROM owners").fetchall()
        dead = [owner for (owner,) in known if not owners.is_alive(self._path, owner)]
        for owner in dead:
            self._session.write(partial(writes.drop_owner, owner=owner))
            owners.forget(self._path, owner)
        return bool(dead)

    def _leave(self) -> None:
        with suppress(sqlite3.Error, OSError):
            if self._has_joined:
                self._session.write(partial(writes.drop_owner, owner=self.owner))
        self._presence.close()
        self._session.close()
