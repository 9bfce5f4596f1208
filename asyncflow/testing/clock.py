"""A clock that jumps to the next retry or poke whenever the engine has nothing else to do."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from itertools import count

from asyncflow.engine.api import overview
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.internals import Internals
from asyncflow.runtime.backend import Backend, current_try
from asyncflow.runtime.waiting import Clock, Deadline

_QUIET_PASSES = 6
"""More than the loop passes that lie between one event and the try that it starts."""
_WHILE_BUSY = 0.002


def _ring(alarm: asyncio.Future[None]) -> None:
    if not alarm.done():
        alarm.set_result(None)


class SkippingClock(Clock):
    """While a task is at work it keeps real time, so a sensor cannot outrun what it waits for."""

    skips = True

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sleeping: set[asyncio.Future[None]] = set()
        self._for_outsiders: set[asyncio.Future[None]] = set()
        self._alarms: list[tuple[float, int, asyncio.Future[None]]] = []
        self._order = count()
        self._wakings = 0
        self._ticker: asyncio.Task[None] | None = None
        self._idle: list[Backend | None] = []

    @property
    def _internals(self) -> Internals:
        return internals_of(self._engine)

    @contextmanager
    def idling(self) -> Iterator[None]:
        self._idle.append(backend := current_try.get())
        try:
            yield
        finally:
            self._idle.remove(backend)

    def set_deadline(self, seconds: float, callback: Callable[[], object]) -> Deadline:
        """The clock jumps to a deadline only on its way to a later sleep's end."""
        alarm = self._alarm_in(seconds, asyncio.get_running_loop().create_future())
        timer = asyncio.get_running_loop().call_later(seconds, _ring, alarm)
        alarm.add_done_callback(lambda _: timer.cancel())
        alarm.add_done_callback(lambda _: alarm.cancelled() or callback())
        return alarm

    async def sleep(self, seconds: float, wake: asyncio.Future[None] | None = None) -> None:
        alarm = self._alarm_in(seconds, wake or asyncio.get_running_loop().create_future())
        if self._ticker is None or self._ticker.done():
            self._ticker = self._internals.in_background(self._tick())
        self._sleeping.add(alarm)
        try:
            await alarm
        finally:
            self._sleeping.discard(alarm)
            self._wakings += 1

    async def await_outsider(self, seconds: float, wake: asyncio.Future[None]) -> None:
        self._for_outsiders.add(wake)
        try:
            await self.sleep(seconds, wake)
        finally:
            self._for_outsiders.discard(wake)

    def _may_jump_to(self, alarm: asyncio.Future[None]) -> bool:
        """Until the test waits for a run, it may yet send the signal that a task waits for."""
        is_plain = alarm in self._sleeping and alarm not in self._for_outsiders
        runs = self._internals.active_runs() if self._for_outsiders and not is_plain else None
        return runs is None or any(map(overview.is_awaited, runs))

    def _alarm_in(self, seconds: float, alarm: asyncio.Future[None]) -> asyncio.Future[None]:
        if seconds < math.inf:
            heappush(self._alarms, (self._internals.elapsed() + seconds, next(self._order), alarm))
        return alarm

    async def _tick(self) -> None:
        engine, alarms = self._internals, self._alarms
        while self._sleeping:
            is_quiet = await self._is_quiet()
            while alarms and alarms[0][2].done():
                heappop(alarms)
            if is_quiet and alarms and self._sleeping and self._may_jump_to(alarms[0][2]):
                self.skipped += max(0, alarms[0][0] - engine.elapsed())
            else:
                await asyncio.sleep(_WHILE_BUSY)
            while alarms and alarms[0][0] <= engine.elapsed() + 1e-6:
                _ring(heappop(alarms)[2])

    async def _is_quiet(self) -> bool:
        before = self._activity()
        for _ in range(_QUIET_PASSES):
            await asyncio.sleep(0)
        if self._activity() != before or any(alarm.done() for alarm in self._for_outsiders):
            return False
        idle, runs = set(filter(None, self._idle)), self._internals.active_runs()
        return not any(overview.is_at_work(run, idle) for run in runs)

    def _activity(self) -> tuple[int, int, int]:
        events = sum(overview.progress_of(run).events for run in self._internals.active_runs())
        return len(self._alarms), self._wakings, events
