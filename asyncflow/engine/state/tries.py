"""A try as a run's state knows it: its record, and a way to stop it while it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec import Struct

from asyncflow.core.states import RUNNING, TaskInstanceState

if TYPE_CHECKING:
    from asyncio import Task
    from collections.abc import Iterable

    from asyncflow.core.copiers import Copier
    from asyncflow.core.errors import StoredError
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.backend import Source
    from asyncflow.runtime.log import TryLog
    from asyncflow.store.rows import Wait

INTERRUPTED = "interrupted"


class Try(Struct, eq=False):
    """Plain data, which outlasts the code that made the try. Times are since the Unix epoch."""

    number: int
    previous: Try | None = None
    started: float = 0.0
    ended: float | None = None
    state: TaskInstanceState = RUNNING
    reason: str = ""
    error: BaseException | None = None
    interruption: BaseException | None = None
    """Why it was stopped from outside, if it was."""
    xcoms: dict[str, Any] = {}
    skips: tuple[tuple[list[str], str], ...] = ()
    """The tasks that it has chosen to skip, with the reason."""
    result: tuple[Any, Copier] | None = None
    """Its returned value once more, with the quick way to copy that."""
    log: TryLog | None = None
    rendered: dict[str, str] | None = None
    sources: list[Source] | None = None
    """In place of `rendered`, if its arguments can be shown from the run's own values."""
    label: str | None = None
    """Its rendered `map_index_template`."""
    callbacks: dict[str, list[str]] | None = None
    """Their names by attribute, if its operator has others than its task shows."""
    called_back_by: Any = None
    """The backend whose callbacks a clear has cut short. The rest get its operator."""
    lag: float = 0.0
    """Its seconds that went on the store, and on getting to a thread and back."""
    retry_delay: float | None = None
    """Seconds until the next try, where they are not the task's usual ones."""
    pauses: int = 0
    is_paused: bool = False
    waiting_since: float | None = None
    """By `Shared.elapsed`, from when it first asked how long it has waited."""
    is_over: bool = False
    """Its callbacks have ended too."""

    # What follows is for a stored run.
    awaits_commit: bool = False
    """Its code has not begun, as its start is on its way to the disk."""
    wait: Wait | None = None
    """What it is paused for."""
    unsaved: dict[str, bytes] | None = None
    """Its XComs, encoded, until the store has them for good."""
    has_new_xcoms: bool = False
    """Since the store was last given them."""
    returned: str | None = None
    """Its result as its log shows it, if that holds a secret."""
    is_restored: bool = False
    resumes_at: float | None = None
    """While it waits to go on or to be retried, and any engine could take that up: until when."""

    def stop(self, cause: BaseException) -> None:
        """From now on nothing that its code returns or pushes counts."""
        self.interruption = cause
        self.xcoms = dict(self.xcoms)  # A push that is under way in a thread lands in the old one.
        self.unsaved = self.unsaved and dict(self.unsaved)

    def forget_xcoms(self) -> None:
        self.xcoms, self.result, self.unsaved, self.has_new_xcoms = {}, None, {}, True


class RunningTry:
    """The code that makes a try, for as long as that lasts."""

    __slots__ = ()

    @property
    def load(self) -> DAG:
        """The DAG from whose load its code comes."""
        raise NotImplementedError

    def as_raised(self, error: StoredError, task: str) -> BaseException:
        """The error of a task of another run. Only a caller's replay needs its class."""
        return error

    def is_of(self, graph: object) -> bool:
        raise NotImplementedError

    @property
    def is_idle(self) -> bool:
        """Its code only waits, for its calls or for room in its stream."""
        return False

    @property
    def awaits_calls(self) -> bool:
        return False

    def awaits_only_calls(self, tasks: Iterable[Task[Any]]) -> bool:
        """Its code, with the asyncio tasks that it has started, could be replayed later."""
        return False

    @property
    def can_leave(self) -> bool:
        """Nothing of the engine's would be lost with it."""
        return False

    def interrupt(self, cause: BaseException) -> None:
        """Stop its record, cancel its subtasks and call its `on_kill`."""
        raise NotImplementedError

    def cancel_subtasks(self) -> None:
        raise NotImplementedError

    def suspend_with(self, shared: object) -> BaseException | None:
        """If that engine is closing and stores its run, stop now. Returns what to raise."""
        raise NotImplementedError


def process_mark(run_key: int, task_id: str, map_index: int, started: float) -> str:
    """What a try's commands are known by, should they outlive its engine."""
    return f"{run_key}/{task_id}/{map_index}/{started!r}"
