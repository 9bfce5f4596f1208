"""All that a run knows of a store. A run in memory has no journal."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from asyncflow.core.events import LogEntry
    from asyncflow.engine.state.bus import Bus
    from asyncflow.engine.state.instance import Instance
    from asyncflow.engine.state.run import RunState
    from asyncflow.engine.state.tries import Try
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.log import TryLog
    from asyncflow.runtime.waiting import Pause, TaskDeferred
    from asyncflow.store.rows import Wait

LogSource = tuple[int, str, int, int]
"""A run's key, a task's id, a map index and a try's number."""


class LogWriter(Protocol):
    def add(self, entry: LogEntry) -> None: ...

    def catch_up(self, log: TryLog) -> None: ...


class Journal(Protocol):
    """What is noted in one pass of the loop is committed together. Noting never waits."""

    def note(self, instance: Instance) -> None: ...

    def note_unbegun(self, instance: Instance, record: Try) -> None:
        """Whoever resumes its run is to make that very try."""

    def note_events(self, bus: Bus) -> None: ...

    def note_item(self, bus: Bus, feed: str, number: int, data: bytes) -> None: ...

    def note_batch(self, bus: Bus, feed: str, number: int, indexes: list[int]) -> None: ...

    def drop_items(self, bus: Bus, feed: str) -> None: ...

    def note_run(self, run: RunState) -> None: ...

    def note_dag(self, run_key: int, dag: DAG) -> None: ...

    def drop_members(self, fan: Instance, first_index: int) -> None: ...

    def gather(self) -> None:
        """Turn what has been noted into rows now, so that less is left for the next commit."""

    def batch(self) -> AbstractContextManager[None]:
        """What is noted in this block is committed together, however many passes it takes."""

    def committed(self) -> asyncio.Future[None]:
        """Resolved once all so far is on disk, however long the store is out of order."""

    async def settled(self) -> None:
        """The same for one who only reads, and who must not be left waiting once it is closed."""

    def round_trip(self, key: str, value: Any, others: Mapping[str, bytes]) -> tuple[bytes, Any]:
        """An XCom encoded, and as a resumed run would see it."""

    async def pack_wait(self, pauses: int, pause: Pause, now: float) -> Wait | None: ...

    async def unpack_wait(self, wait: Wait, now: float) -> TaskDeferred: ...

    def open_log(self, source: LogSource) -> LogWriter: ...
