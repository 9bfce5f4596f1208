"""Questions about a DAG's stored runs. Each blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asyncflow.store.database import Connection
from asyncflow.store.rows import RunRow, listed
from asyncflow.store.store import EVENT_COUNT, Store

_COUNT_UNFINISHED = "SELECT count(*) FROM runs WHERE dag_id = ? AND ended IS NULL"
_LATEST_FIRST = "ORDER BY logical_time DESC, id DESC"


def runs_of(store: Store, dag_id: str) -> list[RunRow]:
    return store.runs("dag_id = ?", dag_id)


def runs_at(store: Store, dag_id: str, logical_time: float) -> list[RunRow]:
    """The newest first."""
    return store.runs("dag_id = ? AND logical_time = ? ORDER BY id DESC", dag_id, logical_time)


def runs_between(store: Store, dag_id: str, start: float, end: float, limit: int) -> list[RunRow]:
    where = "dag_id = ? AND logical_time >= ? AND logical_time < ? LIMIT ?"
    return store.runs(where, dag_id, start, end, limit)


def runs_before(
    store: Store,
    dag_id: str,
    logical_time: float,
    limit: int,
    *,
    manual: bool = True,
    state: str | None = None,
) -> list[RunRow]:
    where = (
        "dag_id = ? AND logical_time < ? AND (? OR run_type != 'manual') "
        f"AND state = coalesce(?, state) {_LATEST_FIRST} LIMIT ?"
    )
    return store.runs(where, dag_id, logical_time, manual, state, limit)


def logical_times(store: Store, dag_id: str, since: float) -> set[float]:
    sql = "SELECT logical_time FROM runs WHERE dag_id = ? AND logical_time >= ?"
    return {time for (time,) in store.query(sql, dag_id, since)}


def newest(store: Store, dag_id: str, state: str | None, offset: int, limit: int) -> list[Any]:
    sql = (
        "SELECT run_id, run_type, state, logical_time, created, ended FROM runs WHERE dag_id = ? "
        f"{'AND state = ?' if state else ''} ORDER BY id DESC LIMIT ? OFFSET ?"
    )
    return store.query(sql, dag_id, *filter(None, [state]), limit, offset)


def is_running_after(store: Store, dag_id: str, logical_time: float) -> bool:
    where = "dag_id = ? AND ended IS NULL AND state = 'running' AND logical_time > ? LIMIT 1"
    return bool(store.runs(where, dag_id, logical_time))


def count_unfinished(store: Store, dag_id: str) -> int:
    return int(store.query(_COUNT_UNFINISHED, dag_id)[0][0])


def stamps(store: Store, keys: Sequence[int]) -> dict[int, tuple[int, str | None]]:
    """`RunRow.stamp` and the owner of each run that is still there."""
    sql = f"SELECT id, version + {EVENT_COUNT}, owner FROM runs WHERE id IN (%s)"
    parts = (listed(keys[start : start + 1000]) for start in range(0, len(keys), 1000))
    return {key: (stamp, owner) for some in parts for key, stamp, owner in store.query(sql % some)}


def pushers(store: Store, run: int) -> list[str]:
    """The tasks that have XComs, the latest first."""
    sql = (
        "SELECT task_id FROM tries WHERE run = ? AND xcoms IS NOT NULL "
        "GROUP BY task_id ORDER BY max(changed) DESC"
    )
    return [task_id for (task_id,) in store.query(sql, run)]


def is_try_going(store: Store, source: tuple[int, str, int, int]) -> bool:
    """False once it has ended, or has lost its engine."""
    sql = (
        "SELECT t.ended, r.owner FROM tries t JOIN runs r ON r.id = t.run "
        "WHERE t.run = ? AND task_id = ? AND map_index = ? AND number = ?"
    )
    return any(
        ended is None and store.is_alive(owner) for ended, owner in store.query(sql, *source)
    )


def requests_to(store: Store, owner: str) -> list[tuple[int, str, str, bytes]]:
    """The id, DAG, run and data of each that waits for this owner."""
    sql = (
        "SELECT q.id, r.dag_id, r.run_id, q.request FROM requests q "
        "JOIN runs r ON r.id = q.run WHERE r.owner = ? AND refusal IS NULL ORDER BY q.id"
    )
    return store.query(sql, owner)


def answer_to(store: Store, request: int) -> str | None:
    """`None` while the request is open, "" once it is done, and otherwise why it was refused."""
    rows = store.query("SELECT refusal FROM requests WHERE id = ?", request)
    return rows[0][0] if rows else ""


# What follows is asked within a commit.


def has_room(db: Connection, dag_id: str, most: int) -> bool:
    return bool(db.execute(_COUNT_UNFINISHED, (dag_id,)).fetchone()[0] < most)


def has_run(db: Connection, dag_id: str, run_id: str | None) -> bool:
    sql = "SELECT 1 FROM runs WHERE dag_id = ? AND run_id = ?"
    return bool(db.execute(sql, (dag_id, run_id)).fetchone())


def is_date_free(db: Connection, dag_id: str, logical_time: float) -> bool:
    sql = "SELECT 1 FROM runs WHERE dag_id = ? AND logical_time = ?"
    return not db.execute(sql, (dag_id, logical_time)).fetchone()
