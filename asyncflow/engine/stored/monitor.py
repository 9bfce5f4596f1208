"""Keeping up with what other processes do to the store."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from asyncflow.core.errors import DagNotFound, RunNotFound, StoreError
from asyncflow.engine.subscribers import logger
from asyncflow.store import history

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage
    from asyncflow.graph.dag import DAG


class Monitor:
    def __init__(self, storage: DurableStorage) -> None:
        self._storage, self._shared, self._store = storage, storage.shared, storage.store
        self.changed = asyncio.Event()
        """Set at the next change, and then replaced."""
        self._unrunnable: set[int] = set()
        self._watched: dict[tuple[str, float], object] = {}
        self._round: asyncio.Task[None] | None = None
        self._is_stale = False
        self._one_at_a_time = asyncio.Lock()

    @property
    def _can_look(self) -> bool:
        return self._shared.is_open and not self._storage.journal.is_out_of_reach

    async def await_reach(self) -> None:
        """While the database is away, a read waits here and not in a thread."""
        journal = self._storage.journal
        while journal.is_out_of_reach and self._shared.is_open:
            if journal.has_lapsed:
                raise StoreError(str(journal.error))
            await self.changed.wait()

    def on_new_dags(self) -> None:
        self._unrunnable.clear()
        self.on_change()

    def on_change(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
        self._storage.journal.leases.on_outside_change()
        self._is_stale = True
        if self._can_look and (self._round is None or self._round.done()):
            self._round = self._shared.in_background(self._keep_up())

    async def _keep_up(self) -> None:
        loop = self._shared.loop
        while self._is_stale and self._can_look:
            self._is_stale, began = False, loop.time()
            try:
                await self.look()
            except StoreError:
                self._is_stale = True
            # So that it takes a quarter of the engine's time at most.
            await asyncio.sleep(min(loop.time() - began, 1) * 3 + 0.01)

    async def look(self) -> None:
        async with self._one_at_a_time:
            await self._look()

    async def _look(self) -> None:
        storage = self._storage
        await storage.signals.look_for_new()
        storage.requests.serve(
            await storage.read(partial(history.requests_to, self._store, storage.owner))
        )
        await self.look_at_watched()
        await storage.assets.look_for_new()
        await self.look_at_settings()
        self._shared.topics.store_changes.notify(None)
        for key, dag_id, run_id in await storage.read(self._ownerless) if storage.resumes else ():
            if dag := storage.own_dag(dag_id):
                await self._look_at(key, dag_id, run_id, dag)
        for key, run in list(storage.followed.items()):
            await self._look_at(key, run.info.dag_id, run.info.run_id, storage.tracking[run].dag)

    async def look_at_settings(self) -> None:
        mirror = self._store.mirror
        await self._storage.read(mirror.refresh)
        sizes = {name: int(entry.stored) for name, entry in mirror.of_kind("pool").items()}
        self._shared.limits.adopt_stored_pools(sizes)

    async def look_at_watched(self) -> None:
        """Wake the tries that watch a run which another process has changed."""

        def read() -> dict[tuple[str, float], object]:
            rows = {run: history.runs_at(self._store, *run) for run in {key[:2] for key in keys}}
            return {run: [(row.id, row.stamp) for row in found] for run, found in rows.items()}

        keys = self._storage.watchlist.keys()
        now = await self._storage.read(read) if keys else {}
        before, self._watched = self._watched, now
        for key in keys:
            if now[key[:2]] not in ([], before.get(key[:2])):
                self._storage.watchlist.fire(key)

    def _ownerless(self) -> list[tuple[int, str, str]]:
        is_alive, dags = cache(self._store.is_alive), self._storage.catalog.dags
        found = history.unfinished_elsewhere(self._store, self._storage.owner) if dags else ()
        return [run[:3] for run in found if run[1] in dags and not is_alive(run[3])]

    async def _look_at(self, key: int, dag_id: str, run_id: str, dag: DAG | None) -> None:
        """One run's trouble must not keep the others from being resumed."""
        storage, is_known_bad = self._storage, key in self._unrunnable
        try:
            try:
                dag = await storage.catalog.current(dag) if dag and not is_known_bad else None
            except DagNotFound:  # It goes on once its file is mended.
                dag = None
            with suppress(RunNotFound):
                if self._shared.is_open:
                    await self._shared.shielded(storage.look_up(dag_id, run_id, dag))
        except Exception as error:
            if storage.journal.error:
                raise
            if not is_known_bad and self._shared.is_open:
                logger.warning("The run %s of %s cannot be resumed here: %s", run_id, dag_id, error)
            self._unrunnable.add(key)
