"""A run as plain data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from asyncflow.core.events import Event
from asyncflow.core.states import DagRunState
from asyncflow.engine.state.callbacks import Owed
from asyncflow.engine.state.tries import Try

if TYPE_CHECKING:
    from asyncflow.engine.state.archive import InStore
    from asyncflow.engine.state.contents import Contents


class Call(Struct, omit_defaults=True, gc=False):
    """What a later try of its caller needs to know of a call. It is part of the stored format."""

    caller: tuple[str, int] | None
    """`None` once a clear has made it forget."""
    key: bytes
    lead: float = 0
    """At most how long its caller's own code took to come to it."""
    order: int = 0
    """Its place among its caller's calls, by when they ended."""
    taken_at: int | None = None
    """How many calls its caller had made as it took this one's failure, or gave up on it."""
    awaited_for: float | None = None
    """Seconds, if its caller gave up on it."""
    is_void: bool = False
    """It has succeeded, but given back its message."""
    due: float | None = None
    """When its wait ends."""
    message: tuple[str, int] | None = None
    """The name and the number of that which it has received."""
    error: tuple[str, list[Any], dict[str, Any]] | None = None
    """The class, the arguments and the attributes of what it raised."""


class InstanceSnapshot(NamedTuple):
    task_id: str
    map_index: int
    event: Event | None
    """Its latest, which holds its state and the reason."""
    last_try: Try | None
    cleared_at: int
    forgiven: int
    size: int = 0
    """For a mapped task itself, into how many instances it has expanded."""
    was_cut_off: bool = False
    owed: Owed | None = None
    origin: Call | int | None = None
    """A call's record, or a stream's `began_after`."""


class Snapshot(NamedTuple):
    state: DagRunState
    reason: str
    started: float | None
    stop_reasons: tuple[str, ...]
    events: list[Event]
    """The latest. A store has any others."""
    instances: list[InstanceSnapshot]
    archives: dict[str, InStore]
    feeds: dict[str, Contents]
    owed: Owed | None = None
    ready_since: dict[tuple[str | None, int], float] = {}
    """For each unfinished instance, its first event since it last ended or was cleared."""
