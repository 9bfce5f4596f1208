"""The runs that wait in a store: for an engine to claim them, or for their time or their signal.

A run with no owner is *ready* unless it is *parked*. Ready runs stand in *lanes*, one for each DAG,
version and tenant, so that a long lane holds up no other.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from time import time
from typing import NamedTuple

from msgspec import Struct

from asyncflow.store.database import Connection
from asyncflow.store.rows import RunRow, listed
from asyncflow.store.store import RUN_COLUMNS, Store
from asyncflow.store.writes import Answer, Later

# Word for word as in the index `runs_ready`.
READY = "owner IS NULL AND wake_at <= 0 AND state != 'held' AND (ended IS NULL OR owed IS NOT NULL)"
_LANE = "dag_id, dag_version, tenant"
_FIRST_AFTER = f"SELECT id FROM runs WHERE {READY} AND ({_LANE}) > (%s) ORDER BY {_LANE} LIMIT 1"
MOST_LANES, _WOKEN_AT_ONCE = 256, 1000
_LANES = (
    f"WITH RECURSIVE heads(id) AS (SELECT ({_FIRST_AFTER % '?, ?, ?'}) UNION ALL "
    f"SELECT ({_FIRST_AFTER % 'last.dag_id, last.dag_version, last.tenant'}) "
    "FROM heads JOIN runs AS last ON last.id = heads.id) "
    f"SELECT {_LANE} FROM (SELECT id FROM heads LIMIT {MOST_LANES}) AS found "
    f"JOIN runs ON runs.id = found.id ORDER BY {_LANE}"
)


class Lane(NamedTuple):
    dag_id: str
    version: str
    tenant: str


BEFORE_ALL = Lane("", "", "")
PAST_ALL = 2**62
"""No run's key is as high."""


def lanes_after(store: Store, last: Lane) -> list[Lane]:
    """The next lanes that have a ready run. It steps from one to the next in the index."""
    return [Lane(*row) for row in store.query(_LANES, *last)]


def _oldest(left_out: Iterable[int]) -> str:
    """The range of one tenant keeps PostgreSQL from going through all runs by their ids."""
    others = f"AND id NOT IN ({keys})" if (keys := listed(left_out)) else ""
    return (
        f"SELECT id FROM runs WHERE {READY} AND dag_id = ? AND dag_version = ? "
        f"AND tenant >= ? AND tenant <= ? AND id < ? {others} ORDER BY tenant, id LIMIT ?"
    )


def has_others(store: Store, lane: Lane, keys: Iterable[int]) -> bool:
    return bool(store.query(_oldest(keys), *lane, lane.tenant, PAST_ALL, 1))


class Claim(Struct):
    """Takes the oldest ready runs of some lanes. It gives their keys."""

    owner: str
    serial: int
    """Marks them, so that they can be found should the answer be lost."""
    wanted: Sequence[tuple[Lane, int, int, Collection[int]]]
    """How many of each lane, before which key, and which not."""
    is_shared: bool

    def __call__(self, db: Connection) -> Later:
        lock, mark = "FOR UPDATE SKIP LOCKED" if self.is_shared else "", (self.owner, -self.serial)
        statements = (
            (
                f"WITH chosen AS MATERIALIZED ({_oldest(left_out)} {lock}) UPDATE runs "
                "SET owner = ?, wake_at = ? WHERE id IN (SELECT id FROM chosen) RETURNING id",
                (*lane, lane.tenant, before, count, *mark),
            )
            for lane, count, before, left_out in self.wanted
        )
        marked = [("SELECT id FROM runs WHERE owner = ? AND wake_at = ?", mark)]
        answer = Answer(db, statements, lambda: marked)
        return Later(lambda: [key for (key,) in answer.rows])


def with_inputs(store: Store, keys: Iterable[int]) -> list[tuple[RunRow, bytes | None]]:
    sql = (
        f"SELECT {RUN_COLUMNS}, (SELECT data FROM inputs WHERE run = runs.id) FROM runs "
        f"WHERE id IN ({listed(keys)}) ORDER BY id"
    )
    return [(RunRow(*row[:-1]), row[-1]) for row in store.query(sql)]


def owners_of_runs(store: Store) -> list[str]:
    sql = "SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL"
    return [owner for (owner,) in store.query(sql)]


def oldest_queued(store: Store, owner: str) -> dict[tuple[str, str], int]:
    """By DAG and tenant, the key of the oldest run that is due and queued in another engine."""
    sql = (  # It is written so that only the index of owners can serve.
        "SELECT owner, dag_id, tenant, min(id) FROM runs WHERE (owner < ? OR owner > ?) "
        "AND state || '' = 'queued' AND coalesce(start_at, 0) <= ? "
        "GROUP BY owner || '', owner, dag_id, tenant ORDER BY 4 DESC"
    )
    rows, is_alive = store.query(sql, owner, owner, time()), cache(store.is_alive)
    return {(dag_id, tenant): key for other, dag_id, tenant, key in rows if is_alive(other)}


def last_key(store: Store) -> int:
    return int(store.query("SELECT coalesce(max(id), 0) FROM runs")[0][0])


# Parked runs


def next_wake(store: Store) -> float | None:
    moment: float | None = store.query("SELECT min(wake_at) FROM runs WHERE wake_at > 0")[0][0]
    return moment


def wake_due(db: Connection, now: float) -> None:
    due = "SELECT id FROM runs WHERE wake_at > 0 AND wake_at <= ? ORDER BY wake_at LIMIT ?"
    db.execute(f"UPDATE runs SET wake_at = 0 WHERE id IN ({due})", (now, _WOKEN_AT_ONCE))


def wake(db: Connection, run: int) -> None:
    """Make a parked run ready, since a signal or a message has come for it."""
    is_parked = "(wake_at IS NULL OR wake_at > 0) AND started IS NOT NULL"
    db.execute(f"UPDATE runs SET wake_at = 0 WHERE id = ? AND {is_parked}", (run,))


def has_parked(store: Store, dag_ids: Sequence[str]) -> bool:
    sql = (
        "SELECT 1 FROM runs WHERE ended IS NULL AND (wake_at IS NULL OR wake_at > 0) "
        "AND dag_id IN (%s) LIMIT 1"
    )
    parts = (dag_ids[start : start + 500] for start in range(0, len(dag_ids), 500))
    return any(store.query(sql % ", ".join("?" * len(some)), *some) for some in parts)
