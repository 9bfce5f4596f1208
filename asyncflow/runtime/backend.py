"""The one interface through which a running try reaches the engine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from msgspec import Struct

from asyncflow.core.errors import AsyncflowError

if TYPE_CHECKING:
    from asyncflow.core.events import AssetUpdate
    from asyncflow.core.outcomes import Outcome
    from asyncflow.core.states import DagRunState, TaskInstanceState
    from asyncflow.graph.task import Task
    from asyncflow.runtime.context import Context
    from asyncflow.runtime.guardian import Guardian
    from asyncflow.runtime.other_runs import OtherRuns
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.runtime.state import Shelf
    from asyncflow.runtime.vault import Vault
    from asyncflow.runtime.waiting import Clock

T = TypeVar("T")
Source = tuple[str, Literal["result", "input", "text"], str]
"""Where an argument came from: its keyword, if any, and a task, a path or its text."""


class CallKey(Struct, frozen=True):
    """What `keyed` was given."""

    value: Any


class InstanceSummary(Struct, frozen=True):
    """The state and times of one task instance."""

    task_id: str
    map_index: int
    state: TaskInstanceState | None
    try_number: int
    started: float | None
    ended: float | None


class Backend(Protocol):
    """Its plain methods may be called from the loop or from any thread.

    Methods that look beyond the try's own run may block briefly on a store.
    """

    # The try and its task

    @property
    def task_id(self) -> str: ...

    @property
    def map_index(self) -> int: ...

    def identity(self) -> tuple[str, int | str]:
        """Its task's first id, and what tells it from that task's other instances.

        Both stay the same after a clear, and after the task is renamed.
        """

    @property
    def number(self) -> int:
        """Which try of its task instance this is, from 1."""

    @property
    def forgiven(self) -> int:
        """How many of the earlier tries do not count against its retries."""

    @property
    def task(self) -> Task:
        """The try's own copy of its operator."""

    @property
    def operator(self) -> Task | None:
        """Like `task`, but `None` if the try has not needed a copy yet."""

    @property
    def context(self) -> Context: ...

    def summary(self) -> InstanceSummary: ...

    def own_item(self) -> Any:
        """The item at its own map index."""

    def mapped_items(self) -> Sequence[Any] | None:
        """What the try's task, or its group, is mapped over."""

    # Its run, and others

    @property
    def run(self) -> RunInfo: ...

    @property
    def is_stored(self) -> bool:
        """Whether its run is kept in a store."""

    def run_state(self) -> DagRunState: ...

    def summaries(self) -> list[InstanceSummary]:
        """A summary of each of the run's instances."""

    def outcomes(self, task_id: str) -> list[Outcome[Any]]: ...

    def previous_success(self) -> RunInfo | None:
        """The DAG's latest successful run with an earlier logical date."""

    @property
    def other_runs(self) -> OtherRuns: ...

    def asset_updates(self, keys: Collection[str]) -> list[AssetUpdate]:
        """The updates that have any of these keys, the oldest first."""

    # Values, settings and state

    def xcom_push(self, key: str, value: Any) -> None: ...

    def xcom_pull(
        self,
        task_id: str | None,
        key: str | None,
        dag_id: str | None = None,
        run_id: str | None = None,
        include_prior_dates: bool = False,
        indexes: Collection[int] | None = None,
    ) -> dict[int, Any]:
        """Copies of one task's values, by map index. With no task, the latest from any."""

    def result_of(self, task_id: str) -> Any:
        """A copy of what an unmapped task of its run has returned."""

    @property
    def streams(self) -> bool:
        """Whether what its function yields goes to `put_item`."""

    async def put_item(self, item: Any) -> None:
        """It returns once the stream has room for the next."""

    def resource(self, name: str) -> Any: ...

    @property
    def vault(self) -> Vault: ...

    @property
    def task_shelf(self) -> Shelf:
        """Where the task instance's state store keeps its values."""

    @property
    def asset_shelf(self) -> Shelf: ...

    # What it reports

    def write_log(self, level: str, text: str) -> bool:
        """Returns false if the try is over, in which case the text is not logged."""

    def emit(self, data: Any) -> None: ...

    def name_secrets(self, texts: frozenset[str]) -> None:
        """Mask these texts for as long as the run lasts."""

    @property
    def keeps_rendered(self) -> bool:
        """Whether a store or a web page will show its rendered fields."""

    def keep_rendered(self, values: Mapping[str, Any], sources: list[Source] | None = None) -> None:
        """Record its templated fields, as rendered, or else only the `sources` of its arguments."""

    def refuse_if_stopped(self) -> None:
        """Raises why the try was stopped, if it was."""

    def use_callbacks(self, names: dict[str, list[str]]) -> None:
        """Its operator has these, which its mapped task did not show."""

    def use_timeout(self, seconds: float) -> None:
        """The same for its `execution_timeout`."""

    def add_outlets(self, outlets: list[Any]) -> None:
        """Report the outlets that its operator has at the end, if they differ from the DAG's."""

    def skip(self, task_ids: Iterable[str], reason: str) -> None:
        """Have these tasks skipped when this one ends."""

    # Waiting

    @property
    def clock(self) -> Clock: ...

    def waited(self, across_tries: bool) -> float:
        """Seconds since this try began, or since its instance's first try did."""

    @property
    def pauses(self) -> int:
        """How often it has stopped to wait."""

    def can_pause(self) -> bool:
        """Whether its operator and variables would survive a pause unchanged."""

    def standing_aside(self, *, wholly: bool) -> AbstractAsyncContextManager[None]:
        """On the loop: free the try's slots for a wait that cannot unwind its code.

        Unless `wholly`, it frees only the thread or worker, and keeps its pool's slots.
        """

    async def receive_signal(self, *, is_last_call: bool) -> list[Any]:
        """This instance's signal in a list, or else nothing, and its arrival ends the next pause.

        If a last call finds none, a later sender is told that the signal is too late.
        """

    def signal_sent(self, name: str, map_index: int) -> list[Any]:
        """The value of any of the run's signals, if it has come."""

    # Calls

    @property
    def can_call(self) -> bool:
        """Whether this is the `async def` code of the task itself."""

    async def call(
        self, factory: Any, args: Sequence[Any], kwargs: dict[str, Any], key: Any
    ) -> Any:
        """Call a task. The call is identified by `key`, or if that is `None` by its arguments."""

    async def sleep(self, seconds: float) -> None: ...

    async def receive(self, name: str, model: type | None, timeout: float | None) -> list[Any]:
        """The message in a list, which is empty at the timeout."""

    # Threads and processes

    async def in_thread(self, function: Callable[[], T], *, internal: bool = False) -> T:
        """From the loop, call a blocking function in one of the engine's threads.

        `internal` marks brief work of our own, which does not queue behind users' tasks.
        """

    async def off_loop(self, function: Callable[[], T]) -> T:
        """Like `in_thread`, for store reads and large copies, which share a few threads."""

    def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """From one of the engine's threads, run a coroutine on the loop and wait for it."""

    def clean_up_later(self, function: Callable[[], object]) -> None:
        """On the loop: call a brief function soon, and before the engine has closed."""

    @property
    def process_mark(self) -> str:
        """A tag that finds its commands if they outlive its process. It may be empty."""

    @property
    def guardian(self) -> Guardian | None:
        """Watches its commands, if another engine may retry it and nothing else would end them."""


current_try: ContextVar[Backend | None] = ContextVar("asyncflow.try", default=None)


def calling_try(owner: str, method: str = "") -> Backend:
    if (backend := current_try.get()) is None:
        raise AsyncflowError(
            f"`{owner}{method}` is for the code of a running `async def` task. Outside one, call a "
            "task to add it to a DAG, or its `.function` to run it here."
        )
    if not backend.can_call:
        raise AsyncflowError(
            f"`{owner}{method}` must be awaited by an `async def` task itself, and not by a `def` "
            "task, a thread, a callback or a trigger."
        )
    return backend
