"""Bookmarks in a store, where any number of schedulers agree through them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import starmap
from time import time

from msgspec import json

from asyncflow.engine.api.internals import Internals, RunRequest
from asyncflow.scheduler.bookmarks import About, Bookmark, Bookmarks
from asyncflow.store import history, schedules
from asyncflow.store.database import Connection
from asyncflow.store.rows import storable
from asyncflow.store.store import Store


class StoredBookmarks(Bookmarks):
    """Reads come from a copy in memory. A move from a stale bookmark fails and refreshes it."""

    def __init__(self, internals: Internals, store: Store) -> None:
        super().__init__(internals)
        self._store, self._last_turn = store, 0

    async def refresh(self) -> None:
        rows = await self._internals.read(
            partial(schedules.moved_after, self._store, self._last_turn)
        )
        for mark in starmap(Bookmark, rows):
            if mark.turn > self._last_turn:  # Or else another look has been quicker.
                self._marks[mark.dag_id], self._last_turn = mark, mark.turn
                self.moved.add(mark.dag_id)

    async def reread(self) -> set[str]:
        rows = await self._internals.read(partial(schedules.moved_after, self._store, 0))
        marks = {mark.dag_id: mark for mark in starmap(Bookmark, rows)}
        self._marks |= marks
        self._last_turn = max((mark.turn for mark in marks.values()), default=0)
        return self._marks.keys() - marks.keys()

    async def move(self, moves: Mapping[str, tuple[Bookmark | None, Bookmark]]) -> bool:
        moved = await self._internals.commit(
            lambda db: [schedules.move(db, *m) for m in moves.values()]
        )
        await self.refresh()
        return all(moved)

    async def make_run(self, request: RunRequest, mark: Bookmark, most: int | None) -> bool:
        dag_id, date = mark.dag_id, request.logical_date.timestamp()  # type: ignore[union-attr]

        def condition(db: Connection) -> bool:
            if most and not history.has_room(db, dag_id, most):
                return False
            if request.updates:
                is_new = not history.has_run(db, dag_id, request.run_id)
                return is_new and schedules.move(db, mark, mark)
            return schedules.move(db, mark, mark) and history.is_date_free(db, dag_id, date)

        run = await self._internals.create(request, condition)
        await self.refresh()
        return run is not None

    def describe(self, dag_id: str, about: About, runs_needed: int) -> None:
        texts = storable(about.file), about.dialect, storable(about.schedule)
        data = json.encode(About(*texts, about.next_run, about.problem and storable(about.problem)))
        self._internals.commit_later(lambda db: schedules.describe(db, dag_id, data, runs_needed))

    def note_gone(self, dag_id: str) -> None:
        self._internals.commit_later(partial(schedules.note_gone, dag_id=dag_id, now=time()))


def described_in(store: Store) -> dict[str, tuple[Bookmark, About]]:
    """The DAGs that schedulers have on this store, or had when they last ran."""
    rows = schedules.described(store)
    return {row[0]: (Bookmark(*row[:-1]), json.decode(row[-1], type=About)) for row in rows}
