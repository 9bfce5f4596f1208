"""Starting and waking a run's coroutines a few at a time, so that the loop keeps its turn."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncflow.engine.instance import Instance

AT_ONCE = 64
_NO_BACKLOG: deque[Instance] = deque()  # Most runs never have one.


class Pacer:
    """At most `AT_ONCE` of a run's coroutines are in the loop's ready queue; none until it opens.

    Each, as its turn comes, lets in the next, which then runs in the loop's following pass.
    """

    __slots__ = ("_backlog", "_is_open", "_room")

    def __init__(self) -> None:
        self._room = 0
        self._is_open = False
        self._backlog: deque[Instance] = _NO_BACKLOG

    def open(self) -> None:
        self._is_open, self._room = True, AT_ONCE
        while self._room and self._backlog:
            self.admit(self._backlog.popleft())

    def close(self) -> None:
        self._is_open, self._room = False, 0

    def admit(self, instance: Instance) -> None:
        if not self._room:
            self._backlog = self._backlog or deque()
            self._backlog.append(instance)
        elif instance.proceed():
            self._room -= 1

    def arrived(self) -> None:
        if not self._is_open:
            return
        while self._backlog:
            if self._backlog.popleft().proceed():
                return
        self._room += 1
