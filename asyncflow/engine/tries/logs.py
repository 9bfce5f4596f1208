"""A try's log, on its way to the engine's subscribers and to the store."""

from __future__ import annotations

from functools import partial

from asyncflow.core.events import LogEntry
from asyncflow.engine.state.journal import LogSource, LogWriter
from asyncflow.engine.state.run import RunState
from asyncflow.engine.subscribers import Subscribers, TryOutput
from asyncflow.runtime.log import TryLog


class PublishedLog(TryLog):
    """It holds neither its try nor its run, as it stays in the try's record."""

    def __init__(self, run: RunState, place: tuple[str, int, int], source: LogSource) -> None:
        info, journal = run.info, run.bus.journal
        self._writer = journal.open_log(source) if journal else None
        origin = info.dag_id, info.run_id, *place
        on_entry = partial(_publish, run.shared.topics.output, origin, self._writer)
        super().__init__(info.secrets, on_entry)

    def flush(self) -> None:
        super().flush()
        if self._writer:
            self._writer.catch_up(self)


def _publish(
    subscribers: Subscribers[TryOutput],
    origin: tuple[str, str, str, int, int],
    writer: LogWriter | None,
    entry: LogEntry,
) -> None:
    if writer:
        writer.add(entry)
    if subscribers.callbacks:
        subscribers.notify(TryOutput(*origin, entry))
