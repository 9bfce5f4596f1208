"""The messages in runs' inboxes."""

from __future__ import annotations

from hashlib import sha256
from time import time
from typing import Any

from asyncflow.store import queue
from asyncflow.store.database import Connection
from asyncflow.store.rows import TRY_COLUMNS, TryRow
from asyncflow.store.store import Store


def last_id(store: Store) -> int:
    return int(store.query("SELECT coalesce(max(id), 0) FROM messages")[0][0])


def after(store: Store, last: int) -> list[tuple[int, int, str]]:
    """The id, the run and the name of each."""
    return store.query("SELECT id, run, name FROM messages WHERE id > ? ORDER BY id", last)


def of_run(store: Store, run: int, last: int) -> list[tuple[int, str, float, Any]]:
    sql = "SELECT id, name, sent, value FROM messages WHERE run = ? AND id > ? ORDER BY id"
    return [(*row, store.codec.decode(data)) for *row, data in store.query(sql, run, last)]


def waiting(store: Store, dag_id: str, run_id: str, task_id: str) -> list[TryRow]:
    sql = (
        f"SELECT {TRY_COLUMNS} FROM tries WHERE task_id = ? AND ended IS NULL "
        "AND run = (SELECT id FROM runs WHERE dag_id = ? AND run_id = ?)"
    )
    return [TryRow(*row) for row in store.query(sql, task_id, dag_id, run_id)]


def replace(db: Connection, number: int, data: bytes) -> None:
    db.execute("UPDATE messages SET value = ? WHERE id = ?", (data, number))


def add(db: Connection, dag_id: str, run_id: str, name: str, key: str | None, data: bytes) -> str:
    """Returns "kept", "duplicate", "too late" or "no run"."""
    sql = "SELECT id, ended FROM runs WHERE dag_id = ? AND run_id = ?"
    if (run := db.execute(sql, (dag_id, run_id)).fetchone()) is None:
        return "no run"
    digest = None if key is None else sha256(ascii((name, key)).encode()).hexdigest()[:32]
    sql = "SELECT 1 FROM messages WHERE run = ? AND key = ?"
    if digest and db.execute(sql, (run[0], digest)).fetchone():
        return "duplicate"
    if run[1] is not None:
        return "too late"
    sql = "INSERT INTO messages (run, name, key, sent, value) VALUES (?, ?, ?, ?, ?)"
    db.execute(sql, (run[0], name, digest, time(), data))
    queue.wake(db, run[0])
    return "kept"
