"""Signals through a store, from any process.

A signal and its task's timeout can cross. Whichever writes its row first has happened, so a sender
is never told that a signal counts when it does not.
"""

from __future__ import annotations

from functools import partial
from time import time
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import RunNotFound
from asyncflow.core.states import FINISHED
from asyncflow.engine.signals import Signals, addressee, require_index, too_late
from asyncflow.store import codec
from asyncflow.store.database import Connection

if TYPE_CHECKING:
    from asyncflow.engine.durable.keeper import Keeper
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.services import Services

_Key = tuple[int, str, int]
"""A run's key, a task's id and a map index."""
_AT_KEY = "run = ? AND task_id = ? AND map_index = ?"
_VALUE = f"SELECT value FROM signals WHERE {_AT_KEY} AND value IS NOT NULL"
_NEW = (
    "SELECT s.id, dag_id, run_id, task_id, map_index FROM signals s JOIN runs r ON r.id = s.run "
    "WHERE s.id > ? ORDER BY s.id"
)


class StoredSignals(Signals):
    def __init__(self, keeper: Keeper) -> None:
        super().__init__(keeper.host)
        self._keeper = keeper
        self._store = keeper.store
        ((self._last_seen,),) = self._store.query("SELECT coalesce(max(id), 0) FROM signals")

    async def send(self, dag_id: str, run_id: str, name: str, index: int, value: Any) -> bool:
        store = self._store
        tasks = store.shape_of(dag_id, run_id).tasks
        waiters = {t.task_id: t.mapped_over is not None for t in tasks if "takes_signal" in t.flags}
        task_id = addressee(dag_id, waiters, name, index)
        data = codec.encode(value)

        async def keep() -> str | int:
            add = partial(_add, dag_id=dag_id, run_id=run_id, key=(task_id, index), data=data)
            answer = await self._keeper.journal.call(add)
            self._wake((dag_id, run_id, task_id, index))
            return answer

        answer = await self._keeper.shielded(keep())
        if isinstance(answer, int):
            require_index(task_id, index, answer)
        if answer == "no run":
            raise RunNotFound("The run has been pruned.")
        if answer == "too late":
            raise too_late(task_id, run_id)
        return answer == "kept"

    async def _look(self, attempt: Services, is_last_call: bool) -> list[Any]:
        key = attempt.flow.key, attempt.task_id, attempt.map_index
        if is_last_call and (journal := attempt.flow.bus.journal):
            journal.write(partial(_give_up, key=key, try_number=attempt.number))
            await journal.committed()
        return await super()._look(attempt, is_last_call)

    def _kept(self, flow: Flow, task_id: str, index: int) -> list[Any]:
        rows = self._store.query(_VALUE, flow.key, task_id, index)
        return [codec.decode_or_mark(data) for (data,) in rows]

    def look_for_new(self) -> None:
        for number, *address in self._store.query(_NEW, self._last_seen):
            self._last_seen = number
            self._wake(tuple(address))


def _add(db: Connection, dag_id: str, run_id: str, key: tuple[str, int], data: bytes) -> str | int:
    """What became of it, or the number of the task's instances if its index is past them."""
    where = "dag_id = ? AND run_id = ?"
    run = db.execute(
        f"SELECT id, coalesce(ended, deadline) FROM runs WHERE {where}", (dag_id, run_id)
    ).fetchone()
    if run is None:
        return "no run"
    at = (run[0], *key)
    if db.execute(_VALUE, at).fetchone():
        return "duplicate"
    latest = f"SELECT state, cleared_at, size FROM tries WHERE {_AT_KEY} ORDER BY number DESC"
    whole, own = (
        db.execute(latest, (*at[:2], index)).fetchone() or (None, 0, None) for index in (-1, key[1])
    )
    if whole[2] and key[1] >= whole[2]:
        return int(whole[2])
    gave_up = db.execute(f"SELECT 1 FROM signals WHERE {_AT_KEY} AND gave_up > ?", (*at, own[1]))
    if (
        gave_up.fetchone()
        or (run[1] is not None and run[1] <= time())
        or FINISHED & {whole[0], own[0]}
    ):
        return "too late"
    db.execute(f"DELETE FROM signals WHERE {_AT_KEY}", at)
    db.execute(
        "INSERT INTO signals (run, task_id, map_index, value) VALUES (?, ?, ?, ?)", (*at, data)
    )
    return "kept"


def _give_up(db: Connection, key: _Key, try_number: int) -> None:
    db.execute(
        "INSERT INTO signals (run, task_id, map_index, gave_up) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (run, task_id, map_index) DO UPDATE SET gave_up = excluded.gave_up",
        (*key, try_number),
    )
