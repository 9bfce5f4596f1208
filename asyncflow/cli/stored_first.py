"""Holding back what the command says of a run, until a crash could no longer make it untrue."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Self

from asyncflow.core.errors import AsyncflowError
from asyncflow.engine.api.engine import Engine, internals_of

Write = Callable[[], None]


class StoredFirst:
    """Makes writes in their order, each once all that the engine did before it is on disk.

    It is entered before the engine, and makes the rest when that has closed.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = internals_of(engine), Lock()
        self._waiting: deque[Write] = deque()
        self._is_writing = self._holds_back = False

    def __enter__(self) -> Self:
        self._loop, self._holds_back = asyncio.get_running_loop(), True
        return self

    def __exit__(self, *_: object) -> None:
        self._holds_back = False
        self._write(len(self._waiting))

    def add(self, write: Write) -> None:
        """From any thread."""
        if not (self._holds_back and self._engine.store):
            return write()
        with self._lock:
            self._waiting.append(write)
            if not self._is_writing:
                self._is_writing = True
                asyncio.run_coroutine_threadsafe(self._keep_writing(), self._loop)
        return None

    async def _keep_writing(self) -> None:
        while self._is_writing:
            count = len(self._waiting)
            with suppress(AsyncflowError):  # The command reports a store that is out of order.
                await self._engine.settled()
            self._write(count)
            with self._lock:
                self._is_writing = bool(self._waiting)

    def _write(self, count: int) -> None:
        for _ in range(min(count, len(self._waiting))):
            self._waiting.popleft()()
