"""Calls from other threads to the loop, through a pipe of their own.

Every stored task waits for one. `call_soon_threadsafe` would make that wait a tenth longer.
"""

import os
import weakref
from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import Any


class Wakeups:
    """It is made and closed on the loop."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()
        self._in, self._out = os.pipe()
        for end in self._in, self._out:
            os.set_blocking(end, False)
            # Only once no thread can write to it, as its number is then given to another file.
            weakref.finalize(self, os.close, end).atexit = False
        Context().run(loop.add_reader, self._in, self._make_calls)

    def call_soon(self, callback: Callable[..., Any], *args: Any) -> None:
        self._calls.append((callback, args))
        self._wake()

    def close(self) -> None:
        self._loop.remove_reader(self._in)

    def _wake(self) -> None:
        try:
            os.write(self._out, b"\0")
        except BlockingIOError:  # It is full, so the loop will wake.
            return

    def _make_calls(self) -> None:
        os.read(self._in, 4096)
        try:
            for _ in range(len(self._calls)):
                callback, args = self._calls.popleft()
                callback(*args)
        finally:
            if self._calls:
                self._wake()
