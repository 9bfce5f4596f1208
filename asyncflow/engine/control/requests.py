"""What people can ask of a run. Each is data, so that it can be sent to the run's owner.

The names of the classes and of their fields are part of the stored format.
"""

from msgspec import Struct, structs

from asyncflow.core.states import TaskInstanceState


class Cancel(Struct, tag=True):
    reason: str


class Clear(Struct, tag=True):
    task_id: str | None = None
    map_index: int | None = None
    downstream: bool = False
    upstream: bool = False
    only_failed: bool = False
    others: list[tuple[str, int | None]] = []
    """More tasks and map indexes. Cleared one by one, some would start before the others wait."""

    def parts(self) -> list["Clear"]:
        named = [(self.task_id, self.map_index), *self.others]
        return [structs.replace(self, task_id=name, map_index=i, others=[]) for name, i in named]


class Retry(Struct, tag=True):
    """Clear what failed, and what a failure or a cancellation kept from running."""


class Mark(Struct, tag=True):
    task_id: str
    state: TaskInstanceState
    map_index: int | None = None
    among: list[int] | None = None
    """In place of all its map indexes."""


class CancelLosers(Struct, tag=True):
    """Skip what has not ended above a task that has."""

    task_id: str


Rerun = Clear | Retry | Mark
"""Those after which tasks may run, and which therefore need the DAG's code."""
Request = Cancel | CancelLosers | Rerun
