"""The log of assets' updates, and those who listen to it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from asyncflow.core.events import AssetUpdate
from asyncflow.engine.state.tries import Try
from asyncflow.engine.subscribers import Subscribers

if TYPE_CHECKING:
    from asyncflow.engine.state.journal import LogSource

_REMEMBERED = 1000


class AssetLog:
    """In memory, where it keeps each asset's latest updates."""

    def __init__(self, listeners: Subscribers[AssetUpdate]) -> None:
        self._listeners = listeners
        self.last_id = 0
        """That of the latest update which the listeners have heard of."""
        self._by_key: dict[str, deque[AssetUpdate]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def checked(self, updates: Sequence[AssetUpdate]) -> Sequence[AssetUpdate]:
        """Raises if they could not be kept."""
        return updates

    def add(self, updates: Sequence[AssetUpdate], source: LogSource, record: Try) -> None:
        """Those of a try that has just succeeded."""
        self._keep(updates)

    def _keep(self, updates: Sequence[AssetUpdate]) -> None:
        for update in updates:
            self.last_id += 1
            update = replace(update, id=self.last_id)
            for key in update.keys:
                self._by_key[key].append(update)
            self._listeners.notify(update)

    async def announce(self, update: AssetUpdate) -> None:
        self._keep([update])

    def since(self, keys: Collection[str], last_id: int) -> list[AssetUpdate]:
        """With a store it blocks."""
        known = (update for key in keys for update in list(self._by_key.get(key, ())))
        return in_order(update for update in known if update.id > last_id)

    def latest(self, keys: Collection[str]) -> AssetUpdate | None:
        """With a store it blocks."""
        return next(reversed(self.since(keys, 0)), None)


def in_order(updates: Iterable[AssetUpdate]) -> list[AssetUpdate]:
    """Each once, though it may have been found by several keys."""
    by_id = {update.id: update for update in updates}
    return [by_id[number] for number in sorted(by_id)]
