"""A clock that jumps to the next retry or poke whenever the engine has nothing else to do."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from itertools import count

from asyncflow.core.states import DEFERRED
from asyncflow.engine.host import Host
from asyncflow.runtime.backend import Backend, current_try
from asyncflow.runtime.waiting import Clock

_QUIET_PASSES = (
    6  # More than the loop passes that lie between one event and the try that it starts.
)
_WHILE_BUSY = 0.002


class SkippingClock(Clock):
    """While a task is at work it keeps real time, so a sensor cannot outrun what it waits for."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._sleepers: list[tuple[float, int, asyncio.Future[None]]] = []
        self._order = count()
        self._ticker: asyncio.Task[None] | None = None
        self._idle: list[Backend | None] = []

    @contextmanager
    def idling(self) -> Iterator[None]:
        self._idle.append(backend := current_try.get())
        try:
            yield
        finally:
            self._idle.remove(backend)

    async def sleep(self, seconds: float, wake: asyncio.Future[None] | None = None) -> None:
        host = self._host
        alarm = wake or host.loop.create_future()
        heappush(self._sleepers, (host.elapsed() + seconds, next(self._order), alarm))
        if self._ticker is None or self._ticker.done():
            self._ticker = host.in_background(self._tick())
        await alarm

    async def _tick(self) -> None:
        host, sleepers = self._host, self._sleepers
        while sleepers:
            if await self._is_quiet():
                while sleepers and sleepers[0][2].done():
                    heappop(sleepers)
                self.skipped += max(0, sleepers[0][0] - host.elapsed()) if sleepers else 0
            else:
                await asyncio.sleep(_WHILE_BUSY)
            while sleepers and sleepers[0][0] <= host.elapsed() + 1e-6:
                if not (alarm := heappop(sleepers)[2]).done():
                    alarm.set_result(None)

    async def _is_quiet(self) -> bool:
        before = self._activity()
        for _ in range(_QUIET_PASSES):
            await asyncio.sleep(0)
        if self._activity() != before:
            return False
        instances = (each for flow in self._host.runs.active for each in flow.each())
        # A trigger is at work, in real time, unless it says that it is idling.
        at_work = (
            each.attempt
            for each in instances
            if each.attempt
            and each.is_in_a_try
            and (not each.attempt.is_paused or each.state is DEFERRED)
        )
        idle = set(self._idle)
        return all(attempt in idle for attempt in at_work)

    def _activity(self) -> tuple[int, int]:
        return len(self._sleepers), sum(len(flow.bus.history) for flow in self._host.runs.active)
