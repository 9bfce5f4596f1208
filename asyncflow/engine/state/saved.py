"""An instance as plain data."""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec import Struct

from asyncflow.core.events import Event
from asyncflow.engine.state.callbacks import Owed
from asyncflow.engine.state.tries import Try

Place = tuple[str, int]
"""A task id and a map index."""


class Call(Struct, omit_defaults=True, gc=False):
    """What a later try of its caller needs to know of a call. It is part of the stored format."""

    caller: Place | None
    """`None` once a clear has made it forget."""
    key: bytes
    lead: float = 0
    """At most how long its caller's own code took to come to it."""
    order: int = 0
    """Its place among its caller's calls, by when they ended."""
    rank: int = 0
    """Its place among those that were given together, and so have the same `order`."""
    taken_at: int | None = None
    """How many calls its caller had made as it took this one's failure, or gave up on it."""
    awaited_for: float | None = None
    """If its caller gave up on it, the seconds from the start of that try: any timeout is less."""
    is_void: bool = False
    """It has succeeded, but given back its message."""
    since: float | None = None
    due: float | None = None
    """When its wait began, and when it ends."""
    message: tuple[str, int] | None = None
    """The name and the number of that which it has received."""
    error: tuple[str, list[Any], dict[str, Any]] | None = None
    """The class, the arguments and the attributes of what it raised."""
    position: int = 0
    """How many items its caller had yielded before it, if that is a stream."""
    is_keyed: bool = False
    outlasted: tuple[int, float] | None = None
    """How many of its caller's own timeouts passed while it was awaited, and in what time."""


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
