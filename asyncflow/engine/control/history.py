"""What tries, the scheduler and the page may ask about a DAG's runs.

With a store these calls block. On the loop they go through `Storage.read`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct

from asyncflow.engine.state.run import RunState
from asyncflow.graph.dag import DAG
from asyncflow.graph.ids import former_ids
from asyncflow.runtime.backend import InstanceSummary
from asyncflow.runtime.run_info import RunInfo


class Listed(Struct, frozen=True):
    run_id: str
    run_type: str
    state: str
    logical_time: float
    created: float
    ended: float | None

    @classmethod
    def of(cls, info: RunInfo, state: str) -> Listed:
        return cls(info.run_id, info.run_type, state, info.logical_time, info.created, info.ended)


class History(ABC):
    @abstractmethod
    def get(self, dag_id: str, run_id: str) -> RunState | None:
        """A run that is in memory, and that nobody else can have changed."""

    @abstractmethod
    def add(self, run: RunState) -> None:
        """It has become active: it is new, or runs again."""

    @abstractmethod
    def note_end(self, run: RunState) -> None:
        """It is active no more."""

    @abstractmethod
    def dag_ids(self) -> list[str]: ...

    @abstractmethod
    def info_of(self, dag: DAG, run_id: str) -> RunInfo | None: ...

    @abstractmethod
    def all_of(self, dag_id: str) -> list[RunInfo]: ...

    @abstractmethod
    def newest(self, dag_id: str, state: str | None, offset: int, limit: int) -> list[Listed]: ...

    @abstractmethod
    def run_id_at(self, dag_id: str, logical_time: float) -> str | None: ...

    @abstractmethod
    def ids_before(self, dag_id: str, logical_time: float) -> Iterator[str]:
        """A DAG's runs with an earlier logical date, the latest first."""

    @abstractmethod
    def previous(self, info: RunInfo, *, any_type: bool) -> tuple[float, str] | None:
        """The logical time and id of the run before this one. Manual ones count if `any_type`."""

    @abstractmethod
    def success_before(self, info: RunInfo) -> RunInfo | None: ...

    @abstractmethod
    def is_overtaken(self, info: RunInfo) -> bool:
        """Whether a run with a later logical date is running."""

    @abstractmethod
    def count_unfinished(self, dag_id: str) -> int: ...

    @abstractmethod
    def failures_in_a_row(self, dag_id: str, most: int) -> list[float]:
        """When they ended, for those of the DAG's latest runs that all have failed."""

    def states(self, dag_id: str, run_id: str, task_id: str | None) -> set[str | None]:
        """Those of a task's instances, or with no task the run's. Empty if it is unknown."""
        run = self.get(dag_id, run_id)
        if run is None or task_id is None:
            return {run.bus.run_state} if run else set()
        return run.graph[task_id].states() if task_id in run.graph else set()

    def logical_times(self, dag_id: str, since: float) -> set[float]:
        return {run.logical_time for run in self.all_of(dag_id) if run.logical_time >= since}

    def states_of(self, dag: DAG, run_id: str, task_id: str | None) -> set[str | None]:
        """The same, but the run may know the task by the id from which it has been renamed."""
        task = dag.task_dict.get(task_id or "")
        formers = former_ids(task) if task else []
        found = (self.states(dag.dag_id, run_id, name) for name in (task_id, *formers))
        return next(filter(None, found), set())

    def summaries(self, dag_id: str, run_id: str) -> list[InstanceSummary]:
        return run.graph.summaries() if (run := self.get(dag_id, run_id)) else []

    def pull(
        self,
        dag_id: str,
        run_id: str,
        task_id: str | None,
        key: str | None,
        indexes: Collection[int] | None,
    ) -> dict[int, Any]:
        return run.graph.pull(task_id, key, indexes) if (run := self.get(dag_id, run_id)) else {}
