"""Putting a run's instances and events away once they are on disk, and no sweep needs them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from asyncflow.engine.capacity.slicer import SLICE
from asyncflow.engine.state.event_log import EventLog
from asyncflow.engine.state.shared import Shared


class Archivist:
    def __init__(self, shared: Shared, events: EventLog) -> None:
        self._shared, self._events = shared, events
        self._waiting: list[Callable[[], None]] = []
        self._is_at_work = False
        self.pause = asyncio.Lock()

    def add(self, put_away: Callable[[], None], until_swept: Callable[[], Awaitable[None]]) -> None:
        """It holds neither for longer than it works, so that it keeps no run in memory."""
        self._waiting.append(put_away)
        if not self._is_at_work:
            self._is_at_work = True
            self._shared.in_background(self._work(until_swept))

    async def _work(self, until_swept: Callable[[], Awaitable[None]]) -> None:
        events = self._events
        try:
            while waiting := self._waiting:
                self._waiting, history, count = [], events.history, events.count
                if events.settled:
                    await events.settled()
                for start in range(0, len(waiting), SLICE):
                    await asyncio.sleep(0)
                    async with self.pause:
                        await until_swept()
                        if not self._shared.is_open:
                            return
                        for put_away in waiting[start : start + SLICE]:
                            put_away()
                        if events.history is history:
                            events.put_away(count)
        finally:
            self._is_at_work = False
