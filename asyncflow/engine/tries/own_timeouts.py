"""Having a replayed call outlast as many of its caller's asyncio timeouts as it did at first.

It is for calls that are made *aside*: in another asyncio task than the caller's own, which a
timeout need not cancel.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress

_SLACK = 1.0
"""Seconds. After so much longer than at first, the caller must have gone another way."""


class OwnTimeouts:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._count, self._has_passed = 0, asyncio.Event()
        self._asked: dict[object, tuple[int, float]] = {}
        """By asyncio task, the count and the time as it made its call."""

    def note_timeout(self) -> None:
        self._count += 1
        self._has_passed.set()
        self._has_passed.clear()

    def note_call(self) -> None:
        self._asked[asyncio.current_task()] = self._count, self._loop.time()

    def note_end(self) -> None:
        del self._asked[asyncio.current_task()]

    def outlasted(self) -> tuple[int, float] | None:
        """How many have passed since this asyncio task made its call, and in how many seconds."""
        count, time = self._asked.get(asyncio.current_task(), (self._count, 0))
        return (self._count - count, self._loop.time() - time) if count < self._count else None

    async def outlast(self, count: int, seconds: float) -> None:
        if asked := self._asked.get(asyncio.current_task()):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds + _SLACK):
                    while self._count < asked[0] + count:
                        await self._has_passed.wait()
