"""A run's events in their order, and those who read them as they come."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from asyncflow.core.events import Event
from asyncflow.core.states import ENDED_RUN, DagRunState
from asyncflow.engine.subscribers import Subscribers
from asyncflow.runtime.calls import without_blocking

_PAGE = 1024
_own_fields = attrgetter(*Event.__struct_fields__[2:])


class EventLog(Struct, eq=False):
    _dag_id: str
    _run_id: str
    _outside: Subscribers[Event]
    key: int
    """What the store knows the run by, or 0."""
    history: list[Event] = []
    """Its latest events. Only a run with many instances puts earlier ones away."""
    earlier: int = 0
    read_stored: Callable[[int, int], list[Event]] | None = None
    run_state: DagRunState = DagRunState.QUEUED
    run_reason: str = ""
    saved: int = 0
    """How many of its events a store has been given."""
    settled: Callable[[], Awaitable[None]] | None = None
    """Waits until those are on disk."""
    is_closed: bool = False
    _packed: list[bytes] | None = None
    _readers: dict[asyncio.Future[None], None] = {}

    @property
    def count(self) -> int:
        return self.earlier + len(self.history)

    @property
    def has_readers(self) -> bool:
        return bool(self._readers)

    @property
    def is_long(self) -> bool:
        return len(self.history) >= 3 * _PAGE

    def put_away(self, most: int) -> None:
        """A page or two of its first `most` events. If the run is stored, those are on disk."""
        import pickle

        for _ in range(2):
            if self.is_long and self.earlier + _PAGE <= most:
                if not self.key:
                    self._packed = self._packed or []
                    self._packed.append(pickle.dumps([*map(_own_fields, self.history[:_PAGE])]))
                self.earlier += _PAGE
                del self.history[:_PAGE]

    def events_after(self, number: int) -> list[Event]:
        """Up to a page of them. It may block on a store."""
        if (start := number - self.earlier) >= 0:
            return self.history[start : start + _PAGE]
        if self.read_stored:
            return self.read_stored(number, min(_PAGE, -start))
        import pickle

        assert self._packed
        page = pickle.loads(self._packed[number // _PAGE])[number % _PAGE :]
        return [Event(self._dag_id, self._run_id, *fields) for fields in page]

    def all_events(self) -> Iterator[Event]:
        number = 0
        while events := self.events_after(number):
            yield from events
            number += len(events)

    def catch_up(self, events: list[Event], state: DagRunState, reason: str) -> None:
        """Take the history that the store has."""
        self.history, self.earlier = events, events[0].number - 1 if events else 0
        self.saved = self.count
        self.run_state, self.run_reason = state, reason
        self._wake_readers()

    def take_back(self, stored: int, since: Mapping[tuple[str | None, int], int]) -> None:
        """Drop the events of these instances after those numbers. The first `stored` all stay."""
        kept = (
            event
            for event in self.history[stored - self.earlier :]
            if event.number <= since.get((event.task_id, event.map_index), event.number)
        )
        renumbered = [replace(event, number=n) for n, event in enumerate(kept, stored + 1)]
        self.catch_up(self.history[: stored - self.earlier] + renumbered, DagRunState.RUNNING, "")
        self.saved = stored

    def close(self) -> None:
        """The run is unfinished, yet no more will be heard of it here."""
        self.is_closed = True
        self._wake_readers()

    @property
    def run_has_ended(self) -> bool:
        return self.run_state in ENDED_RUN

    def _wake_readers(self) -> None:
        while self._readers:
            if not (reader := self._readers.popitem()[0]).done():
                reader.set_result(None)

    def _announce(self, event: Event) -> None:
        if self._readers:
            self._wake_readers()
        if self._outside.callbacks:
            self._outside.notify(event)

    async def read(self, after: int = 0) -> AsyncIterator[Event]:
        """A reader is only a position in the history, so a slow one costs nothing."""
        while True:
            while after >= self.count:
                if self.run_has_ended or self.is_closed or self.run_state is DagRunState.HELD:
                    return
                await self.changed()
            history = self.history
            events = await without_blocking(self.events_after, after)
            if self.settled:  # Or a crash could give these numbers to other events.
                await self.settled()
                if self.history is not history:
                    continue
            for event in events:
                yield event
            after += len(events)
            if after < self.count:
                await asyncio.sleep(0)

    async def changed(self) -> None:
        reader = asyncio.get_running_loop().create_future()
        self._readers[reader] = None
        try:
            await reader
        finally:
            self._readers.pop(reader, None)
