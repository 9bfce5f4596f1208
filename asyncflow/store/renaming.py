"""Giving a stored run's tasks new ids. Its events keep the old ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from asyncflow.store.database import Connection

_COLUMNS = {"tries": "task_id", "logs": "task_id", "signals": "task_id", "items": "feed"}
_AT = "run = ? AND task_id = ? AND map_index = ? AND number = ?"


def rename_tasks(
    db: Connection, run: int, names: Mapping[str, str], mend_origin: Callable[[bytes], bytes]
) -> None:
    for old, new in names.items():
        for table, column in _COLUMNS.items():
            sql = f"UPDATE {table} SET {column} = ? WHERE run = ? AND {column} = ?"
            db.execute(sql, (new, run, old))
    sql = (
        "SELECT task_id, map_index, number, origin FROM tries WHERE run = ? AND origin IS NOT NULL"
    )
    for *place, origin in db.execute(sql, (run,)).fetchall():
        if (mended := mend_origin(origin)) != origin:
            db.execute(f"UPDATE tries SET origin = ? WHERE {_AT}", (mended, run, *place))
