"""Holding a try to its `execution_timeout`, without blaming it for a loop that others blocked."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Generator
from time import monotonic
from typing import TYPE_CHECKING, Any

from asyncflow.executors.local import perform_blocking, perform_on_loop
from asyncflow.runtime.calls import unwrap

if TYPE_CHECKING:
    from asyncflow.engine.tries.attempt import Attempt

_NOTICEABLE = 0.1
"""Seconds. A timer this late means that the loop was blocked, and a victim gets this long more."""


class Stopwatch:
    """The work gets an asyncio task of its own, so that it can fail on time whatever it does."""

    def __init__(self, attempt: Attempt, seconds: float) -> None:
        self._attempt = attempt
        self._seconds = seconds
        self._overrun = 0.0
        self._is_over = False

    async def run(self) -> None:
        attempt = self._attempt
        deadline = attempt.deadline = monotonic() + self._seconds
        task = attempt.start_on_loop(
            self._on_loop() if attempt.step.on_loop else attempt.in_thread(self._in_thread)
        )
        await asyncio.wait([task], timeout=self._seconds)
        if not task.done() and not self._overrun:
            if self._is_over:
                await asyncio.wait([task])
            elif monotonic() - deadline > _NOTICEABLE:
                await asyncio.wait([task], timeout=_NOTICEABLE)
        attempt.deadline = None
        if task.done() and not self._overrun:
            return unwrap(task)  # type: ignore[no-any-return]
        if attempt.step.on_loop and self._overrun > _NOTICEABLE:
            attempt.write_log(
                "warning",
                f"The task blocked the loop until {self._overrun:.1f} s past its timeout. "
                "Blocking calls belong in a plain `def` task.",
            )
        attempt.interrupt(timeout := attempt.timed_out())
        raise timeout

    def note_overrun(self) -> None:
        if self._attempt.deadline:
            self._overrun = max(self._overrun, monotonic() - self._attempt.deadline)

    def _in_thread(self) -> None:
        try:
            perform_blocking(self._attempt.step, self._attempt)
        finally:
            self.note_overrun()
            self._is_over = True

    async def _on_loop(self) -> None:
        attempt = self._attempt
        remote = attempt.remote
        await _Stepped(self, remote.perform() if remote else perform_on_loop(attempt.step, attempt))

    def before_step(self) -> None:
        attempt = self._attempt
        if attempt.deadline and not self._overrun and (now := monotonic()) > attempt.deadline:
            attempt.deadline = now + _NOTICEABLE  # The time ran out while it was not its turn.


class _Stepped:
    """Awaits a coroutine, and lets a stopwatch time each of its turns on the loop."""

    def __init__(self, stopwatch: Stopwatch, work: Coroutine[Any, Any, None]) -> None:
        self._stopwatch = stopwatch
        self._work = work

    def __await__(self) -> Generator[Any, None, None]:
        thrown: BaseException | None = None
        while True:
            self._stopwatch.before_step()
            try:
                future = self._work.send(None) if thrown is None else self._work.throw(thrown)
            except StopIteration:
                return
            finally:
                self._stopwatch.note_overrun()
            try:
                thrown = None
                yield future
            except BaseException as error:
                thrown = error
