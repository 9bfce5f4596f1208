"""The log of assets' updates, and those who listen to it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from asyncflow.core.events import AssetUpdate
from asyncflow.engine.subscribers import Subscribers
from asyncflow.runtime.progress import as_json_data

if TYPE_CHECKING:
    from asyncflow.engine.attempt import Attempt

_REMEMBERED = 1000


class AssetLog:
    """In memory, where it keeps each asset's latest updates."""

    def __init__(self) -> None:
        self.listeners: Subscribers[AssetUpdate] = Subscribers()
        self.last_id = 0
        """That of the latest update which the listeners have heard of."""
        self._by_key: dict[str, deque[AssetUpdate]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def add(self, updates: Sequence[AssetUpdate]) -> None:
        for update in updates:
            self.last_id += 1
            update = replace(update, id=self.last_id)
            for key in update.keys:
                self._by_key[key].append(update)
            self.listeners.notify(update)

    async def announce(self, update: AssetUpdate) -> None:
        self.add([update])

    def since(self, keys: Collection[str], last_id: int) -> list[AssetUpdate]:
        known = (update for key in keys for update in list(self._by_key.get(key, ())))
        return in_order(update for update in known if update.id > last_id)


def in_order(updates: Iterable[AssetUpdate]) -> list[AssetUpdate]:
    """Each once, though it may have been found by several keys."""
    by_id = {update.id: update for update in updates}
    return [by_id[number] for number in sorted(by_id)]


def updates_by(attempt: Attempt) -> list[AssetUpdate]:
    run = attempt.run
    source = run.dag_id, run.run_id, attempt.task_id, attempt.map_index
    start, end = (moment.timestamp() for moment in run.data_interval)
    return [
        AssetUpdate(
            asset.name,
            asset.uri,
            attempt.flow.host.unique_time(),
            as_json_data(dict(extra), run.secrets),
            list(aliases),
            source,
            (run.logical_time, start, end) if run.has_dates else None,
            partition=partition,
        )
        for asset, extra, aliases, partition in attempt.context["outlet_events"].made(run.partition)
    ]
