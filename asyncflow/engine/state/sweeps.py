"""A sweep is a change to many of a run's instances, such as a cancel or a clear.

A run's sweeps are made one after another, in slices. Between the slices its running tries may end,
but none begins, so no task acts on a change that is half made.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import count

from asyncflow.engine.capacity.slicer import SLICE, Sliceable
from asyncflow.engine.subscribers import logger


class Sweeps:
    """Those that one run has yet to finish."""

    def __init__(
        self, first: Sliceable, on_slice: Callable[[], None], on_done: Callable[[], None]
    ) -> None:
        self._queue = deque([first])
        self.done = asyncio.Event()
        self.steps = self._all(on_slice, on_done)

    def add(self, steps: Sliceable) -> None:
        self._queue.append(steps)

    def finish(self) -> None:
        """All at once, when there is no time left."""
        deque(self.steps, maxlen=0)

    def _all(self, on_slice: Callable[[], None], on_done: Callable[[], None]) -> Sliceable:
        while self._queue:
            try:
                for number, _ in zip(count(1), self._queue.popleft()):
                    if not number % SLICE:
                        on_slice()
                    yield
            except Exception:
                logger.exception("The engine failed while changing a run.")
        self.done.set()
        on_done()
