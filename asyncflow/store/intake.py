"""The table into which PostgreSQL's function `asyncflow.enqueue` inserts, and engines drain."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import Struct

from asyncflow.store.database import Connection
from asyncflow.store.store import Store
from asyncflow.store.writes import NewRun, add_runs

AT_ONCE = 500


class Enqueued(NamedTuple):
    """Its input, conf and labels are JSON."""

    id: int
    dag_id: str
    run_id: str
    input: str | None
    conf: str | None
    labels: str | None
    tenant: str | None
    created: float
    start_at: float | None
    timeout: float | None


def waiting(store: Store) -> list[Enqueued]:
    sql = f"SELECT {', '.join(Enqueued._fields)} FROM enqueued ORDER BY id LIMIT {AT_ONCE}"
    return [Enqueued(*row) for row in store.query(sql)]


def tenants_of(store: Store, runs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], str]:
    pairs = ", ".join(["(?, ?)"] * len(runs))
    sql = f"SELECT dag_id, run_id, tenant FROM runs WHERE (dag_id, run_id) IN (VALUES {pairs})"
    return {(dag_id, id): tenant for dag_id, id, tenant in store.query(sql, *chain(*runs))}


class Drain(Struct):
    """Several engines may do the same at once, as a run's id is taken only once."""

    ids: Sequence[int]
    runs: Sequence[NewRun]

    def __call__(self, db: Connection) -> None:
        add_runs(db, self.runs)
        listed = f"{{{','.join(map(str, self.ids))}}}"
        db.execute("DELETE FROM enqueued WHERE id = ANY (CAST(? AS BIGINT[]))", (listed,))
