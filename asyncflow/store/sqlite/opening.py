"""Opening a SQLite store: creating it, refusing what is none, and migrating it."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from asyncflow.core.errors import StoreError
from asyncflow.store.database import MIGRATIONS, require_known_format, require_no_engines
from asyncflow.store.sqlite import owners
from asyncflow.store.sqlite.connection import LOCK_WAIT, connect, explained, in_transaction

APPLICATION_ID = 0x4153464C  # "ASFL"
_OLDEST = (3, 35)
_MIGRATION_WAIT = 600.0
"""Seconds for which it waits for another process that is migrating the store."""


def prepare(path: Path) -> None:
    """Make `path` a store of the present version, or raise and leave it as it was."""
    if sqlite3.sqlite_version_info < _OLDEST:
        raise StoreError(
            f"A store needs SQLite {'.'.join(map(str, _OLDEST))} or later, and this Python has "
            f"{'.'.join(map(str, sqlite3.sqlite_version_info))}. Use a newer one, or PostgreSQL."
        )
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
        with closing(connect(path, wait=_MIGRATION_WAIT if version else None)) as db:
            if not version:
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            _use_wal(db)
            if in_transaction(db, lambda db: _migrate(db, path)) == 1:
                _make_shrinkable(db)


def _migrate(db: sqlite3.Connection, path: Path) -> int:
    """Returns the version that it had."""
    if (version := _version(db, path)) == len(MIGRATIONS):  # Another has got here first.
        return version
    require_no_engines(path, version, owners.living(path) if version else ())
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        for file in migration, *Path(__file__).parent.glob(f"additions_{number}.sql"):
            for statement in file.read_text("utf-8").split(";\n"):
                db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    return version


def _make_shrinkable(db: sqlite3.Connection) -> None:
    """It rewrites the file. Without room for that, the store only reuses what pruning frees."""
    with suppress(sqlite3.OperationalError):
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("VACUUM")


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
