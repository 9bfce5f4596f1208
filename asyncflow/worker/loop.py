"""A worker's event loop. It has a thread of its own, so that `def` tasks get the main one."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import cached_property
from queue import SimpleQueue
from typing import Any, TypeVar

from asyncflow.runtime.calls import caught, unwrap

T = TypeVar("T")


def _turning(loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
    def turn() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # From a task that a try has made.
                loop.run_forever()

    threading.Thread(target=turn, name="asyncflow-loop", daemon=True).start()
    return loop


class SideLoop:
    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return _turning(asyncio.new_event_loop())

    def run_here(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a process's first coroutine in this thread. The loop then gets its own thread."""
        loop = self._loop = asyncio.new_event_loop()
        self.tasks.add(task := loop.create_task(caught(coroutine)))
        task.add_done_callback(self.tasks.discard)
        while not task.done():
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_until_complete(asyncio.wait([task]))
        _turning(loop)
        return unwrap(task)  # type: ignore[no-any-return]

    @property
    def is_current(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        ended: SimpleQueue[asyncio.Task[Any]] = SimpleQueue()

        def start() -> None:
            self.tasks.add(task := asyncio.create_task(caught(coroutine)))
            task.add_done_callback(self.tasks.discard)
            task.add_done_callback(ended.put)

        self._loop.call_soon_threadsafe(start)
        return unwrap(ended.get())  # type: ignore[no-any-return]

    def cancel_all(self) -> None:
        """Returns once they have cleaned up."""

        async def cancel() -> None:
            if others := self.tasks - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others)

        self.run(cancel())
