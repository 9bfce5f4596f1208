"""Back-pressure: new runs begin a few at a time, and only so many may wait."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context

from asyncflow.core.errors import QueueFull
from asyncflow.engine.capacity.pacer import AT_ONCE


class Gate:
    """Under too much load the runs that have begun go first, and the rest queue here."""

    def __init__(self, most_queued: int) -> None:
        self._most_queued = most_queued
        self.queued: set[object] = set()
        """The runs that wait to be stored, to begin, or for a slot for one of their tasks."""
        self._line: OrderedDict[Callable[[], None], None] = OrderedDict()
        self._room = AT_ONCE
        self._context = Context()

    def require_room(self) -> None:
        if len(self.queued) >= self._most_queued:
            raise QueueFull(
                f"{len(self.queued):,} runs are waiting for room, so this one was not started. "
                "Try again later, or raise Engine(max_queued_runs=...)."
            )

    def admit(self, begin: Callable[[], None]) -> bool:
        """Call it now, or else return false and call it in a later pass of the loop."""
        if not self._room:
            self._line[begin] = None
            return False
        if self._room == AT_ONCE:
            asyncio.get_running_loop().call_soon(self._next_pass, context=self._context)
        self._room -= 1
        begin()
        return True

    def withdraw(self, begin: Callable[[], None]) -> None:
        self._line.pop(begin, None)

    def _next_pass(self) -> None:
        self._room = AT_ONCE
        while self._room and self._line:
            self.admit(self._line.popitem(last=False)[0])
