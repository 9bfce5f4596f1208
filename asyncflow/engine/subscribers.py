"""Those who listen to an engine from outside. None of them can hold up or break a run."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar

from asyncflow.core.errors import FellBehind
from asyncflow.core.events import AssetUpdate, Event, LogEntry
from asyncflow.runtime.backend import current_try

logger = logging.getLogger("asyncflow")
T = TypeVar("T")


class Subscribers(Generic[T]):
    def __init__(self) -> None:
        self.callbacks: tuple[Callable[[T], Any], ...] = ()

    def add(self, callback: Callable[[T], Any]) -> Callable[[], None]:
        """Returns the function that unsubscribes."""

        def remove() -> None:
            self.callbacks = tuple(other for other in self.callbacks if other is not callback)

        self.callbacks += (callback,)
        return remove

    def notify(self, item: T) -> None:
        token = current_try.set(None)  # What a subscriber prints is not a task's output.
        for callback in self.callbacks:
            try:
                callback(item)
            except Exception:
                logger.exception("The subscriber %r raised.", callback)
        current_try.reset(token)


class TryOutput(NamedTuple):
    """A log entry, and the try that wrote it. For a DAG's callback, `task_id` is empty."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    entry: LogEntry


class Topics:
    """All that can be listened to, from before the engine opens."""

    def __init__(self) -> None:
        self.events: Subscribers[Event] = Subscribers()
        self.output: Subscribers[TryOutput] = Subscribers()
        self.run_changes: Subscribers[Any] = Subscribers()
        """They get a run when its own state changes, and pay nothing for those of its tasks."""
        self.retirements: Subscribers[str] = Subscribers()
        """They get a DAG's id when one of its runs has stopped being active here."""
        self.parkings: Subscribers[tuple[str, str]] = Subscribers()
        """They get the ids of a run that has left memory to wait in the store."""
        self.asset_updates: Subscribers[AssetUpdate] = Subscribers()
        self.store_changes: Subscribers[None] = Subscribers()
        """They hear when another process has written to the store, or a task has set a Variable."""
        self.lapses: Subscribers[None] = Subscribers()
        """They hear when the engine's slots in the store may have gone to others."""
        self.reconnections: Subscribers[None] = Subscribers()
        """They hear when the store is reached anew, and may have lost its latest commits."""
        self.dag_changes: Subscribers[None] = Subscribers()
        """They hear when the engine has opened, and when a DAG has come, gone or broken."""
        self.has_page = False
        """A web page is listening, so tries keep their rendered fields."""


class EventStream:
    """An engine's events from now on, as an async iterator with a bounded buffer."""

    def __init__(self, subscribers: Subscribers[Event], buffer: int) -> None:
        self._events: deque[Event] = deque()
        self._buffer = buffer
        self._arrived = asyncio.Event()
        self._open = True
        self._overflowed = False
        self._unsubscribe = subscribers.add(self._receive)

    def _receive(self, event: Event) -> None:
        if len(self._events) < self._buffer:
            self._events.append(event)
            self._arrived.set()
        else:
            self._overflowed = True
            self.close()

    def close(self) -> None:
        """Take no more events. Those in the buffer can still be read."""
        self._open = False
        self._unsubscribe()
        self._arrived.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._overflowed:
                raise FellBehind(
                    f"This reader fell {self._buffer:,} events behind and was cut off."
                )
            if not self._open:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        return self._events.popleft()
