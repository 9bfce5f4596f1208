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
        # Apart, so that thousands of runs to resume hold up no signal or request.
        self._adoptions = _Rounds(self._shared, self._adopt_ownerless, self._can_look)
        self._may_be_ahead = False
        """It may know of commits that the store has lost."""
        self._inherited: dict[tuple[str, str], int] = {}
        """The runs that had no owner as it opened, until it has seen to each."""
        self.has_resumed = asyncio.Event()

    async def start(self) -> None:
        await self._look()
        self._inherited = await self._find_ownerless()
        resuming = self._shared.in_background(self._resume_inherited())
        resuming.add_done_callback(lambda _: self.has_resumed.set())

    async def _resume_inherited(self) -> None:
        try:
            while self._inherited and self._shared.is_open:
                await self.resume_first(*next(iter(self._inherited)))
        except StoreError:
            self._inherited.clear()
            self._adoptions.again()

    async def resume_first(self, dag_id: str, run_id: str) -> None:
        """If it is among those that wait for their turn to be resumed."""
        if key := self._inherited.get((dag_id, run_id)):
            await self._look_at(key, dag_id, run_id, self._storage.own_dag(dag_id))
            self._inherited.pop((dag_id, run_id), None)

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

    def on_reconnect(self) -> None:
        self._may_be_ahead = True
        self.on_change()

    def on_change(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
        self._storage.journal.leases.on_outside_change()
        self._looks.again()
        if self._storage.options.resumes and self._storage.catalog.dags:
            self._adoptions.again()

    async def _look(self) -> None:
        storage = self._storage
        async with self._one_at_a_time:
            if self._may_be_ahead:
                await storage.assets.rewind()
                self._may_be_ahead = False
                for tracking in storage.tracking.values():
                    tracking.stamp = -1
                self._shared.topics.reconnections.notify(None)
            await storage.signals.look_for_new()
            await storage.inboxes.look_for_new()
            storage.requests.serve(
                await storage.read(partial(history.requests_to, self._store, storage.owner))
            )
            await self.look_at_watched()
            await storage.assets.look_for_new()
            await self.look_at_settings()
            self._shared.topics.store_changes.notify(None)
            for key, run in list(storage.followed.items()):
                dag = storage.tracking[run].dag
                await self._look_at(key, run.info.dag_id, run.info.run_id, dag)

    async def _adopt_ownerless(self) -> None:
        await self.has_resumed.wait()
        for (dag_id, run_id), key in (await self._find_ownerless()).items():
            if dag := self._storage.own_dag(dag_id):
                await self._look_at(key, dag_id, run_id, dag)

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

    async def _find_ownerless(self) -> dict[tuple[str, str], int]:
        """The keys of its DAGs' runs, the oldest first."""

        def read() -> dict[tuple[str, str], int]:
            is_alive = cache(self._store.is_alive)
            found = history.unfinished_elsewhere(self._store, self._storage.owner)
            return {run[1:3]: run[0] for run in found if run[1] in dags and not is_alive(run[3])}

        dags = self._storage.catalog.dags
        return await self._storage.read(read) if self._storage.options.resumes and dags else {}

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
