"""One connection to a SQLite store, and what its errors mean."""

import fcntl
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from asyncflow.core.errors import StoreDamaged, StoreError, WriteRefused
from asyncflow.store.sqlite import locks, owners

T = TypeVar("T")
LOCK_WAIT = 5.0
"""Seconds for which another's write may hold ours up before that counts as an error."""
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS a plain fsync leaves the data in the drive's cache.
    "secure_delete = FAST",  # Some builds would write as much as they delete.
    "journal_size_limit = 8000000",
)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_OF_THE_DATA = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH, 0)


def connect(path: Path, mode: str = "rw", wait: float | None = None) -> sqlite3.Connection:
    db = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=wait or LOCK_WAIT,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        for setting in _SETTINGS if mode == "rw" else ():
            db.execute(f"PRAGMA {setting}")
    except BaseException:
        db.close()
        raise
    return db


def problem(path: Path, error: Exception, what: str = "used") -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _DAMAGE:
        found: StoreError = StoreDamaged(f"The store {path} is damaged: {error}.")
    elif code in _OF_THE_DATA and not isinstance(error, OSError | MemoryError | StoreError):
        found = WriteRefused(f"The store has refused this: {error}.")
    else:
        found = StoreError(f"The store {path} cannot be {what}: {error}.")
    found.__cause__ = error
    return found


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, UnicodeEncodeError, OverflowError) as error:
        raise problem(path, error) from error


def in_transaction(
    db: sqlite3.Connection, work: Callable[[sqlite3.Connection], T], begin: str = "BEGIN IMMEDIATE"
) -> T:
    db.execute(begin)
    try:
        result = work(db)
        db.execute("COMMIT")
        return result
    except BaseException:
        with suppress(sqlite3.Error):  # SQLite rolls back by itself on some errors.
            db.execute("ROLLBACK")
        raise


class Session:
    """A connection, with the locks that back up SQLite's own. See `locks.py`."""

    def __init__(self, path: Path) -> None:
        self._path, self._exits = path, ExitStack()
        self._turn: int | None = None
        self.db = db = connect(path)
        try:
            has_log = db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            self._exits.callback(locks.hold(path, db.close) if has_log else db.close)
        except BaseException:
            db.close()
            raise

    def in_turn(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Only one connection of all writes at a time."""
        if self._turn is None:
            self._turn = locks.open_private(owners.made_folder(self._path))
            self._exits.callback(locks.close_private, self._turn)
        deadline = time.monotonic() + LOCK_WAIT
        while not owners.try_lock(fcntl.flock, self._turn, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise TimeoutError("database is locked")
            time.sleep(0.001)
        try:
            return work(self.db)
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return self.in_turn(lambda db: in_transaction(db, work))

    def close(self) -> None:
        self._exits.close()
