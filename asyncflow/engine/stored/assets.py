"""The log of assets' updates in a store. An update shares a commit with its task's success."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from asyncflow.core.errors import StoreError
from asyncflow.core.events import AssetUpdate
from asyncflow.core.states import SUCCESS
from asyncflow.engine.control.assets import AssetLog, in_order
from asyncflow.engine.control.storage import Storage
from asyncflow.engine.state.journal import LogSource
from asyncflow.engine.state.tries import Try
from asyncflow.engine.stored.journal import Owner, StoreJournal
from asyncflow.store import assets
from asyncflow.store.database import Connection


class StoredAssetLog(AssetLog):
    def __init__(self, storage: Storage, journal: StoreJournal) -> None:
        super().__init__(storage.shared.topics.asset_updates)
        self._storage, self._journal, self._store = storage, journal, journal.store

    def checked(self, updates: Sequence[AssetUpdate]) -> Sequence[AssetUpdate]:
        for update in updates:
            assets.check(update)
        return updates

    def add(self, updates: Sequence[AssetUpdate], source: LogSource, record: Try) -> None:
        def write(db: Connection) -> None:
            if record.state is SUCCESS:  # Or else the store has refused its result.
                assets.add(db, self._store, updates)

        async def tell() -> None:
            with suppress(StoreError):  # The monitor looks again once the store is back.
                await self._storage.settled()

        self._journal.write(write, Owner(*source))
        if self._listeners.callbacks:
            self._storage.shared.in_background(tell())

    async def announce(self, update: AssetUpdate) -> None:
        async def keep() -> None:
            await self._journal.call(partial(assets.add, store=self._store, updates=[update]))
            with suppress(StoreError):
                await self.look_for_new()

        assets.check(update)
        await self._storage.shared.shielded(keep())

    def latest(self, keys: Collection[str]) -> AssetUpdate | None:
        return next(reversed(in_order(assets.latest(self._store, keys))), None)

    def since(self, keys: Collection[str], last_id: int) -> list[AssetUpdate]:
        return in_order(assets.after(self._store, last_id, keys))

    async def rewind(self) -> None:
        """To where the store is, which may have lost the latest."""
        stored = await self._storage.read(partial(assets.last_id, self._store))
        self.last_id = min(self.last_id, stored)

    async def look_for_new(self) -> None:
        if not self._listeners.callbacks:
            last_id = await self._storage.read(partial(assets.last_id, self._store))
            if not self._listeners.callbacks:
                self.last_id = max(self.last_id, last_id)
                return
        new = await self._storage.read(lambda: in_order(assets.after(self._store, self.last_id)))
        for update in new:
            if update.id > self.last_id:  # Or else another look has been quicker.
                self.last_id = update.id
                self._listeners.notify(update)
