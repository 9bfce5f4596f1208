"""Back-pressure: new runs begin a few at a time, and only so many may wait."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context

from asyncflow.core.errors import QueueFull
from asyncflow.engine.capacity.backlog import Backlog, Turns
from asyncflow.engine.capacity.pacer import AT_ONCE


class Gate:
    """Under too much load the runs that have begun go first, and the rest queue here."""

    def __init__(self, most_queued: int) -> None:
        self._most_queued = most_queued
        self.backlog = Backlog()
        self._lines: Turns[OrderedDict[Callable[[], None], None]] = Turns()
        self._room = AT_ONCE
        self._context = Context()

    @property
    def is_full(self) -> bool:
        return self.backlog.size >= self._most_queued

    def has_room(self, tenant: str) -> bool:
        """When it is full, only the tenant with the longest backlog is refused, up to a point."""
        size, by_tenant = self.backlog.size, self.backlog.by_tenant
        if not self.is_full:
            return True
        return size < 2 * self._most_queued and by_tenant.get(tenant, 0) < max(by_tenant.values())

    def require_room(self, tenant: str) -> None:
        if not self.has_room(tenant):
            raise QueueFull(
                f"{self.backlog.size:,} runs are waiting for room, so this one was not started. "
                "Try again later, or raise Engine(max_queued_runs=...)."
            )

    def admit(self, tenant: str, begin: Callable[[], None]) -> bool:
        """Call it now, or else return false and call it in a later pass of the loop."""
        if not self._room:
            if tenant not in self._lines:
                self._lines[tenant] = OrderedDict()
            self._lines[tenant][begin] = None
            return False
        if self._room == AT_ONCE:
            asyncio.get_running_loop().call_soon(self._next_pass, context=self._context)
        self._room -= 1
        begin()
        return True

    def withdraw(self, tenant: str, begin: Callable[[], None]) -> None:
        if (line := self._lines.get(tenant)) and begin in line:
            del line[begin]
            self._lines.end_turn(tenant)

    def _next_pass(self) -> None:
        self._room = AT_ONCE
        while self._room and self._lines:
            tenant, line = self._lines.first()
            begin, _ = line.popitem(last=False)
            self._lines.end_turn(tenant)
            self.admit(tenant, begin)
