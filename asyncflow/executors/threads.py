"""The engine's own threads. They are daemons, so a stuck one never keeps the process alive."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")


class Job:
    """One call. `finished` is resolved when its thread is done with it."""

    __slots__ = ("context", "done", "error", "finished", "function", "seconds", "value")

    def __init__(self, function: Callable[[], Any], finished: asyncio.Future[None]) -> None:
        self.function = function
        self.context = copy_context()
        self.finished = finished
        self.done = False
        self.seconds = 0.0
        self.value: Any = None
        self.error: BaseException | None = None

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class ThreadPool:
    """Starts a thread whenever none is idle. Past `most` threads, jobs wait in a queue."""

    def __init__(self, loop: asyncio.AbstractEventLoop, most: float = math.inf) -> None:
        self._loop, self._most = loop, most
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._threads = 0
        self._busy = 0
        self._finished: deque[Job] = deque()
        self._report_is_due = False

    def submit(self, function: Callable[[], Any]) -> Job:
        if self._busy == self._threads < self._most:
            name = f"asyncflow-{self._threads}"
            threading.Thread(target=self._work, name=name, daemon=True).start()
            self._threads += 1
        self._busy += 1
        job = Job(function, self._loop.create_future())
        self._jobs.put(job)
        return job

    async def run(self, function: Callable[[], T]) -> T:
        job = self.submit(function)
        await job.finished
        result: T = job.result()
        return result

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            began = perf_counter()
            try:
                job.value = job.context.run(job.function)
            except BaseException as error:
                job.error = error
            job.seconds = perf_counter() - began
            self._finished.append(job)
            del job  # An idle thread must not keep a run alive.
            # One wake-up of the loop serves all the jobs that finish before it is heard.
            if not self._report_is_due:
                self._report_is_due = True
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(self._report)

    def _report(self) -> None:
        self._report_is_due = False
        while self._finished:
            job = self._finished.popleft()
            job.done = True
            self._busy -= 1
            if not job.finished.done():
                job.finished.set_result(None)
