"""Bookmarks in a store, where any number of schedulers agree through them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from msgspec import json

from asyncflow.engine.durable.archive import COUNT_UNFINISHED
from asyncflow.engine.starting import RunRequest, create
from asyncflow.scheduler.bookmarks import About, Bookmark, Bookmarks
from asyncflow.store.database import Connection

if TYPE_CHECKING:
    from asyncflow.engine.durable.keeper import Keeper
    from asyncflow.store.store import Store

_COLUMNS = ", ".join(Bookmark._fields)
_LAST_TURN = "SELECT coalesce(max(turn), 0) FROM schedules"
_ADD = (
    f"INSERT INTO schedules ({_COLUMNS}) VALUES (?, ({_LAST_TURN}) + 1, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT DO NOTHING"
)
_MOVE = (
    f"UPDATE schedules SET turn = ({_LAST_TURN}) + 1, "
    f"{', '.join(f'{name} = ?' for name in Bookmark._fields[2:])} WHERE dag_id = ? AND turn = ?"
)


class StoredBookmarks(Bookmarks):
    def __init__(self, keeper: Keeper) -> None:
        super().__init__(keeper.host)
        self._keeper = keeper
        ((self._last_turn,),) = keeper.store.query(_LAST_TURN)

    def read(self, dag_id: str) -> Bookmark | None:
        rows = self._keeper.store.query(
            f"SELECT {_COLUMNS} FROM schedules WHERE dag_id = ?", dag_id
        )
        return Bookmark(*rows[0]) if rows else None

    async def move(self, moves: Mapping[str, tuple[Bookmark | None, Bookmark]]) -> bool:
        moved = await self._keeper.journal.call(lambda db: [_move(db, *m) for m in moves.values()])
        return all(moved)

    async def make_run(self, request: RunRequest, mark: Bookmark, most: int | None) -> bool:
        date = request.logical_date.timestamp()  # type: ignore[union-attr]

        def has_run(db: Connection, column: str, value: object) -> bool:
            where = f"dag_id = ? AND {column} = ?"
            return bool(
                db.execute(f"SELECT 1 FROM runs WHERE {where}", (mark.dag_id, value)).fetchone()
            )

        def condition(db: Connection) -> bool:
            if most and db.execute(COUNT_UNFINISHED, (mark.dag_id,)).fetchone()[0] >= most:
                return False
            if request.updates:
                return not has_run(db, "run_id", request.run_id) and _move(db, mark, mark)
            return _move(db, mark, mark) and not has_run(db, "logical_time", date)

        return await create(self._host, request, condition) is not None

    def describe(self, dag_id: str, about: About | None) -> None:
        self._keeper.journal.write(
            partial(_describe, dag_id=dag_id, data=json.encode(about) if about else None)
        )

    def moved_elsewhere(self) -> list[str]:
        newer = "SELECT turn, dag_id FROM schedules WHERE turn > ? ORDER BY turn"
        rows = self._keeper.store.query(newer, self._last_turn)
        self._last_turn = rows[-1][0] if rows else self._last_turn
        return [dag_id for _, dag_id in rows]


def _move(db: Connection, old: Bookmark | None, new: Bookmark) -> bool:
    if old is None:
        return bool(db.execute(_ADD, (new.dag_id, *new[2:])).rowcount)
    return bool(db.execute(_MOVE, (*new[2:], old.dag_id, old.turn)).rowcount)


def _describe(db: Connection, dag_id: str, data: bytes | None) -> None:
    db.execute("UPDATE schedules SET about = ? WHERE dag_id = ?", (data, dag_id))


def described_in(store: Store) -> dict[str, tuple[Bookmark, About]]:
    """The DAGs that schedulers have on this store, or had when they last ran."""
    rows = store.query(
        f"SELECT {_COLUMNS}, about FROM schedules WHERE about IS NOT NULL ORDER BY dag_id"
    )
    return {row[0]: (Bookmark(*row[:-1]), json.decode(row[-1], type=About)) for row in rows}
