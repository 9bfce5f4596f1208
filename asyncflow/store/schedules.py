"""How far stored schedules and backfills have got. `scheduler/bookmarks.py` explains the fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asyncflow.store.database import Connection
from asyncflow.store.store import Store
from asyncflow.store.writes import put_setting

_MOVING = (
    "is_paused",
    "paused_at",
    "unpaused_at",
    "last_start",
    "last_end",
    "last_update",
    "since",
)
_COLUMNS = ", ".join(("dag_id", "turn", *_MOVING))
_NEXT_TURN = "(SELECT coalesce(max(turn), 0) FROM schedules) + 1"
_ADD = (
    f"INSERT INTO schedules ({_COLUMNS}) VALUES (?, {_NEXT_TURN}, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT DO NOTHING"
)
_MOVE = (
    f"UPDATE schedules SET turn = {_NEXT_TURN}, {', '.join(f'{name} = ?' for name in _MOVING)} "
    "WHERE dag_id = ? AND turn = ?"
)


def moved_after(store: Store, turn: int) -> list[Any]:
    return store.query(f"SELECT {_COLUMNS} FROM schedules WHERE turn > ? ORDER BY turn", turn)


def described(store: Store) -> list[Any]:
    """Each with its description last."""
    sql = f"SELECT {_COLUMNS}, about FROM schedules WHERE about IS NOT NULL ORDER BY dag_id"
    return store.query(sql)


def move(db: Connection, old: Sequence[Any] | None, new: Sequence[Any]) -> bool:
    """False if the stored one is not the `old` one."""
    if old is None:
        return bool(db.execute(_ADD, (new[0], *new[2:])).rowcount)
    return bool(db.execute(_MOVE, (*new[2:], *old[:2])).rowcount)


def describe(db: Connection, dag_id: str, data: bytes, runs_needed: int) -> None:
    sql = "UPDATE schedules SET about = ?, runs_needed = ?, gone_at = NULL WHERE dag_id = ?"
    db.execute(sql, (data, runs_needed, dag_id))


def note_gone(db: Connection, dag_id: str, now: float) -> None:
    sql = "UPDATE schedules SET about = NULL, gone_at = coalesce(gone_at, ?) WHERE dag_id = ?"
    db.execute(sql, (now, dag_id))


def begin_backfill(db: Connection, name: str, now: float) -> float:
    """Returns when it first began."""
    sql = (
        "INSERT INTO backfills VALUES (?, ?) ON CONFLICT (name) "
        "DO UPDATE SET began = backfills.began RETURNING began"
    )
    return float(db.execute(sql, (name, now)).fetchall()[0][0])


def end_backfill(db: Connection, name: str) -> None:
    db.execute("DELETE FROM backfills WHERE name = ?", (name,))


def served_backfills(store: Store) -> list[Any]:
    return store.query("SELECT dag_id, data FROM served_backfills")


def swap_served_backfill(db: Connection, dag_id: str, old: str | None, new: str) -> bool:
    """False if the stored one is not the `old` one."""
    if old is None:
        sql = "INSERT INTO served_backfills VALUES (?, ?) ON CONFLICT DO NOTHING"
        return bool(db.execute(sql, (dag_id, new)).rowcount)
    sql = "UPDATE served_backfills SET data = ? WHERE dag_id = ? AND data = ?"
    return bool(db.execute(sql, (new, dag_id, old)).rowcount)


def keep_since(db: Connection, since: float) -> None:
    put_setting(db, "scheduler", "since", (repr(since), None))


def kept_since(store: Store) -> float | None:
    rows = store.query("SELECT value FROM settings WHERE kind = 'scheduler' AND name = 'since'")
    return float(rows[0][0]) if rows else None
