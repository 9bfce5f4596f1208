"""Keeping up with what other processes do to the store."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from asyncflow.core.errors import DagNotFound, RunNotFound, StoreError
from asyncflow.engine.state.shared import Shared
from asyncflow.engine.subscribers import logger
from asyncflow.store import history

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage
    from asyncflow.graph.dag import DAG

_Look = Callable[[], Awaitable[None]]


class _Rounds:
    """Calls a function again after each change, one call at a time."""

    def __init__(self, shared: Shared, look: _Look, can_look: Callable[[], bool]) -> None:
        self._shared, self._look, self._can_look = shared, look, can_look
        self._task: asyncio.Task[None] | None = None
        self._is_stale = False

    def again(self) -> None:
        self._is_stale = True
        if self._can_look() and (self._task is None or self._task.done()):
            self._task = self._shared.in_background(self._keep_up())

    async def _keep_up(self) -> None:
        loop = self._shared.loop
        while self._is_stale and self._can_look():
            self._is_stale, began = False, loop.time()
            try:
                await self._look()
            except StoreError:
                self._is_stale = True
            # So that it takes a quarter of the engine's time at most.
            await asyncio.sleep(min(loop.time() - began, 1) * 3 + 0.01)


class Monitor:
    def __init__(self, storage: DurableStorage) -> None:
        self._storage, self._shared, self._store = storage, storage.shared, storage.store
        self.changed = asyncio.Event()
        """Set at the next change, and then replaced."""
        self._unrunnable: set[int] = set()
        self._watched: dict[tuple[str, float], object] = {}
        self._one_at_a_time = asyncio.Lock()
        self._looks = _Rounds(self._shared, self._look, self._can_look)
        self._may_be_ahead = False
        """It may know of commits that the store has lost."""

    async def start(self) -> None:
        await self._look()

    async def resume_first(self, dag_id: str, run_id: str) -> None:
        """For one that may be waiting for its turn among those that the engine has inherited."""
        if dag := self._storage.versions.latest(dag_id):
            row = await self._storage.read(partial(self._store.find_run, dag_id, run_id))
            if row and row.can_go_on and not row.is_parked:
                await self._look_at(row.id, dag_id, run_id, dag)

    def _can_look(self) -> bool:
        return self._shared.is_open and not self._storage.journal.is_out_of_reach

    async def await_reach(self) -> None:
        """While the database is away, a read waits here and not in a thread."""
        journal = self._storage.journal
        while journal.is_out_of_reach and self._shared.is_open:
            if journal.has_lapsed:
                raise StoreError(str(journal.error))
            await self.changed.wait()

    def retry_unrunnable(self) -> None:
        """The DAGs or the pools have changed, which may be what some runs needed."""
        self._unrunnable.clear()
        self._storage.claims.retry_unrunnable()
        self.on_change()

    def on_reconnect(self) -> None:
        self._may_be_ahead = True
        self.on_change()

    def on_change(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
        self._storage.journal.leases.on_outside_change()
        self._looks.again()
        self._storage.start_order.on_change()
        self._storage.claims.wake()

    def look_again(self) -> None:
        self._looks.again()

    def on_enqueued(self) -> None:
        self._storage.intake.is_due = True
        self._storage.claims.wake()

    async def _look(self) -> None:
        storage = self._storage
        async with self._one_at_a_time:
            if self._may_be_ahead:
                await storage.assets.rewind()
                self._may_be_ahead = False
                for tracking in storage.tracking.values():
                    tracking.stamp = -1
                self._shared.topics.reconnections.notify(None)
            if storage.options.runs_tasks:
                await storage.signals.look_for_new()
                await storage.inboxes.look_for_new()
                storage.requests.serve(
                    await storage.read(partial(history.requests_to, self._store, storage.owner))
                )
                await self.look_at_watched()
                await storage.assets.look_for_new()
                await self.look_at_settings()
                self._shared.topics.store_changes.notify(None)
            await self._look_at_followed()

    async def _look_at_followed(self) -> None:
        """At those that have changed, and at those that it would adopt if they had no owner."""

        def read() -> dict[int, tuple[int, bool]]:
            is_alive = cache(self._store.is_alive)
            found = history.stamps(self._store, keys).items()
            return {key: (stamp, is_alive(owner)) for key, (stamp, owner) in found}

        storage, keys = self._storage, list(self._storage.followed)
        standings = await storage.read(read) if keys else {}
        for key in keys:
            if run := storage.followed.get(key):
                (stamp, is_owned), tracking = standings.get(key, (-2, False)), storage.tracking[run]
                if stamp != tracking.stamp or (tracking.dag and not is_owned):
                    await self._look_at(key, run.info.dag_id, run.info.run_id, tracking.dag)

    async def look_at_settings(self) -> None:
        mirror = self._store.mirror
        await self._storage.read(mirror.refresh)
        sizes = {name: int(entry.stored) for name, entry in mirror.of_kind("pool").items()}
        before = dict((limits := self._shared.limits).pool_sizes)
        limits.adopt_stored_pools(sizes)
        if limits.pool_sizes != before:
            self.retry_unrunnable()

    async def look_at_watched(self) -> None:
        """Wake the tries that watch a run which another process has changed."""

        def read() -> dict[tuple[str, float], object]:
            rows = {run: history.runs_at(self._store, *run) for run in {key[:2] for key in keys}}
            return {run: [(row.id, row.stamp) for row in found] for run, found in rows.items()}

        keys = self._storage.watchlist.keys()
        now = await self._storage.read(read) if keys else {}
        before, self._watched = self._watched, now
        for key in keys:
            if now[key[:2]] != before.get(key[:2]):
                self._storage.watchlist.fire(key)

    async def _look_at(self, key: int, dag_id: str, run_id: str, dag: DAG | None) -> None:
        """One run's trouble must not keep the others from being resumed."""
        storage, is_known_bad = self._storage, key in self._unrunnable
        try:
            try:
                dag = await storage.catalog.current(dag) if dag and not is_known_bad else None
            except DagNotFound:  # It goes on once its file is mended.
                dag = None
            if not self._shared.is_open:
                return
            found = None
            with suppress(RunNotFound):
                found = await self._shared.shielded(storage.look_up(dag_id, run_id, dag))
            if (followed := storage.followed.get(key)) and followed is not found:
                storage.unfollow(followed)
                followed.vanish()
        except Exception as error:
            if type(error) is StoreError:  # An outage, and no fault of this run's.
                raise
            if not is_known_bad and self._shared.is_open:
                logger.warning("The run %s of %s cannot be resumed here: %s", run_id, dag_id, error)
            self._unrunnable.add(key)
