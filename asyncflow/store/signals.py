"""Stored signals.

A signal and its task's timeout can cross. Whichever writes its row first has happened, so a sender
is never told that a signal counts when it does not.
"""

from __future__ import annotations

from collections.abc import Mapping
from time import time
from typing import Any

from asyncflow.core.states import FINISHED, UP_FOR_RESCHEDULE
from asyncflow.graph.ids import UNBOUND
from asyncflow.store import queue
from asyncflow.store.database import Connection
from asyncflow.store.rows import TryDetail, unpack
from asyncflow.store.store import Store

Key = tuple[int, str, int]
"""A run's key, a task's id and a map index."""
_AT_KEY = "run = ? AND task_id = ? AND map_index = ?"
_VALUE = f"SELECT value FROM signals WHERE {_AT_KEY} AND value IS NOT NULL"


def last_id(store: Store) -> int:
    return int(store.query("SELECT coalesce(max(id), 0) FROM signals")[0][0])


def after(store: Store, last: int) -> list[tuple[int, str, str, str, int]]:
    """The id, DAG, run, task and map index of each."""
    sql = (
        "SELECT s.id, dag_id, run_id, task_id, map_index FROM signals s "
        "JOIN runs r ON r.id = s.run WHERE s.id > ? ORDER BY s.id"
    )
    return store.query(sql, last)


def value_at(store: Store, key: Key) -> list[Any]:
    return [store.codec.decode(data) for (data,) in store.query(_VALUE, *key)]


def values_of(store: Store, run: int) -> dict[tuple[str, int], Any]:
    sql = "SELECT task_id, map_index, value FROM signals WHERE run = ? AND value IS NOT NULL"
    return {(task, index): store.codec.decode(data) for task, index, data in store.query(sql, run)}


def add(
    db: Connection, dag_id: str, run_id: str, key: tuple[str, int], data: bytes, is_unbound: bool
) -> str | int:
    """What became of it, or the number of the task's instances if its index is past them.

    is_unbound: the sender found the run without a graph, and so could not look up the task's id.
    """
    where = "dag_id = ? AND run_id = ?"
    run = db.execute(
        f"SELECT id, coalesce(ended, deadline), graph FROM runs WHERE {where}", (dag_id, run_id)
    ).fetchone()
    if run is None:
        return "no run"
    if is_unbound and run[2] != UNBOUND:
        return "again"
    at = (run[0], *key)
    if db.execute(_VALUE, at).fetchone():
        return "duplicate"
    latest = (
        f"SELECT state, cleared_at, size, detail FROM tries WHERE {_AT_KEY} ORDER BY number DESC"
    )
    whole, own = (
        db.execute(latest, (*at[:2], index)).fetchone() or (None, 0, None, None)
        for index in (-1, key[1])
    )
    if whole[2] and key[1] >= whole[2]:
        return int(whole[2])
    gave_up = db.execute(f"SELECT 1 FROM signals WHERE {_AT_KEY} AND gave_up > ?", (*at, own[1]))
    if (
        gave_up.fetchone()
        or (run[1] is not None and run[1] <= time())
        or FINISHED & {whole[0], own[0]}
        or (own[0] == UP_FOR_RESCHEDULE and _has_timed_out(own[3]))
    ):
        return "too late"
    db.execute(f"DELETE FROM signals WHERE {_AT_KEY}", at)
    db.execute(
        "INSERT INTO signals (run, task_id, map_index, value) VALUES (?, ?, ?, ?)", (*at, data)
    )
    queue.wake(db, run[0])
    return "kept"


def _has_timed_out(detail: bytes | None) -> bool:
    """Though no engine may have been there to say so."""
    wait = unpack(detail, TryDetail).wait if detail else None
    return wait is not None and wait.due is not None and wait.due <= time()


def readdress(db: Connection, run: int, names: Mapping[str, str]) -> None:
    taken = (
        "SELECT 1 FROM signals s WHERE run = ? AND task_id = ? AND map_index = signals.map_index"
    )
    sql = f"UPDATE signals SET task_id = ? WHERE run = ? AND task_id = ? AND NOT EXISTS ({taken})"
    for old, new in names.items():
        db.execute(sql, (new, run, old, run, new))


def drop(db: Connection, key: Key) -> None:
    db.execute(f"DELETE FROM signals WHERE {_AT_KEY} AND value IS NOT NULL", key)


def give_up(db: Connection, key: Key, try_number: int) -> None:
    db.execute(
        "INSERT INTO signals (run, task_id, map_index, gave_up) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (run, task_id, map_index) DO UPDATE SET gave_up = excluded.gave_up",
        (*key, try_number),
    )


def drop_answer_before(db: Connection, store: Store, key: Key, try_number: int) -> None:
    """Make room for this try's answer, if an earlier try got one or timed out."""
    row = db.execute(f"SELECT value, gave_up FROM signals WHERE {_AT_KEY}", key).fetchone()
    if row is None:
        return
    signal = row[0] and store.codec.decode(row[0])
    answered = signal.get("answers_try", 0) if isinstance(signal, dict) else 0
    if max(answered, row[1] or 0) < try_number:
        db.execute(f"DELETE FROM signals WHERE {_AT_KEY}", key)
