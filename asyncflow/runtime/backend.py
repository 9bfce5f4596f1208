"""The one interface through which a running try reaches the engine."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from asyncflow.core.states import DagRunState, TaskInstanceState
    from asyncflow.graph.task import Task
    from asyncflow.runtime.context import Context
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.runtime.vault import Vault

T = TypeVar("T")


class InstanceSummary(NamedTuple):
    """How one task instance stands."""

    task_id: str
    map_index: int
    state: TaskInstanceState | None
    try_number: int
    started: float | None
    ended: float | None


class Backend(Protocol):
    """Its plain methods may be called from the loop or from any thread, and never wait."""

    number: int
    """Which try of its task instance this is, from 1."""

    @property
    def task(self) -> Task:
        """The try's own copy of its operator."""

    @property
    def context(self) -> Context: ...

    @property
    def run(self) -> RunInfo: ...

    @property
    def vault(self) -> Vault: ...

    def summary(self) -> InstanceSummary: ...

    def run_state(self) -> DagRunState: ...

    def previous_success(self) -> RunInfo | None:
        """The DAG's latest successful run with an earlier logical date."""

    def xcom_push(self, key: str, value: Any) -> None: ...

    def xcom_pull(
        self,
        task_id: str | None,
        key: str,
        dag_id: str | None = None,
        run_id: str | None = None,
        include_prior_dates: bool = False,
    ) -> dict[int, Any]:
        """Copies of one task's values, by map index. With no task, the latest from any."""

    def skip(self, task_ids: Iterable[str], reason: str) -> None:
        """Have these tasks skipped when this one ends."""

    def resource(self, name: str) -> Any: ...

    def write_log(self, level: str, text: str) -> bool:
        """Returns false if the try is over, so that the text is not the try's to keep."""

    async def in_thread(self, function: Callable[[], T]) -> T:
        """From the loop, call a blocking function in one of the engine's threads."""

    def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """From one of the engine's threads, run a coroutine on the loop and wait for it."""


current_try: ContextVar[Backend | None] = ContextVar("asyncflow.try", default=None)
