"""Questions about the runs of all DAGs, each of which takes a bounded time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from asyncflow.store.queue import READY
from asyncflow.store.rows import listed
from asyncflow.store.store import EVERY_DAG, Store

MOST_LOOKED_AT = 20_000
"""How many runs of one state are scanned, where no index can narrow the search."""
COLUMNS = "dag_id, run_id, run_type, state, reason, logical_time, created, ended, tenant, labels"
_BY_DATE = "ORDER BY logical_time DESC, id DESC"


def by_date(store: Store, dag_id: str, offset: int, limit: int) -> list[Any]:
    sql = f"SELECT {COLUMNS} FROM runs WHERE dag_id = ? {_BY_DATE} LIMIT ? OFFSET ?"
    return store.query(sql, dag_id, limit, offset)


def latest(store: Store) -> list[Any]:
    last = f"SELECT id FROM runs WHERE dag_id = dags.name {_BY_DATE} LIMIT 1"
    return store.query(f"{EVERY_DAG} SELECT {COLUMNS} FROM dags JOIN runs ON id = ({last})")


def with_keys(store: Store, keys: Iterable[int]) -> list[Any]:
    among = listed(keys) or "NULL"
    return store.query(f"SELECT {COLUMNS} FROM runs WHERE id IN ({among}) ORDER BY id DESC")


def count(store: Store, state: str, most: int) -> int:
    some = "SELECT 1 FROM runs WHERE state = ? LIMIT ?"
    return int(store.query(f"SELECT count(*) FROM ({some}) AS some_runs", state, most)[0][0])


def failed_since(store: Store, moment: float, most: int) -> list[Any]:
    table = "runs" if store.database.is_shared else "runs INDEXED BY runs_failed"
    sql = f"SELECT {COLUMNS} FROM {table} WHERE state = 'failed' AND ended > ?"
    return store.query(f"{sql} ORDER BY ended DESC LIMIT ?", moment, most)


def queued_before(store: Store, moment: float, most: int) -> list[Any]:
    oldest = f"SELECT * FROM runs WHERE state = 'queued' ORDER BY id LIMIT {MOST_LOOKED_AT}"
    changed = "SELECT 1 FROM tries WHERE run = oldest.id AND changed > ?"  # As by a clear.
    where = f"coalesce(start_at, created) < ? AND NOT EXISTS ({changed})"
    sql = f"SELECT {COLUMNS} FROM ({oldest}) AS oldest WHERE {where} LIMIT ?"
    return store.query(sql, moment, moment, most)


def paused_for(store: Store, reasons: tuple[str, str], most: int) -> list[Any]:
    """The instances whose reasons begin so: the run's ids, the place, the time and the reason."""
    kinds = "awaits_people AND state = 'running'", "owner IS NOT NULL", READY
    some = "SELECT id FROM (SELECT id FROM runs WHERE %s LIMIT %d) AS some_runs"
    going = " UNION ".join(some % (kind, MOST_LOOKED_AT) for kind in kinds)
    sql = (
        f"SELECT dag_id, run_id, task_id, map_index, changed, why FROM ({going}) AS going "
        "CROSS JOIN runs CROSS JOIN tries WHERE runs.id = going.id AND runs.state = 'running' "
        "AND run = going.id AND tries.state = 'up_for_reschedule' "
        "AND tries.ended IS NULL AND (why LIKE ? OR why LIKE ?) LIMIT ?"
    )
    return store.query(sql, *(f"{each}%" for each in reasons), most)


def between(store: Store, dag_id: str, first: float, last: float) -> list[Any]:
    sql = f"SELECT {COLUMNS} FROM runs WHERE dag_id = ? AND logical_time BETWEEN ? AND ?"
    return store.query(f"{sql} ORDER BY id", dag_id, first, last)


def children_of(store: Store, run: int) -> list[tuple[str, str]]:
    return store.query("SELECT dag_id, run_id FROM runs WHERE parent = ? ORDER BY id", run)


def parent_of(store: Store, dag_id: str, run_id: str) -> list[Any]:
    parent = "SELECT parent FROM runs WHERE dag_id = ? AND run_id = ?"
    return store.query(f"SELECT {COLUMNS} FROM runs WHERE id = ({parent})", dag_id, run_id)
