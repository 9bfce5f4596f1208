"""Deleting ended runs, in steps that each write little, however large a run is.

A run is gone with its first step. Its other rows follow, and a later pruning deletes any that a
crash has left.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from time import time

from msgspec import json

from asyncflow.store.database import Connection, Database
from asyncflow.store.rows import listed

_PRUNABLE = (
    "ended < ? AND owner IS NULL AND dag_id = coalesce(?, dag_id) "
    # Or else its parent would start it again.
    "AND NOT EXISTS (SELECT 1 FROM runs AS above WHERE id = runs.parent AND ended IS NULL)"
)
_RUNS_AT_ONCE, _ROWS_AT_ONCE = 100, 500
_KEYS = {
    "tries": "run, task_id, map_index, number",
    "events": "run, number",
    "inputs": "run",
    "deadlines": "run, place",
    "labels": "name, value, run",
    "items": "run, feed, number",
    **dict.fromkeys(("logs", "signals", "messages", "requests", "secrets"), "id"),
}
_KEPT_FOR_A_GONE_DAG = 30 * 24 * 3600
_IS_SCHEDULED = "(about IS NOT NULL OR gone_at > ?)"
# Never one that a DAG has yet to use, nor an asset's latest: ids go on from it.
_OLD_UPDATES = (
    "time < ? "
    "AND id < (SELECT max(id) FROM asset_updates AS same WHERE same.key = asset_updates.key) "
    f"AND NOT EXISTS (SELECT 1 FROM schedules WHERE last_update < id AND {_IS_SCHEDULED})"
)
# A retry of the parent would ask for it.
_OF_A_FAILED_PARENT = (
    "SELECT runs.id FROM runs JOIN runs AS above ON above.id = runs.parent "
    "WHERE runs.ended < ? AND above.state = 'failed' "
    "AND (above.ended >= ? OR above.dag_id != coalesce(?, above.dag_id))"
)
_OF_A_SCHEDULE = "run_type != 'manual'"
_BEFORE_UNFINISHED = (
    "SELECT (SELECT id FROM runs WHERE dag_id = later.dag_id AND logical_time < later.logical_time "
    f"AND {_OF_A_SCHEDULE} ORDER BY logical_time DESC LIMIT 1) "
    f"FROM runs AS later WHERE ended IS NULL AND {_OF_A_SCHEDULE}"
)


def _still_needed(database: Database, before: float, only: str | None) -> set[int]:
    """The runs without which a retry, a schedule, a backfill or a deadline would go differently."""
    rows, gone_since = list(database.query(_BEFORE_UNFINISHED, ())), time() - _KEPT_FOR_A_GONE_DAG
    rows += database.query(_OF_A_FAILED_PARENT, (before, before, only))
    rows += database.query("SELECT run FROM deadlines WHERE due > ?", (gone_since,))
    sql = f"SELECT dag_id, runs_needed FROM schedules WHERE runs_needed > 0 AND {_IS_SCHEDULED}"
    for arguments in database.query(sql, (gone_since,)):
        for kind, order in (
            ("TRUE", "id"),
            ("TRUE", "logical_time"),
            (_OF_A_SCHEDULE, "logical_time"),
        ):
            ended = f"SELECT id FROM runs WHERE dag_id = ? AND ended IS NOT NULL AND {kind}"
            rows += database.query(f"{ended} ORDER BY {order} DESC LIMIT ?", arguments)
    for dag_id, data in database.query("SELECT dag_id, data FROM served_backfills", ()):
        if (backfill := json.decode(data))["state"] == "running":
            span = (datetime.fromisoformat(backfill[end]).timestamp() for end in ("first", "last"))
            sql = "SELECT id FROM runs WHERE dag_id = ? AND logical_time BETWEEN ? AND ?"
            rows += database.query(sql, (dag_id, *span))
    return {run for (run,) in rows if run is not None}


def count(database: Database, before: float, dag_id: str | None) -> int:
    others = f"id NOT IN ({listed([0, *_still_needed(database, before, dag_id)])})"
    sql = f"SELECT count(*) FROM runs WHERE {_PRUNABLE} AND {others}"
    return int(database.query(sql, (before, dag_id))[0][0])


def steps(database: Database, before: float, dag_id: str | None = None) -> Iterator[int]:
    """Each blocks, and gives the number of runs that it has deleted."""
    sql = f"SELECT id FROM runs WHERE id > ? AND {_PRUNABLE} ORDER BY id LIMIT {_RUNS_AT_ONCE}"
    last, needed = 0, _still_needed(database, before, dag_id)
    yield from _delete_remains(database)
    while runs := [run for (run,) in database.query(sql, (last, before, dag_id))]:
        if unneeded := [run for run in runs if run not in needed]:
            yield database.write(partial(_delete_runs, runs=unneeded, before=before))
            yield from _delete_remains(database)
        last = runs[-1]
    yield from _delete(database, "graphs", "hash", "hash NOT IN (SELECT graph FROM runs)")
    if dag_id is None:
        yield from _delete(database, "cache", "key", "expires < ?", time())
        gone_since = time() - _KEPT_FOR_A_GONE_DAG
        yield from _delete(database, "asset_updates", "id, key", _OLD_UPDATES, before, gone_since)
    while database.shrink():
        yield 0


def _delete_runs(db: Connection, runs: list[int], before: float) -> int:
    chosen = f"FROM runs WHERE id IN ({listed(runs)}) AND {_PRUNABLE}"  # One may have been cleared.
    db.execute(f"INSERT INTO pruned SELECT id {chosen}", (before, None))
    return db.execute(f"DELETE {chosen}", (before, None)).rowcount


def _delete_remains(database: Database) -> Iterator[int]:
    if runs := [run for (run,) in database.query("SELECT run FROM pruned", ())]:
        for table, key in (*_KEYS.items(), ("pruned", "run")):
            yield from _delete(database, table, key, f"run IN ({listed(runs)})")


def _delete(database: Database, table: str, key: str, where: str, *args: object) -> Iterator[int]:
    some = f"SELECT {key} FROM {table} WHERE {where} LIMIT {_ROWS_AT_ONCE}"
    sql = f"DELETE FROM {table} WHERE ({key}) IN ({some})"
    is_left = bool(database.query(some, args))
    while is_left:
        is_left = database.write(lambda db: db.execute(sql, args).rowcount) == _ROWS_AT_ONCE
        yield 0
