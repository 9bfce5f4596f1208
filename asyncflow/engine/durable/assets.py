"""The log of assets' updates in a store. An update shares a commit with its task's success."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import json
from msgspec.structs import replace

from asyncflow.core.events import AssetUpdate
from asyncflow.engine.assets import AssetLog, in_order
from asyncflow.store.database import Connection
from asyncflow.store.rows import indexable

if TYPE_CHECKING:
    from asyncflow.engine.durable.keeper import Keeper

_LAST_ID = "SELECT coalesce(max(id), 0) FROM asset_updates"


class StoredAssetLog(AssetLog):
    def __init__(self, keeper: Keeper) -> None:
        super().__init__()
        self._keeper = keeper
        self._indexed = indexable if keeper.store.database.is_shared else str
        ((self.last_id,),) = keeper.store.query(_LAST_ID)

    def add(self, updates: Sequence[AssetUpdate]) -> None:
        journal = self._keeper.journal
        journal.write(partial(self._add, updates=updates))
        journal.committed().add_done_callback(lambda _: self.look_for_new())

    async def announce(self, update: AssetUpdate) -> None:
        async def keep() -> None:
            await self._keeper.journal.call(partial(self._add, updates=[update]))
            self.look_for_new()

        await self._keeper.shielded(keep())

    def since(self, keys: Collection[str], last_id: int) -> list[AssetUpdate]:
        return in_order(
            each
            for key in map(self._indexed, keys)
            for each in self._read("key = ? AND id > ?", key, last_id)
        )

    def look_for_new(self) -> None:
        if not self.listeners.callbacks:
            ((self.last_id,),) = self._keeper.store.query(_LAST_ID)
        for update in in_order(self._read("id > ?", self.last_id)):
            self.last_id = update.id
            self.listeners.notify(update)

    def _read(self, where: str, *args: object) -> list[AssetUpdate]:
        rows = self._keeper.store.query(f"SELECT data FROM asset_updates WHERE {where}", *args)
        return [json.decode(data, type=AssetUpdate) for (data,) in rows]

    def _add(self, db: Connection, updates: Sequence[AssetUpdate]) -> None:
        (last_id,) = db.execute(_LAST_ID).fetchone()
        for number, update in enumerate(updates, last_id + 1):
            data = json.encode(replace(update, id=number))
            for key in map(self._indexed, update.keys):
                db.execute(
                    "INSERT INTO asset_updates VALUES (?, ?, ?, ?)",
                    (number, key, update.time, data),
                )
