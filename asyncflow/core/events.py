"""What the bus carries."""

from typing import Any, NamedTuple

from msgspec import Struct

from asyncflow.core.states import DagRunState, TaskInstanceState


# Events hold nothing that could be part of a cycle, so the garbage collector need not visit them.
class Event(Struct, frozen=True, gc=False):
    """A change of state, or a task's progress. With no `task_id` it is the run's own."""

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
    number: int = 0
    """Its place among its run's events, from 1."""
    data: Any = None
    """What a task emitted, as JSON data. `None` for a change of state."""


class LogEntry(Struct, frozen=True, gc=False):
    """One or more whole lines of a try's log."""

    time: float
    level: str
    """`info`, `warning` and so on for a logger's record; `stdout` or `stderr` for output."""
    text: str


class Partition(NamedTuple):
    """The part of some data that a run or an update is about, such as one hour or one region."""

    key: str
    time: float | None = None


class AssetUpdate(Struct, frozen=True, omit_defaults=True):
    """A change of an asset, and the task instance that made it, if any."""

    name: str
    uri: str
    time: float
    extra: dict[str, Any] = {}
    aliases: list[str] = []
    source: tuple[str, str, str, int] | None = None
    """The ids of a DAG, a run and a task, and a map index."""
    source_dates: tuple[float, float, float] | None = None
    """That run's logical date and data interval."""
    id: int = 0
    """Its place among all updates."""
    partition: Partition | None = None

    @property
    def keys(self) -> set[str]:
        """The keys by which a schedule may refer to the asset."""
        return {self.name, self.uri, *map(alias_key, self.aliases)}


def alias_key(name: str) -> str:
    return f"airflow://alias/{name}"  # No asset may have this scheme.
