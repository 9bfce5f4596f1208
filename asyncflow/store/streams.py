"""Reading what an engine leaves in the store of a long run: items, instances and events."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import RunNotFound
from asyncflow.core.events import Event
from asyncflow.core.values import Undecodable
from asyncflow.store.database import Connection
from asyncflow.store.events import MOST_IN_A_ROW, read_events
from asyncflow.store.rows import TRY_COLUMNS, TryRow, listed, unpack

if TYPE_CHECKING:
    from asyncflow.store.store import Store

Stretch = tuple[str, str, int, int]
"""A task's id, a state, and the first and last of some map indexes in a row."""
_GONE = Undecodable("the store no longer has that item")


def settled(db: Connection, run: int) -> list[Stretch]:
    rank = "row_number() OVER (PARTITION BY task_id, state ORDER BY map_index)"
    rows = f"SELECT task_id, state, map_index, map_index - {rank} AS gap FROM tries"
    return db.execute(
        "SELECT task_id, state, min(map_index), max(map_index) "
        f"FROM ({rows} WHERE run = ? AND is_settled) AS ranked GROUP BY task_id, state, gap",
        (run,),
    ).fetchall()


def size_of(db: Connection, run: int, feed: str) -> int:
    sql = "SELECT coalesce(max(number), -1) FROM items WHERE run = ? AND feed = ?"
    return int(db.execute(sql, (run, feed)).fetchone()[0]) + 1


def batches(db: Connection, run: int, feed: str) -> Iterator[list[int]]:
    sql = "SELECT data FROM items WHERE run = ? AND feed = ? ORDER BY number"
    return (unpack(data, list[int]) for (data,) in db.execute(sql, (run, feed)).fetchall())


def items(store: Store, run: int, feed: str, numbers: Sequence[int]) -> list[Any]:
    where = f"run = ? AND feed = ? AND number IN ({listed(numbers)})"
    found = dict(store.query(f"SELECT number, data FROM items WHERE {where}", run, feed))
    if not found:
        _refuse_if_pruned(store, run)
    return [store.codec.decode(found[n]) if n in found else _GONE for n in numbers]


def tries(store: Store, run: int, task_id: str, indexes: Sequence[int]) -> list[TryRow]:
    where = f"run = ? AND task_id = ? AND map_index IN ({listed(indexes)})"
    sql = f"SELECT {TRY_COLUMNS} FROM tries WHERE {where} ORDER BY map_index, number"
    if not (rows := store.query(sql, run, task_id)):
        _refuse_if_pruned(store, run)
    return [TryRow(*row) for row in rows]


def _refuse_if_pruned(store: Store, run: int) -> None:
    """Otherwise a clear has dropped the rows, and their reader has yet to hear of it."""
    if not store.query("SELECT 1 FROM runs WHERE id = ?", run):
        raise RunNotFound("The run has been pruned.")


def events(store: Store, run: int, names: tuple[str, str], after: int, most: int) -> list[Event]:
    where = "run = ? AND number > ? AND number < ?"
    sql = f"SELECT number, data FROM events WHERE {where} ORDER BY number"
    found = read_events(*names, store.query(sql, run, after, after + most + MOST_IN_A_ROW))
    if not found:
        raise RunNotFound(f"The run {names[1]} has been pruned.")
    return [event for event in found if after < event.number <= after + most]
