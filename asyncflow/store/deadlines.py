"""The deadlines that are yet to come. `engine/control/deadlines.py` explains the fields."""

from typing import Any

from asyncflow.store.database import Connection
from asyncflow.store.store import Store

_Deadline = tuple[str, str, int, float]


def add(db: Connection, run: int, deadline: _Deadline) -> None:
    db.execute(
        "INSERT INTO deadlines VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (run, *deadline[2:])
    )


def drop(db: Connection, deadline: _Deadline) -> bool:
    run = "SELECT id FROM runs WHERE dag_id = ? AND run_id = ?"
    sql = f"DELETE FROM deadlines WHERE run = ({run}) AND place = ?"
    return bool(db.execute(sql, deadline[:3]).rowcount)


def before(store: Store, moment: float) -> list[Any]:
    sql = "SELECT dag_id, run_id, place, due FROM deadlines JOIN runs ON id = run WHERE due < ?"
    return store.query(sql, moment)
