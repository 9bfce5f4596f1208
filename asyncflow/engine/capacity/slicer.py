"""Doing long work on the loop a slice at a time, so that the application keeps its turn."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Generator, Iterator
from contextvars import Context
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
SLICE = 250
Sliceable = Iterator[None]
"""Work as a generator, which yields after each instance that it has dealt with."""


class Slicer:
    """All of an engine's work shares `SLICE` steps in each pass of the loop, and takes turns."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._context = loop, Context()
        self._waiting: deque[Sliceable] = deque()
        self._left = SLICE
        self._is_working = self._is_scheduled = False

    def run(self, steps: Sliceable) -> None:
        """Short work is done at once, unless this pass has used up its steps."""
        self._waiting.append(steps)
        if not self._is_working:
            self._work()

    def _work(self) -> None:
        self._is_working = True
        try:
            while self._waiting and self._left:
                steps = self._waiting.popleft()
                self._left -= sum(1 for _ in islice(steps, self._left))
                if not self._left:
                    self._waiting.append(steps)
        finally:
            self._is_working = False
            if self._left < SLICE and not self._is_scheduled:
                self._is_scheduled = True
                self._loop.call_soon(self._next_pass, context=self._context)

    def _next_pass(self) -> None:
        self._left, self._is_scheduled = SLICE, False
        self._work()


def reporting(steps: Generator[None, None, T], outcome: asyncio.Future[T]) -> Sliceable:
    """The same work, which leaves its result or its error in `outcome`."""
    try:
        result = yield from steps
    except Exception as error:
        if not outcome.done():
            outcome.set_exception(error)
    else:
        if not outcome.done():
            outcome.set_result(result)
