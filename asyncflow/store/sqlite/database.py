"""`Database` for a SQLite file."""

from __future__ import annotations

import sqlite3
import threading
from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from asyncflow.core.blocking import may_block
from asyncflow.core.errors import StoreError
from asyncflow.store.database import Connection
from asyncflow.store.sqlite import connection, opening, owners
from asyncflow.store.sqlite.connection import Session
from asyncflow.store.sqlite.writer import SqliteWriter

T = TypeVar("T")
_MOST_IDLE = 4
_PAGES_AT_ONCE = 256


class SqliteDatabase:
    is_shared = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.location: str | Path = path
        self.name = str(path)
        self.key_file = Path(f"{path}.key")
        self._idle: list[Session] = []
        self._has_set = threading.Event()
        opening.prepare(path)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        may_block()
        with connection.explained(self._path):
            try:
                session = self._idle.pop()
            except IndexError:
                session = Session(self._path)
            try:
                yield session
            finally:
                self._idle.append(session) if len(self._idle) < _MOST_IDLE else session.close()

    def query(self, sql: str, args: Sequence[Any]) -> list[Any]:
        with self._session() as session:
            return session.db.execute(sql, args).fetchall()

    def read(self, work: Callable[[Connection], T]) -> T:
        with self._session() as session:
            return connection.in_transaction(session.db, work, "BEGIN DEFERRED")

    def write(self, work: Callable[[Connection], T]) -> T:
        def write(db: sqlite3.Connection) -> T:
            result = connection.in_transaction(db, work)
            self._empty_the_log(db)
            return result

        with self._session() as session:
            return session.in_turn(write)

    def _empty_the_log(self, db: Connection) -> None:
        """So that the next write starts it over, and pruning needs little room."""
        with suppress(StoreError), connection.explained(self._path):
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def shrink(self) -> bool:
        def shrink(db: sqlite3.Connection) -> bool:
            free = "SELECT * FROM pragma_freelist_count, pragma_auto_vacuum"
            if not all(db.execute(free).fetchone()):
                return False
            db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            self._empty_the_log(db)
            return True

        with self._session() as session:
            return session.in_turn(shrink)

    def problem(self, error: Exception) -> StoreError:
        return connection.problem(self._path, error)

    def is_alive(self, owner: str | None) -> bool:
        return owners.is_alive(self._path, owner)

    def oust(self, db: Connection, owner: str) -> bool:
        """A lock is dropped only with its process."""
        return True

    def announce_settings(self, db: Connection) -> None:
        self._has_set.set()

    def writer(self, loop: AbstractEventLoop, lease: float) -> SqliteWriter:
        return SqliteWriter(self._path, loop, self._has_set)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
