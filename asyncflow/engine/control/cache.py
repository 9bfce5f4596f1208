"""The successes that tasks with a `Cache` have left for later runs."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING, Any

from msgspec import Struct

if TYPE_CHECKING:
    from asyncflow.engine.state.journal import LogSource
    from asyncflow.graph.dag import DAG

MOST_ENTRIES = 10_000


class Entry(Struct, frozen=True):
    made: float
    source: str
    """In words."""
    xcoms: dict[str, Any]
    skips: list[tuple[list[str], str]]
    secrets: list[str]
    """Those that its task's run had named, and that are in the XComs anyway."""
    outlet_events: str
    """What its task said of its assets, from `OutletEvents.dump`."""
    load: int = 0
    """That of its DAG's file, whose classes its XComs may be of."""


def load_of(dag: DAG) -> int:
    return dag.file.load if dag.file else 0


class ResultCache:
    """In memory. The least recently used go first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, Entry] = OrderedDict()

    async def get(self, key: str, dag: DAG) -> Entry | None:
        if entry := self._entries.get(key):
            self._entries.move_to_end(key)
        return entry

    def put(
        self, key: str, entry: Entry, ttl: float | None, encoded: dict[str, bytes], by: LogSource
    ) -> None:
        self._entries[key] = entry
        self._entries.move_to_end(key)
        if len(self._entries) > MOST_ENTRIES:
            self._entries.popitem(last=False)
