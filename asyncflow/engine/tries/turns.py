"""Giving a caller the ends of its concurrent calls in turns, which a later try can repeat.

A turn gives all the ends that have come, in one pass of the loop, and then leaves the caller time
to act on them. Its ends get the same `order`, by which a replay gives them together again.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable

from asyncflow.engine.state.calls import Called

PASSES = 6
"""Of the loop, in which a caller can act on a turn, as by cancelling a race's losers."""
_WORKERS_TURN = 0.005


class Settling:
    """The time that a caller gets after a turn. It is true until that has passed."""

    def __init__(self, is_remote: bool, then: Callable[[], None]) -> None:
        self._loop, self._is_remote, self._then = asyncio.get_running_loop(), is_remote, then
        self._handle: asyncio.Handle | None = None

    def __bool__(self) -> bool:
        return self._handle is not None

    def start(self, passes: int = PASSES) -> None:
        self.cancel()
        if not passes:
            self._then()
        elif self._is_remote:
            self._handle = self._loop.call_later(_WORKERS_TURN, self.start, 0)
        else:
            self._handle = self._loop.call_soon(self.start, passes - 1)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
            self._handle = None


class CallTurns:
    def __init__(self, is_remote: bool) -> None:
        self._is_remote = is_remote
        self._waiters: deque[tuple[Called, asyncio.Future[None]]] = deque()
        self.settling = Settling(is_remote, self._give)

    def wait(self, member: Called) -> asyncio.Future[None]:
        self._waiters.append((member, waiter := asyncio.get_running_loop().create_future()))
        if not self.settling:
            self.settling.start(1)
        return waiter

    def _give(self) -> None:
        turn: list[Called] = []
        # A worker's loop would not get several ends in one pass.
        while self._waiters and not (turn and self._is_remote):
            member, waiter = self._waiters.popleft()
            if not waiter.done():
                waiter.set_result(None)
                turn.append(member)
        if turn:
            order = max(each.call.order for each in turn)
            for rank, each in enumerate(turn):
                if (each.call.order, each.call.rank) != (order, rank):
                    each.call.order, each.call.rank = order, rank
                    each.save()
            self.settling.start()

    def close(self) -> None:
        self.settling.cancel()
        for _, waiter in self._waiters:
            waiter.cancel()
