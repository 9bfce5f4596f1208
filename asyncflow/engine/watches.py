"""Waking a sensor when a run that it watches has an event."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from asyncflow.core.events import Event

if TYPE_CHECKING:
    from asyncflow.engine.host import Host
    from asyncflow.store.store import Store

Key = tuple[str, float, str | None]
"""A DAG's id, a logical date, and a task's id or `None` for the run."""


class Watch:
    """It may be made in a thread, and remembers an event that comes before anyone waits."""

    def __init__(self, remove: Callable[[Watch], object]) -> None:
        self._remove = remove
        self._fired = False
        self._future: asyncio.Future[None] | None = None

    def future(self) -> asyncio.Future[None]:
        self._future = asyncio.get_running_loop().create_future()
        if self._fired:
            self._future.set_result(None)
        return self._future

    def fire(self) -> None:
        self._fired = True
        if self._future and not self._future.done():
            self._future.set_result(None)

    def close(self) -> None:
        self._remove(self)


class Watchlist:
    """Subscribes to the engine's events only while something is watched."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._watches: dict[Key, set[Watch]] = {}
        self._versions: dict[tuple[str, float], object] = {}
        self._unsubscribe: Callable[[], None] | None = None

    def add(self, keys: set[Key]) -> Watch:
        watch = Watch(partial(self._remove, keys))
        with self._host.lock:
            self._unsubscribe = self._unsubscribe or self._host.events.add(self._on_event)
            for key in keys:
                self._watches.setdefault(key, set()).add(watch)
        return watch

    def _remove(self, keys: set[Key], watch: Watch) -> None:
        with self._host.lock:
            for key in keys & self._watches.keys():
                self._watches[key].discard(watch)
                if not self._watches[key]:
                    del self._watches[key]
            if not self._watches and self._unsubscribe:
                self._unsubscribe()
                self._unsubscribe = None

    def look_in(self, store: Store) -> None:
        """Wake those whose run another process has changed."""
        with self._host.lock:
            keys = list(self._watches)
        before = self._versions
        self._versions = {
            run: [
                (row.id, row.stamp) for row in store.runs("dag_id = ? AND logical_time = ?", *run)
            ]
            for run in {key[:2] for key in keys}
        }
        for key in keys:
            if self._versions[key[:2]] not in ([], before.get(key[:2])):
                self._fire(key)

    def _on_event(self, event: Event) -> None:
        if event.data is None and (flow := self._host.runs.get(event.dag_id, event.run_id)):
            self._fire((event.dag_id, flow.info.logical_time, event.task_id))

    def _fire(self, key: Key) -> None:
        with self._host.lock:
            woken = self._watches.pop(key, ())
        for watch in woken:
            watch.fire()
