"""Where a mapped task keeps the instances that have ended well, so that they need no objects.

A million objects would fill the memory, and the garbage collector would stall the host on them.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Protocol

from asyncflow.core.events import Event
from asyncflow.core.states import SKIPPED, SUCCESS, TaskInstanceState
from asyncflow.engine.state.saved import InstanceSnapshot
from asyncflow.engine.state.tries import Try
from asyncflow.graph.outputs import RETURN_KEY

STATES: tuple[TaskInstanceState | None, ...] = None, SUCCESS, SKIPPED
_RARE = "log", "rendered", "label", "returned", "reason", "pauses", "is_restored"
_ELSEWHERE: Any = object()
_READ_AT_ONCE = 256


class Ended(Protocol):
    """What an archive keeps of an instance."""

    map_index: int
    state: TaskInstanceState | None
    event: Event | None
    last_try: Try | None
    cleared_at: int
    forgiven: int


class Archive:
    def __init__(self) -> None:
        self.codes = bytearray()
        """By map index, a place in `STATES`."""

    def __contains__(self, index: int) -> bool:
        return index < len(self.codes) and self.codes[index] != 0

    def state_at(self, index: int) -> TaskInstanceState | None:
        return STATES[self.codes[index]] if index < len(self.codes) else None

    def counts(self) -> dict[TaskInstanceState, int]:
        found = {state: self.codes.count(code) for code, state in enumerate(STATES) if state}
        return {state: count for state, count in found.items() if count}

    def indexes(self) -> Iterator[int]:
        return (index for index, code in enumerate(self.codes) if code)

    def skipped(self) -> Iterator[int]:
        index, code = -1, STATES.index(SKIPPED)
        while (index := self.codes.find(code, index + 1)) >= 0:
            yield index

    def others(self, size: int) -> Iterator[int]:
        """The indexes that it lacks."""
        index = -1
        while (index := self.codes.find(0, index + 1, size)) >= 0:
            yield index
        yield from (index for index in range(len(self.codes), size) if index not in self)

    def mark(self, indexes: range, state: TaskInstanceState | None) -> None:
        self.codes += bytes(max(indexes.stop - len(self.codes), 0))
        self.codes[indexes.start : indexes.stop] = bytes([STATES.index(state)]) * len(indexes)

    def add(self, member: Ended) -> bool:
        """False if it must stay an object."""
        raise NotImplementedError

    def read(self, indexes: Iterable[int]) -> Iterator[InstanceSnapshot]:
        raise NotImplementedError

    def values(self, key: str, indexes: Iterable[int]) -> dict[int, Any]:
        tried = (each for each in self.read(indexes) if each.last_try)
        return {
            each.map_index: each.last_try.xcoms[key]
            for each in tried
            if each.last_try
            and each.last_try.number > each.cleared_at
            and key in each.last_try.xcoms
        }


class Columns(Archive):
    """In memory, for successes."""

    def __init__(self, dag_id: str, run_id: str, task_id: str) -> None:
        super().__init__()
        self._source = dag_id, run_id, task_id
        self._numbers = array("d")
        """Four for each index: its try's start, end and lag, and its event's number."""
        self._results: list[Any] = []
        self._reasons: list[Any] = []
        self._rare: dict[int, dict[str, Any]] = {}
        self._earlier: dict[int, tuple[Try | None, int, int, int]] = {}

    def add(self, member: Ended) -> bool:
        record, event, index = member.last_try, member.event, member.map_index
        if not (record and event and record.ended == event.time and member.state is SUCCESS):
            return False
        if record.state is not SUCCESS or record.skips:
            return False
        if index >= len(self.codes):
            more = index + 1 + min(index, 4096) - len(self.codes)
            self._numbers.frombytes(bytes(32 * more))
            self._results += [None] * more
            self._reasons += [None] * more
            self.codes += bytes(more)
        numbers, at, xcoms = self._numbers, 4 * index, record.xcoms
        numbers[at], numbers[at + 1], numbers[at + 2] = record.started, event.time, record.lag
        numbers[at + 3], self._reasons[index] = event.number, event.reason
        is_usual = len(xcoms) == 1 and RETURN_KEY in xcoms
        self._results[index] = xcoms[RETURN_KEY] if is_usual else _ELSEWHERE
        rare = {} if is_usual or not xcoms else {"xcoms": xcoms}
        if record.log or record.rendered or record.label or record.is_restored or record.pauses:
            rare |= {name: value for name in _RARE if (value := getattr(record, name))}
        if rare or index in self._rare:
            self._rare[index] = rare
        if record.number > 1:
            self._earlier[index] = (
                record.previous,
                record.number,
                member.cleared_at,
                member.forgiven,
            )
        self.codes[index] = 1
        return True

    def _holds(self, index: int) -> bool:
        """Also if it has been taken out since a thread last looked among the members."""
        return index < len(self._reasons) and self._reasons[index] is not None

    def read(self, indexes: Iterable[int]) -> Iterator[InstanceSnapshot]:
        for index in filter(self._holds, indexes):
            started, ended, lag, event_number = self._numbers[4 * index : 4 * index + 4]
            previous, number, *counts = self._earlier.get(index) or (None, 1, 0, 0)
            fields = self._rare.get(index, {})
            record = Try(number, previous, started, ended, SUCCESS, lag=lag, is_over=True, **fields)
            if (result := self._results[index]) is not _ELSEWHERE:
                record.xcoms = {RETURN_KEY: result}
            reason = self._reasons[index]
            event = Event(*self._source, index, number, SUCCESS, reason, ended, int(event_number))
            yield InstanceSnapshot(self._source[2], index, event, record, counts[0], counts[1])

    def values(self, key: str, indexes: Iterable[int]) -> dict[int, Any]:
        found, results = {}, self._results
        for index in filter(self._holds, indexes):
            if (result := results[index]) is _ELSEWHERE:
                if key in (xcoms := self._rare.get(index, {}).get("xcoms", ())):
                    found[index] = xcoms[key]
            elif key == RETURN_KEY:
                found[index] = result
        return found


class InStore(Archive):
    """For a stage of a stored run. It keeps only their states, and reading blocks."""

    def __init__(self, read: Callable[[Sequence[int]], list[InstanceSnapshot]]) -> None:
        super().__init__()
        self._read = read

    def add(self, member: Ended) -> bool:
        self.mark(range(member.map_index, member.map_index + 1), member.state)
        return True

    def read(self, indexes: Iterable[int]) -> Iterator[InstanceSnapshot]:
        left = iter(indexes)
        while some := list(islice(left, _READ_AT_ONCE)):
            yield from self._read(some)

    def copy(self) -> InStore:
        twin = InStore(self._read)
        twin.codes = self.codes.copy()
        return twin
