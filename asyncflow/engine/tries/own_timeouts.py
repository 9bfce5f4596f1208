"""Having a replayed call outlast as many of its caller's asyncio timeouts as it did at first.

It is for calls in other asyncio tasks than the caller's own, which a timeout need not cancel.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from contextvars import Context
from typing import Any

from asyncflow.engine.tries.timeouts import Stopwatch
from asyncflow.engine.tries.turns import Settling

_SLACK = 1.0
"""Seconds. After so much longer than at first, the caller must have gone another way."""


def _is_in_a_wait(task: asyncio.Task[Any]) -> bool:
    """In `asyncio.wait`, `wait_for` or `as_completed`."""
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        if frame.f_globals is vars(asyncio.tasks):
            return frame.f_code is not asyncio.sleep.__code__
        is_timed = frame.f_code is Stopwatch.__await__.__code__
        awaited = frame.f_locals["work"] if is_timed else getattr(awaited, "cr_await", None)
    return False


class OwnTimeouts:
    """A timeout leaves no record, so this looks at the caller each time that it is woken."""

    def __init__(self, caller: asyncio.Task[Any] | None) -> None:
        self._caller, self._loop = caller, asyncio.get_running_loop()
        self._count, self._has_passed = 0, asyncio.Event()
        self._asked: dict[object, tuple[int, float]] = {}
        """By asyncio task, the count and the time as it made its call."""
        self._after_an_end = Settling(False, lambda: None)
        self._is_in_a_wait = False
        self._follow()

    def _follow(self) -> None:
        if not (caller := self._caller) or caller.done():
            return
        if (awaited := getattr(caller, "_fut_waiter", None)) is None:
            self._loop.call_soon(self._follow, context=Context())
        else:
            self._is_in_a_wait = _is_in_a_wait(caller)
            awaited.add_done_callback(self._on_woken, context=Context())

    def _on_woken(self, awaited: asyncio.Future[Any]) -> None:
        if awaited.cancelled() or (self._is_in_a_wait and not self._after_an_end):
            self._count += 1
            self._has_passed.set()
            self._has_passed.clear()
        self._follow()

    def note_call(self) -> None:
        self._asked[asyncio.current_task()] = self._count, self._loop.time()

    def note_end(self, *, is_given: bool) -> None:
        del self._asked[asyncio.current_task()]
        if is_given:
            self._after_an_end.start()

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

    def close(self) -> None:
        self._caller = None
