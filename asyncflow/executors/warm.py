"""The executor "process": workers that make one try after another."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from asyncflow.executors.processes import EXIT_WAIT, Started, WorkerProcess, Workers, start_python


async def _start(descriptors: Sequence[int]) -> Started:
    return start_python(["warm"], descriptors)


class WarmPool:
    """Starts a process whenever none is idle. Its callers' slots are what bound their number."""

    def __init__(self, workers: Workers, most_idle: int) -> None:
        self._workers, self._most_idle = workers, most_idle
        self._idle: list[WorkerProcess] = []

    @property
    def is_idle(self) -> bool:
        return self._workers.alive <= set(self._idle)

    async def hire(self) -> WorkerProcess:
        self._idle = [worker for worker in self._idle if worker.is_alive]
        worker = (
            self._idle.pop() if self._idle else await self._workers.start(_start, self._take_back)
        )
        worker.refresh()
        return worker

    def _take_back(self, worker: WorkerProcess) -> None:
        if len(self._idle) < self._most_idle and worker.is_alive and not worker.is_spent:
            self._idle.append(worker)
        else:
            worker.discard()

    async def close(self) -> None:
        """The idle ones get a moment to exit by themselves, and so to flush what they have open."""
        self._most_idle = 0
        for worker in self._idle:
            worker.link.close()
        if self._idle:
            await asyncio.wait([worker.exited for worker in self._idle], timeout=EXIT_WAIT)
