"""Taking stored runs into this engine's ownership, and giving them up again."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

from asyncflow.engine.state.phases import EDITED, ENDING, FOLLOWED, OWNED
from asyncflow.engine.state.run import RunState
from asyncflow.engine.stored.loading import Saved
from asyncflow.store import writes
from asyncflow.store.database import Connection
from asyncflow.store.rows import RunRow

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage


class OwnedRuns:
    def __init__(self, storage: DurableStorage) -> None:
        self._storage, self._shared = storage, storage.shared
        self._runs: set[RunState] = set()
        """Until it is on disk that they have been given up."""
        self._kept: dict[int, asyncio.Task[None]] = {}
        """By key, the runs that it has done with, but that stay its own in the store a while."""
        self._starters: OrderedDict[int, Context] = OrderedDict()
        """For the latest runs that it has let go of, should one be cleared."""

    def add(self, run: RunState) -> None:
        self._runs.add(run)

    def starter_of(self, key: int) -> Context:
        return self._starters.get(key) or Context()

    async def take(self, row: RunRow) -> bool:
        """Write this engine into the run's row, unless a living one is there."""
        storage, store = self._storage, self._storage.store
        if row.owner == storage.owner and (later := self._kept.pop(row.id, None)):
            return later.cancel()
        if row.owner is not None and await storage.read(partial(store.is_alive, row.owner)):
            return False

        def take(db: Connection) -> bool:
            is_free = row.owner is None or store.database.oust(db, row.owner)
            return is_free and writes.take_run(db, row.id, storage.owner, row.owner)

        return await storage.journal.call(take)

    async def load_taken(self, key: int) -> Saved | None:
        """A run that has just been taken. `None` if the lease has been lost since."""
        storage, journal = self._storage, self._storage.journal
        term, saved = journal.term, None
        try:
            found = await storage.load(key)
            saved = found if (term, found.row.owner) == (journal.term, storage.owner) else None
        finally:
            if saved is None:
                self.give_back(key)
        return saved

    def give_back(self, key: int) -> None:
        self._storage.journal.write(partial(writes.release_run, run=key, owner=self._storage.owner))

    async def release(self, run: RunState) -> None:
        if run.ownership is FOLLOWED:
            return
        journal, was_edited = self._storage.journal, run.ownership is EDITED
        if any(run.stopped_code.running()) and self._shared.is_open:
            journal.note_events(run.bus)
            self._kept[run.bus.key] = self._shared.in_background(self._give_back_later(run))
        else:
            journal.note_release(run.bus)
        if run.keeps_room:
            journal.leases.on_outside_change()
        run.follow()
        self._remember_starter(run)
        try:
            await journal.committed()
        finally:
            if run.ownership is FOLLOWED:
                self._runs.discard(run)
        if was_edited:
            run.settle()
        self._storage.follow(run)

    async def _give_back_later(self, run: RunState) -> None:
        """Only this engine can make the run's next tries wait for its stopped threads."""
        await run.stopped_code.wait()
        del self._kept[run.bus.key]
        self.give_back(run.bus.key)
        await self._storage.journal.committed()
        self._storage.monitor.on_change()

    def _remember_starter(self, run: RunState) -> None:
        if run.context:
            self._starters[run.bus.key] = run.context
            if len(self._starters) > self._storage.options.history:
                self._starters.popitem(last=False)

    def park(self, runs: list[RunState]) -> None:
        """The journal has been told. Whoever still gets hold of one follows it."""
        storage = self._storage
        storage.journal.gather()
        for run in runs:
            self._runs.discard(run)
            self._remember_starter(run)
            run.abandon()
            storage.follow_parked(run)
            self._shared.topics.parkings.notify((run.info.dag_id, run.info.run_id))
        storage.journal.committed().add_done_callback(lambda _: storage.monitor.on_change())

    def let_go(self, is_lost: bool) -> None:
        """Each is followed, and is adopted again like any run whose engine has crashed."""
        for run in list(self._runs):
            run.finish_sweeps()
            if is_lost or (run.ownership is OWNED and run.phase is not ENDING):
                self.abandon(run)
        self._shared.topics.lapses.notify(None)

    def abandon(self, run: RunState) -> None:
        journal = self._storage.journal
        self._runs.discard(run)
        if run.bus.journal:
            for instance in run.graph.everyone():
                instance.postpone_unbegun_try()
            journal.note_release(run.bus)
            journal.gather()
        run.abandon()
        self._storage.follow_abandoned(run)
