"""What the runs of one open engine share. It is built as the engine opens, and never replaced."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping
from time import time_ns
from typing import Any, TypeVar

from msgspec import Struct, field

from asyncflow.core.errors import EngineClosed
from asyncflow.engine.capacity.executors import Executors
from asyncflow.engine.capacity.gate import Gate
from asyncflow.engine.capacity.limits import Limits
from asyncflow.engine.capacity.slicer import Slicer
from asyncflow.engine.state.tries import RunningTry
from asyncflow.engine.subscribers import Topics
from asyncflow.executors.threads import ThreadPool
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.waiting import Clock

T = TypeVar("T")
NOT_OPEN = "Runs start and change only inside the engine's `async with` block."


class _UniqueTime:
    def __init__(self) -> None:
        self._microsecond, self._lock = 0, threading.Lock()

    def __call__(self) -> float:
        with self._lock:
            now, following = time_ns() // 1000, self._microsecond + 1
            # After a step back of the wall clock, it follows that.
            self._microsecond = following if 0 < following - now < 1_000_000 else now
            return self._microsecond / 1e6


class Shared(Struct, frozen=True, eq=False):
    loop: asyncio.AbstractEventLoop
    clock: Clock
    topics: Topics
    limits: Limits
    executors: Executors
    gate: Gate
    slicer: Slicer
    threads: ThreadPool
    """For tasks' code. Slots bound their number."""
    io_threads: ThreadPool
    """A few, for reading the store and for copying large values."""
    resources: Mapping[str, Any]
    cleanup_timeout: float
    delays: bool
    sends_alerts: bool
    background: dict[asyncio.Task[Any], str | None] = field(default_factory=dict)
    """Tasks beside the instances' own. Closing waits for those that have a description."""
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    loop_thread: int = field(default_factory=threading.get_ident)
    lock: threading.Lock = field(default_factory=threading.Lock)
    unique_time: Callable[[], float] = field(default_factory=_UniqueTime)
    """Calls in a row give different microseconds, so that runs get different ids."""

    @property
    def is_open(self) -> bool:
        return not self.closing.is_set()

    def require_open(self) -> None:
        if self.closing.is_set():
            raise self.closed_error(NOT_OPEN)

    def closed_error(self, message: str) -> BaseException:
        """A try that this engine's closing gets in the way of is interrupted, and does not fail."""
        caller = current_try.get()
        interruption = caller.suspend_with(self) if isinstance(caller, RunningTry) else None
        return interruption or EngineClosed(message)

    def elapsed(self) -> float:
        """Seconds on a clock that only goes forward."""
        return self.loop.time() + self.clock.skipped

    def in_background(
        self, coroutine: Coroutine[Any, Any, T], description: str | None = None
    ) -> asyncio.Task[T]:
        return self.watch_over(asyncio.Task(coroutine, loop=self.loop), description)

    def watch_over(self, task: asyncio.Task[T], description: str | None) -> asyncio.Task[T]:
        self.background[task] = description
        task.add_done_callback(self.background.pop)
        return task

    def shielded(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """For a change that must not be left half made if its caller is cancelled."""

        def pass_on(task: asyncio.Task[T]) -> None:  # `asyncio.shield` would take four callbacks.
            del self.background[task]
            if task.cancelled():
                outcome.cancel()
            elif (error := task.exception()) is not None and not outcome.done():
                outcome.set_exception(error)
            elif not outcome.done():
                outcome.set_result(task.result())

        outcome: asyncio.Future[T] = self.loop.create_future()
        self.background[task := asyncio.Task(coroutine, loop=self.loop)] = "A write to the store"
        task.add_done_callback(pass_on)
        return outcome
