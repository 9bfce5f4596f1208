"""`Database` for a SQLite file."""

from __future__ import annotations

import sqlite3
import threading
from asyncio import AbstractEventLoop
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from asyncflow.core.blocking import may_block
from asyncflow.store.database import Connection
from asyncflow.store.sqlite import opening, owners
from asyncflow.store.sqlite.writer import SqliteWriter

T = TypeVar("T")


class SqliteDatabase:
    is_shared = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.location: str | Path = path
        self.name = str(path)
        self.key_file = Path(f"{path}.key")
        self._lock = threading.RLock()
        self._reader: sqlite3.Connection | None = None
        self._has_set = threading.Event()
        opening.prepare(path)

    def query(self, sql: str, args: Sequence[Any]) -> list[Any]:
        may_block()
        with self._lock, opening.explained(self._path):
            self._reader = self._reader or opening.connect(self._path)
            return self._reader.execute(sql, args).fetchall()

    def read(self, work: Callable[[Connection], T]) -> T:
        return self._transact(work, "DEFERRED")

    def write(self, work: Callable[[Connection], T]) -> T:
        return self._transact(work, "IMMEDIATE")

    def _transact(self, work: Callable[[Connection], T], kind: str) -> T:
        may_block()
        with (
            opening.explained(self._path),
            closing(opening.connect(self._path)) as db,
            opening.transaction(db, kind),
        ):
            return work(db)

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
        with self._lock:
            if self._reader:
                self._reader.close()
            self._reader = None
