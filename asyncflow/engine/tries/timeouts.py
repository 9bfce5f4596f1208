"""Holding a try to its `execution_timeout`, without blaming it for a loop that others blocked."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Coroutine, Generator
from time import monotonic
from typing import TYPE_CHECKING, Any

from asyncflow.executors.local import perform_blocking, perform_on_loop

if TYPE_CHECKING:
    from asyncflow.engine.tries.attempt import Attempt

_NOTICEABLE = 0.1
"""Seconds. A timer this late means that the loop was blocked, and a victim gets this long more."""


class LeftBehind(BaseException):
    """Unwinds the asyncio task of a stopped try's code, whose instance has gone on in another."""


class Stopwatch:
    """Awaits a try's work, and times each of its turns on the loop.

    The work runs in its instance's asyncio task. If the try is stopped, the instance moves to a
    new task and leaves the work behind, so that the try ends on time whatever its code does.
    """

    __slots__ = ("_attempt", "_is_over", "_overrun", "_seconds", "_timer")

    def __init__(self, attempt: Attempt, seconds: float) -> None:
        self._attempt, self._seconds = attempt, seconds
        self._overrun, self._is_over = 0.0, False
        self._timer: asyncio.TimerHandle | None = None

    def __await__(self) -> Generator[Any, None, None]:
        attempt, work, thrown = self._attempt, self._work(), None
        attempt.deadline = due = monotonic() + self._seconds
        loop = attempt.shared.loop
        when = loop.time() + self._seconds
        try:
            while True:
                try:
                    future = work.send(None) if thrown is None else work.throw(thrown)
                except StopIteration:
                    return
                finally:
                    self._note_overrun()
                if not self._timer and due < math.inf:  # Work that never waits needs none.
                    self._timer = loop.call_at(when, self._expire, due)
                try:
                    thrown = None
                    yield future
                except BaseException as error:
                    thrown = error
                if attempt.deadline and not self._overrun and monotonic() > attempt.deadline:
                    attempt.deadline = monotonic() + _NOTICEABLE  # It was not its turn.
        finally:
            if self._timer:
                self._timer.cancel()
            if attempt.deadline is None:
                raise LeftBehind
            attempt.deadline = None
            if self._overrun:
                raise self._time_out()

    def _work(self) -> Coroutine[Any, Any, None]:
        attempt = self._attempt
        if attempt.remote:
            return attempt.remote.perform()
        if attempt.step.on_loop:
            return perform_on_loop(attempt.step, attempt)
        return attempt.in_thread(self._in_thread)

    def _in_thread(self) -> None:
        try:
            perform_blocking(self._attempt.step, self._attempt)
        finally:
            self._note_overrun()
            self._is_over = True

    def _note_overrun(self) -> None:
        deadline = self._attempt.deadline
        if deadline and not self._is_over and (late := monotonic() - deadline) > self._overrun:
            self._overrun = late

    def _expire(self, due: float) -> None:
        if self._overrun or not (self._is_over or monotonic() - due > _NOTICEABLE):
            self._time_out()
        elif not self._is_over:
            self._timer = self._attempt.shared.loop.call_later(_NOTICEABLE, self._expire, math.inf)

    def _time_out(self) -> BaseException:
        attempt = self._attempt
        if attempt.step.on_loop and self._overrun > _NOTICEABLE:
            attempt.write_log(
                "warning",
                f"The task blocked the loop until {self._overrun:.1f} s past its timeout. "
                "Blocking calls belong in a plain `def` task.",
            )
        attempt.interrupt(timeout := attempt.timed_out())
        return timeout
