"""Having a replayed call outlast its caller's `asyncio.wait` or `wait_for` if it did so at first.

Such a timeout leaves no record, so it is noticed by the frame in which the caller waits.
"""

from __future__ import annotations

import asyncio
from types import FrameType
from typing import Any, NamedTuple

from asyncflow.engine.tries.timeouts import Stopwatch
from asyncflow.engine.tries.turns import Settling

_AFTER_A_TIMEOUT = 0.01


class Asked(NamedTuple):
    changes: int
    time: float


class OwnTimeouts:
    def __init__(self, caller: asyncio.Task[Any] | None) -> None:
        self._caller, self._loop = caller, asyncio.get_running_loop()
        self._wait: FrameType | None = None
        self._changes = 0
        """How often the caller has begun or left a timed wait, other than on a call's end."""
        self._settling = Settling(False, self._look_after_an_end)

    def _timed_wait(self) -> FrameType | None:
        awaited: Any = self._caller and self._caller.get_coro()
        while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
            if frame.f_code in (asyncio.wait.__code__, asyncio.wait_for.__code__):
                return None if frame.f_locals["timeout"] is None else frame
            is_timed = frame.f_code is Stopwatch.__await__.__code__
            awaited = frame.f_locals["work"] if is_timed else getattr(awaited, "cr_await", None)
        return None

    def _look(self) -> None:
        if (wait := self._timed_wait()) is not self._wait:
            self._wait = wait
            self._changes += not self._settling

    def _look_after_an_end(self) -> None:
        self._wait = self._timed_wait()

    def note_call(self) -> Asked:
        self._look()
        return Asked(self._changes, self._loop.time())

    def note_end(self, asked: Asked) -> float:
        """For how many seconds the call was awaited, or 0 if no timeout can have passed."""
        self._look()
        if self._wait:
            self._settling.start()
        return 0 if self._changes == asked.changes else self._loop.time() - asked.time

    async def let_pass(self, seconds: float) -> None:
        """Those that are shorter than that, for so long."""
        due = self._loop.time() + seconds
        while (wait := self._timed_wait()) and (timeout := wait.f_locals["timeout"]) < seconds:
            if self._loop.time() >= due:
                return
            await asyncio.sleep(timeout + _AFTER_A_TIMEOUT)
