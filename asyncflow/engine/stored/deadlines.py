"""Deadlines in a store. Of the engines that have the DAG, the one that deletes a row fires it."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial

from asyncflow.core.errors import StoreError
from asyncflow.engine.control.deadlines import Deadline, Deadlines
from asyncflow.engine.control.storage import Storage
from asyncflow.graph.dag import DAG
from asyncflow.store import deadlines
from asyncflow.store.store import Store

_LOOK_AGAIN = 15.0
"""Seconds between looks for those that other engines, or earlier ones, have left."""


class StoredDeadlines(Deadlines):
    def __init__(self, storage: Storage, store: Store) -> None:
        super().__init__(storage)
        self._store, self._has_news = store, asyncio.Event()

    def keep(self, deadline: Deadline, run_key: int, dag: DAG) -> None:
        self._storage.write(partial(deadlines.add, run=run_key, deadline=deadline))
        is_soon = deadline.due < self._shared.clock.now() + 2 * _LOOK_AGAIN
        if is_soon or dag.dag_id not in self._storage.catalog.dags:
            self.watch(deadline, dag)

    async def claim(self, deadline: Deadline) -> bool:
        return await self._storage.call(partial(deadlines.drop, deadline=deadline))

    def on_new_dags(self) -> None:
        self._has_news.set()

    async def keep_looking(self) -> None:
        dags = self._storage.catalog.dags
        while True:
            self._has_news.clear()
            has_any = any(dag.deadlines for dag in dags.values())
            soon = partial(
                deadlines.before, self._store, self._shared.clock.now() + 2 * _LOOK_AGAIN
            )
            with suppress(StoreError):
                for row in await self._storage.read(soon) if has_any else ():
                    if dag := dags.get(row[0]):
                        self.watch(Deadline(*row), dag)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _LOOK_AGAIN if has_any else None)
            await asyncio.sleep(0.1)  # A folder's files come one after another.
