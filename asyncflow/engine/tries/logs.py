"""A try's log, on its way to the engine's subscribers and to the store."""

from __future__ import annotations

from typing import TYPE_CHECKING

from asyncflow.core.events import LogEntry
from asyncflow.engine.state.run import RunState
from asyncflow.engine.subscribers import TryOutput
from asyncflow.runtime.log import TryLog

if TYPE_CHECKING:
    from asyncflow.engine.state.journal import LogWriter


class PublishedLog(TryLog):
    """It holds neither its try nor its run, as it stays in the try's record."""

    __slots__ = ("_info", "_place", "_subscribers", "_writer")

    def __init__(
        self, run: RunState, place: tuple[str, int, int], writer: LogWriter | None
    ) -> None:
        TryLog.__init__(self, run.info.secrets)
        self._info, self._place, self._writer = run.info, place, writer
        self._subscribers = run.shared.topics.output

    def on_entry(self, entry: LogEntry) -> None:
        if self._writer:
            self._writer.add(entry)
        if self._subscribers.callbacks:
            info = self._info
            self._subscribers.notify(TryOutput(info.dag_id, info.run_id, *self._place, entry))

    def flush(self) -> None:
        TryLog.flush(self)
        if self._writer:
            self._writer.catch_up(self)
