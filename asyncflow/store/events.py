"""A run's events, in batches: each a JSON list of the fields that differ between its events."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import json

from asyncflow.core.errors import StoreDamaged
from asyncflow.core.events import Event
from asyncflow.core.states import DagRunState, TaskInstanceState
from asyncflow.store.rows import storable

MOST_IN_A_ROW = 256
_Fields = tuple[str | None, int, int, str | None, str, float, Any]
_decoder = json.Decoder(list[_Fields])
_TASK_STATES: dict[str | None, TaskInstanceState] = {s.value: s for s in TaskInstanceState}


def event_rows(run: int, events: Sequence[Event]) -> Iterator[tuple[int, int, bytes]]:
    for start in range(0, len(events), MOST_IN_A_ROW):
        batch = events[start : start + MOST_IN_A_ROW]
        fields = [
            (e.task_id, e.map_index, e.try_number, e.state, storable(e.reason), e.time, e.data)
            for e in batch
        ]
        yield run, batch[-1].number, json.encode(fields)


def number_before(row: tuple[int, int, bytes]) -> int:
    """The number of the last event before this row."""
    return row[1] - len(_decoder.decode(row[2]))


def read_events(dag_id: str, run_id: str, rows: Iterable[tuple[int, bytes]]) -> list[Event]:
    """Each row is the number of its last event, and its data."""
    events: list[Event] = []
    try:
        for last, row in rows:
            batch = _decoder.decode(row)
            for number, fields in enumerate(batch, last - len(batch) + 1):
                task_id, index, try_number, name, reason, time, data = fields
                state = _TASK_STATES.get(name) if task_id else DagRunState(name or "")
                source = dag_id, run_id, task_id, index, try_number
                events.append(Event(*source, state, reason, time, number, data))
    except ValueError as error:
        raise StoreDamaged(f"A record in the store is damaged: {error}.") from None
    return events
