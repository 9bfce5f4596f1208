"""Opening a SQLite store: creating it, refusing what is none, and migrating it."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from asyncflow.core.errors import StoreError
from asyncflow.store.database import MIGRATIONS, require_known_format

APPLICATION_ID = 0x4153464C  # "ASFL"
LOCK_WAIT = 5.0
"""Seconds for which another's write may hold ours up before that counts as an error."""


def connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    db = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=LOCK_WAIT,
        isolation_level=None,
        check_same_thread=False,
    )
    if mode == "rw":
        db.execute("PRAGMA synchronous = FULL")
    return db


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, UnicodeEncodeError) as error:
        raise StoreError(f"The store {path} cannot be used: {error}.") from error


@contextmanager
def transaction(db: sqlite3.Connection, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
    db.execute(f"BEGIN {kind}")
    try:
        yield db
        db.execute("COMMIT")
    except BaseException:
        with suppress(sqlite3.Error):  # SQLite rolls back by itself on some errors.
            db.execute("ROLLBACK")
        raise


def prepare(path: Path) -> None:
    """Make `path` a store of the present version, or raise and leave it as it was."""
    with explained(path):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # SQLite gives its other files the same permissions.
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        try:
            with closing(connect(path, "ro")) as db:
                version = _version(db, path)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                raise
            with closing(connect(path)) as db:  # Undoes what a crash left of its creation.
                version = _version(db, path)
        if version == len(MIGRATIONS):
            return
        if not version:
            path.chmod(0o600)
        with closing(connect(path)) as db:
            _use_wal(db)
            with transaction(db):
                version = _version(db, path)  # Another may have got here first.
                for migration in MIGRATIONS[version:]:
                    for statement in migration.read_text("utf-8").split(";\n"):
                        db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _version(db: sqlite3.Connection, path: Path) -> int:
    query = (
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    )
    try:
        application, version, tables = db.execute(query).fetchone()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
            raise
        application, version, tables = 0, 0, 1
    if application != APPLICATION_ID and (application or version or tables):
        raise StoreError(f"{path} is not an asyncflow store, and has been left as it is.")
    require_known_format(path, version)
    return int(version)


def _use_wal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this change needs."""
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
