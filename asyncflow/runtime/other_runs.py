"""The part of `Backend` through which a try starts and observes other runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

from asyncflow.core.errors import AsyncflowError
from asyncflow.runtime.backend import current_try

if TYPE_CHECKING:
    from asyncflow.core.states import DagRunState
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.timetables import DataInterval
    from asyncflow.runtime.backend import InstanceSummary
    from asyncflow.runtime.run_info import RunInfo


class OtherRuns(Protocol):
    def dag(self, dag_id: str) -> DAG:
        """Raises `DagNotFound`. It may load files, so it is for a thread."""

    def dags(self) -> Mapping[str, DAG]: ...

    def is_paused(self, dag_id: str) -> bool | None:
        """`None` unless the engine has a scheduler that knows it."""

    def find(self, dag_ids: list[str]) -> list[RunInfo]:
        """The known runs of these DAGs, or of all if there are none."""

    def summaries(self, dag_id: str, run_id: str) -> list[InstanceSummary]: ...

    def run_id_at(self, dag_id: str, logical_date: datetime) -> str | None:
        """The id of the DAG's newest run with this logical date."""

    def states(self, dag_id: str, run_id: str, task_id: str | None) -> set[str | None]:
        """The states of a task's instances or, with no task, of the run. Empty if unknown."""

    def watch(
        self, dag_id: str, logical_dates: Iterable[datetime], task_ids: Iterable[str | None]
    ) -> None:
        """Cut the try's next pause short if these have an event. Call it before looking at them."""

    async def start(
        self,
        dag: DAG,
        *,
        conf: Mapping[str, Any] | None,
        run_id: str | None,
        logical_date: datetime | None,
        data_interval: DataInterval | None = None,
        input: Any = None,
    ) -> RunInfo:
        """The id must be new."""

    async def run_again(self, dag_id: str, run_id: str, *, only_failed: bool) -> RunInfo: ...

    async def wait(self, dag_id: str, run_id: str, states: Iterable[str] = ()) -> DagRunState:
        """Until the run has ended, or is in one of `states`."""

    def cancel(self, dag_id: str, run_id: str) -> None: ...


def other_runs() -> OtherRuns:
    if (backend := current_try.get()) is None:
        raise AsyncflowError("Other runs can be reached only from a running task.")
    return backend.other_runs
