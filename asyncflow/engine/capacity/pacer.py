"""Starting and waking a run's coroutines a few at a time, so that the loop keeps its turn."""

from __future__ import annotations

from collections import deque
from typing import Protocol

AT_ONCE = 64


class Paced(Protocol):
    def proceed(self) -> bool:
        """Create or wake its coroutine. False if there is no need."""


_NO_BACKLOG: deque[Paced] = deque()  # Most runs never have one.


class Pacer:
    """At most `AT_ONCE` of a run's coroutines are in the loop's ready queue; none until it opens.

    Each, as its turn comes, lets in the next, which then runs in the loop's following pass.
    """

    __slots__ = ("_backlog", "_is_open", "_room")

    def __init__(self) -> None:
        self._room = 0
        self._is_open = False
        self._backlog: deque[Paced] = _NO_BACKLOG

    def open(self) -> None:
        if self._is_open:
            return
        self._is_open, self._room = True, AT_ONCE
        while self._room > 0 and self._backlog:
            self.admit(self._backlog.popleft())

    def close(self) -> None:
        self._is_open, self._room = False, 0

    def admit(self, instance: Paced) -> None:
        if self._room <= 0:
            self._backlog = self._backlog or deque()
            self._backlog.append(instance)
        elif instance.proceed():
            self._room -= 1

    def admit_now(self, instance: Paced) -> None:
        """In the place of a coroutine that is ending, so it adds none to the ready queue."""
        if instance.proceed() and self._is_open:
            self._room -= 1

    def arrived(self) -> None:
        if not self._is_open:
            return
        while self._backlog and self._room >= 0:
            if self._backlog.popleft().proceed():
                return
        self._room += 1
