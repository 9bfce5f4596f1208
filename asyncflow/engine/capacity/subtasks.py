"""The threads and asyncio tasks that a try has set going, which may outlive it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

THREAD_WAIT = 30.0
"""Seconds for which work that outlived its try holds the try's slots, and holds up a retry."""


class Subtasks(set[asyncio.Future[Any]]):
    """Those that are running now. A thread is a plain future, and cannot be cancelled."""

    def track(self, future: asyncio.Future[Any]) -> None:
        self.add(future)
        future.add_done_callback(self.discard)

    def cancel(self) -> None:
        for future in self:
            if isinstance(future, asyncio.Task):
                future.cancel()

    async def wait(self, timeout: float, *, threads: bool = True) -> bool:
        return await wait_for_all(
            lambda: (each for each in self if threads or isinstance(each, asyncio.Task)), timeout
        )


async def wait_for_all(find: Callable[[], Iterable[asyncio.Future[Any]]], timeout: float) -> bool:
    """Also for those that turn up meanwhile. Returns whether all have ended in time."""
    now = asyncio.get_running_loop().time
    deadline = now() + timeout
    while running := {each for each in find() if not each.done()}:
        _, pending = await asyncio.wait(running, timeout=deadline - now())
        if pending:
            return False
    return True
