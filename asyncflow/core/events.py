"""What the bus carries."""

from msgspec import Struct

from asyncflow.core.states import DagRunState, TaskInstanceState


# Events hold only strings and numbers, so the garbage collector need never visit them.
class Event(Struct, frozen=True, gc=False):
    """A change of state: of one task instance, or of the run itself if `task_id` is `None`."""

    dag_id: str
    run_id: str
    task_id: str | None
    map_index: int
    try_number: int
    state: TaskInstanceState | DagRunState | None
    """`None` if the instance was cleared, so that it waits again."""
    reason: str
    time: float
    """Seconds since the Unix epoch."""


class LogEntry(Struct, frozen=True, gc=False):
    """One or more whole lines of a try's log."""

    time: float
    level: str
    """`info`, `warning` and so on for a logger's record; `stdout` or `stderr` for output."""
    text: str
