"""The threads and asyncio tasks that a try has set going, which may outlive it."""

from __future__ import annotations

import asyncio
from typing import Any

THREAD_WAIT = 30.0
"""Seconds for which work that outlived its try holds the try's slots, and holds up a retry."""


class Subtasks(set[asyncio.Future[Any]]):
    """Those that are running now. A thread is a plain future, and cannot be cancelled."""

    _whole: Subtasks | None = None

    def track(self, future: asyncio.Future[Any]) -> None:
        self.add(future)
        future.add_done_callback(self.discard)
        if self._whole is not None:
            self._whole.track(future)

    def join(self, whole: Subtasks) -> None:
        """These, and all that follow, are tracked there too."""
        if self._whole is None:
            self._whole = whole
            for future in self:
                whole.track(future)

    def cancel(self) -> None:
        for future in self:
            if isinstance(future, asyncio.Task):
                future.cancel()

    async def wait(self, timeout: float, *, threads: bool = True) -> bool:
        """Returns whether all have ended."""
        now = asyncio.get_running_loop().time
        deadline = now() + timeout
        while running := [
            each for each in self if not each.done() and (threads or isinstance(each, asyncio.Task))
        ]:
            _, pending = await asyncio.wait(running, timeout=deadline - now())
            if pending:
                return False
        return True
