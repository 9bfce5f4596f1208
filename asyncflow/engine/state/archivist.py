"""Putting a run's instances and events away once they are on disk, and no sweep needs them."""

from __future__ import annotations

import asyncio
from typing import Any, Protocol

from asyncflow.engine.capacity.slicer import SLICE
from asyncflow.engine.state.event_log import EventLog
from asyncflow.engine.state.shared import Shared


class Owner(Protocol):
    def put_away(self, keeper: Any, index: int) -> None: ...

    async def until_swept(self) -> None: ...


class Archivist:
    def __init__(self, shared: Shared, events: EventLog) -> None:
        self._shared, self._events = shared, events
        self._waiting: list[tuple[object, int]] = []
        """Closures would be enough objects to set off the garbage collector."""
        self._is_at_work = False
        self.pause = asyncio.Lock()

    def add(self, run: Owner, keeper: object, index: int) -> None:
        """It holds the run only while it works, so that it keeps none in memory."""
        self._waiting.append((keeper, index))
        if not self._is_at_work:
            self._is_at_work = True
            self._shared.in_background(self._work(run))

    async def _work(self, run: Owner) -> None:
        events = self._events
        try:
            while waiting := self._waiting:
                self._waiting, history, count = [], events.history, events.count
                if events.settled:
                    await events.settled()
                for start in range(0, len(waiting), SLICE):
                    await asyncio.sleep(0)
                    async with self.pause:
                        await run.until_swept()
                        if not self._shared.is_open:
                            return
                        for keeper, index in waiting[start : start + SLICE]:
                            run.put_away(keeper, index)
                        if events.history is history:
                            events.put_away(count)
        finally:
            self._is_at_work = False
