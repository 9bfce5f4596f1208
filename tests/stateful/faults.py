"""What can befall a store. Each blocks, and has passed by the time that it returns."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import psycopg

from asyncflow import Store

LOGGED = "No new try starts", "lost its lease"
"""The errors that an engine logs for these."""
_CUT = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE application_name LIKE 'asyncflow%'"
)


def _admin(url, database="postgres"):
    return psycopg.connect(url, dbname=database, autocommit=True)


def cut_connections(store):
    if not isinstance(store, Path):
        with _admin(store) as db:
            db.execute(_CUT)


def go_away(store, seconds):
    """SQLite cannot, so there its tables do."""
    if isinstance(store, Path):
        with closing(sqlite3.connect(store, isolation_level=None, timeout=30)) as db:
            db.execute("ALTER TABLE events RENAME TO away")
            time.sleep(seconds)
            db.execute("ALTER TABLE away RENAME TO events")
        return
    with _admin(store, "template1") as db:
        db.execute("ALTER DATABASE postgres ALLOW_CONNECTIONS false")
        try:
            db.execute(_CUT)
            time.sleep(seconds)
        finally:
            db.execute("ALTER DATABASE postgres ALLOW_CONNECTIONS true")


def take_lease(store, which):
    """As another engine does from one that has frozen. On SQLite only a death frees a run."""
    if isinstance(store, Path):
        return
    with Store(store) as other:

        def oust(db):
            if ids := db.execute("SELECT id FROM owners ORDER BY id").fetchall():
                (owner,) = ids[which % len(ids)]
                db.execute("UPDATE owners SET lease = '-1 s' WHERE id = ?", (owner,))
                assert other.database.oust(db, owner)

        other.database.write(oust)
    cut_connections(store)
