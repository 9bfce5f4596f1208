"""A run's bus: the one place where a state changes, and from which everything hears of it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from time import monotonic, time
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from asyncflow.core.events import Event
from asyncflow.core.rules import BIT
from asyncflow.core.states import ENDED_RUN, MOVES, RUNNING, DagRunState, TaskInstanceState

if TYPE_CHECKING:
    from asyncflow.engine.state.instance import Instance
    from asyncflow.engine.state.journal import Journal
    from asyncflow.engine.subscribers import Subscribers

_READ_WITHOUT_PAUSE = 1024
_LOOK_AGAIN = 0.05
"""Seconds between looks at the wall clock, which jumps when it is set or the machine sleeps."""


class Bus:
    """Publishing is synchronous and never waits. An instance's subscribers are in the plan."""

    __slots__ = (
        "_dag_id",
        "_epoch",
        "_next_look",
        "_outside",
        "_readers",
        "_run_id",
        "history",
        "is_closed",
        "journal",
        "key",
        "run_reason",
        "run_state",
        "saved",
        "settled",
    )

    def __init__(self, dag_id: str, run_id: str, outside: Subscribers[Event], key: int) -> None:
        self._dag_id = dag_id
        self._run_id = run_id
        self._outside = outside
        self._readers: dict[asyncio.Future[None], None] = {}
        self.history: list[Event] = []
        self.run_state = DagRunState.QUEUED
        self.run_reason = ""
        self.key = key
        """What the store knows the run by, or 0."""
        self.journal: Journal | None = None
        """Set while the run is stored, and this engine owns it."""
        self.saved = 0
        """How many of its events a store has been given."""
        self.settled: Callable[[], Awaitable[None]] | None = None
        """Waits until those are on disk."""
        self.is_closed = False
        self._next_look = self._epoch = 0.0
        """What to add to the monotonic clock, as the wall clock stood at its furthest."""

    def now(self) -> float:
        """The run's time: the wall clock's, but if that steps back, this goes on as it was."""
        if (steady := monotonic()) >= self._next_look:
            self._next_look = steady + _LOOK_AGAIN
            self._epoch = max(self._epoch, time() - monotonic())
        return steady + self._epoch

    def go_on_from(self, moment: float) -> None:
        """Its time is no earlier than this, which it has already seen."""
        self._epoch = max(self._epoch, moment - monotonic())

    def publish(self, instance: Instance, state: TaskInstanceState | None, reason: str) -> None:
        if instance.is_detached:
            return
        node = instance.node
        if state not in MOVES[instance.state]:
            raise RuntimeError(f"`{node.task_id}` cannot go from {instance.state} to {state}.")
        instance.state = state
        steady = monotonic()  # `now` and `_add`, written out: this is the hottest path.
        instance.event = event = Event(
            self._dag_id,
            self._run_id,
            node.task_id,
            instance.map_index,
            instance.try_number,
            state,
            reason,
            steady + self._epoch if steady < self._next_look else self.now(),
            len(self.history) + 1,
        )
        self.history.append(event)
        if self._readers or self._outside.callbacks:
            self._announce(event)
        if state is RUNNING:
            instance.announce_start()
        elif state in BIT:
            instance.announce_end(BIT[state])
        if self.journal:  # Last, so that a downstream's start makes it into the same commit.
            self.journal.note(instance)

    def publish_run(self, state: DagRunState, reason: str = "") -> None:
        self.run_state, self.run_reason = state, reason
        self._add(None, -1, 0, state, reason, None)

    def emit(self, instance: Instance, data: Any) -> None:
        node = instance.node
        self._add(node.task_id, instance.map_index, instance.try_number, instance.state, "", data)
        if self.journal:
            self.journal.note_events(self)

    def _add(
        self, task_id: str | None, index: int, try_number: int, state: Any, reason: str, data: Any
    ) -> None:
        number = len(self.history) + 1
        event = Event(
            self._dag_id,
            self._run_id,
            task_id,
            index,
            try_number,
            state,
            reason,
            self.now(),
            number,
            data,
        )
        self.history.append(event)
        self._announce(event)

    def catch_up(self, events: list[Event], state: DagRunState, reason: str) -> None:
        """Take the history that the store has."""
        self.history, self.saved = events, len(events)
        self.run_state, self.run_reason = state, reason
        self._wake_readers()

    def take_back(self, stored: int, since: Mapping[tuple[str | None, int], int]) -> None:
        """Drop the events of these instances after those numbers. The first `stored` all stay."""
        kept = (
            event
            for event in self.history[stored:]
            if event.number <= since.get((event.task_id, event.map_index), event.number)
        )
        renumbered = [replace(event, number=n) for n, event in enumerate(kept, stored + 1)]
        self.catch_up(self.history[:stored] + renumbered, DagRunState.RUNNING, "")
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
            while after >= len(self.history):
                if self.run_has_ended or self.is_closed or self.run_state is DagRunState.HELD:
                    return
                await self.changed()
            history = self.history
            events = history[after : after + _READ_WITHOUT_PAUSE]
            if self.settled:  # Or a crash could give these numbers to other events.
                await self.settled()
                if self.history is not history:
                    continue
            for event in events:
                yield event
            after += len(events)
            if len(events) == _READ_WITHOUT_PAUSE:
                await asyncio.sleep(0)

    async def changed(self) -> None:
        reader = asyncio.get_running_loop().create_future()
        self._readers[reader] = None
        try:
            await reader
        finally:
            self._readers.pop(reader, None)
