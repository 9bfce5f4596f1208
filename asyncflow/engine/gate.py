"""Back-pressure: new runs begin a few at a time, and only so many may wait."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from contextvars import Context
from typing import TYPE_CHECKING

from asyncflow.core.errors import QueueFull
from asyncflow.engine.pacer import AT_ONCE

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow


class Gate:
    """Under too much load the runs that have begun go first, and the rest queue here."""

    def __init__(self, most_queued: int) -> None:
        self._most_queued = most_queued
        self.queued: set[object] = set()
        """The runs that wait to be stored, to begin, or for a slot for one of their tasks."""
        self._line: OrderedDict[Flow, None] = OrderedDict()
        self._room = AT_ONCE
        self._context = Context()

    def require_room(self) -> None:
        if len(self.queued) >= self._most_queued:
            raise QueueFull(
                f"{len(self.queued):,} runs are waiting for room, so this one was not started. "
                "Try again later, or raise Engine(max_queued_runs=...)."
            )

    def admit(self, flow: Flow) -> bool:
        """False if it must wait for a later pass of the loop."""
        if not self._room:
            self._line[flow] = None
            return False
        if self._room == AT_ONCE:
            asyncio.get_running_loop().call_soon(self._next_pass, context=self._context)
        self._room -= 1
        flow.seek_room()
        return True

    def withdraw(self, flow: Flow) -> None:
        self._line.pop(flow, None)

    def _next_pass(self) -> None:
        self._room = AT_ONCE
        while self._room and self._line:
            self.admit(self._line.popitem(last=False)[0])
