"""Waking a sensor when a run that it watches has an event."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial

from asyncflow.core.events import Event
from asyncflow.engine.control.history import History
from asyncflow.engine.state.shared import Shared

Key = tuple[str, float, str | None]
"""A DAG's id, a logical date, and a task's id or `None` for the run."""


class Watch:
    """It may be made in a thread, and remembers an event that comes before anyone waits."""

    def __init__(self, remove: Callable[[Watch], object]) -> None:
        self._remove = remove
        self.has_fired = False
        self._future: asyncio.Future[None] | None = None

    def future(self) -> asyncio.Future[None]:
        self._future = asyncio.get_running_loop().create_future()
        if self.has_fired:
            self._future.set_result(None)
        return self._future

    def fire(self) -> None:
        self.has_fired = True
        if self._future and not self._future.done():
            self._future.set_result(None)

    def close(self) -> None:
        self._remove(self)


class Watchlist:
    """Subscribes to the engine's events only while something is watched."""

    def __init__(self, shared: Shared, history: History) -> None:
        self._shared, self._history = shared, history
        self._watches: dict[Key, set[Watch]] = {}
        self._unsubscribe: Callable[[], None] | None = None

    def add(self, keys: set[Key]) -> Watch:
        watch = Watch(partial(self._remove, keys))
        with self._shared.lock:
            self._unsubscribe = self._unsubscribe or self._shared.topics.events.add(self._on_event)
            for key in keys:
                self._watches.setdefault(key, set()).add(watch)
        return watch

    def _remove(self, keys: set[Key], watch: Watch) -> None:
        with self._shared.lock:
            for key in keys & self._watches.keys():
                self._watches[key].discard(watch)
                if not self._watches[key]:
                    del self._watches[key]
            if not self._watches and self._unsubscribe:
                self._unsubscribe()
                self._unsubscribe = None

    def keys(self) -> list[Key]:
        with self._shared.lock:
            return list(self._watches)

    def _on_event(self, event: Event) -> None:
        if event.data is None and (run := self._history.get(event.dag_id, event.run_id)):
            self.fire((event.dag_id, run.info.logical_time, event.task_id))

    def fire(self, key: Key) -> None:
        with self._shared.lock:
            woken = self._watches.pop(key, ())
        for watch in woken:
            watch.fire()
