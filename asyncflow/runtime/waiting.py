"""How a try stops to wait, so that it holds no thread or slot meanwhile."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Protocol, Self

from msgspec import Struct

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import AirflowSkipException, AsyncflowError, TryFinished
from asyncflow.graph.arguments import duration
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.log import LoggingMixin

TRIGGER_FAILED = "__fail__"
"""The method's name with which an operator is resumed if its trigger gave no event."""


class Deadline(Protocol):
    def cancel(self) -> object: ...


class Clock:
    """The time that sensors and retries go by. Tests have one that skips ahead."""

    skips, skipped = False, 0.0

    def now(self) -> float:
        return time.time() + self.skipped

    def elapsed(self) -> float:
        """Seconds on a clock that only goes forward."""
        return time.monotonic() + self.skipped

    def idling(self) -> AbstractContextManager[None]:
        """In this block the current try only waits, for this clock or for the engine's tasks."""
        return nullcontext()

    def set_deadline(self, seconds: float, callback: Callable[[], object]) -> Deadline:
        return asyncio.get_running_loop().call_later(seconds, callback)

    async def sleep(self, seconds: float, wake: asyncio.Future[None] | None = None) -> None:
        """Returns early if `wake` is resolved."""
        if wake is None:
            await asyncio.sleep(seconds)
        else:
            await asyncio.wait([wake], timeout=seconds)

    def await_outsider(self, seconds: float, wake: asyncio.Future[None]) -> Awaitable[None]:
        """Like `sleep`, for a wait that the application may end, as with a signal."""
        return self.sleep(seconds, wake)


def current_clock() -> Clock:
    backend = current_try.get()
    return backend.clock if backend else Clock()


async def idle_for(seconds: float) -> None:
    clock = current_clock()
    with clock.idling():
        await clock.sleep(seconds)


class Pause(BaseException):
    """Ends one segment of a try, which goes on later."""


class PokeAgain(Pause):
    """Enter `execute` again in `seconds`, or sooner if something that the try watches has an event.

    With `afresh`, that is on a new copy of the operator and without the XComs pushed so far.
    It `is_portable` if the try keeps nothing meanwhile, and watches only for a signal or a message.
    """

    def __init__(
        self,
        seconds: float,
        *,
        afresh: bool,
        reason: str = "what it waits for is not there yet",
        is_portable: bool = False,
    ) -> None:
        super().__init__()
        self.reason = reason
        self.seconds = seconds
        self.afresh = afresh
        self.is_portable = is_portable


class AirflowRescheduleException(PokeAgain):
    """Raise it in a task to have the try begin afresh at `reschedule_date`."""

    def __init__(self, reschedule_date: datetime) -> None:
        self.reschedule_date = reschedule_date
        left = to_utc(reschedule_date).timestamp() - current_clock().now()
        super().__init__(max(left, 0), afresh=True)

    @classmethod
    def after(cls, seconds: float) -> Self:
        pause = cls(datetime.fromtimestamp(current_clock().now() + seconds, UTC))
        pause.seconds = seconds  # Exactly, so that a sensor's last poke is at its timeout.
        return pause


class TaskDeferred(Pause):
    afresh = True
    """If not, the same operator goes on, and its hooks are not called again."""

    def __init__(
        self,
        *,
        trigger: BaseTrigger,
        method_name: str,
        kwargs: Mapping[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> None:
        super().__init__()
        self.trigger = trigger
        self.method_name = method_name
        self.kwargs = dict(kwargs or {})
        self.timeout = None if timeout is None else duration(timeout)


class TriggerEvent:
    """What a trigger yields. The deferred task's method gets its payload."""

    def __init__(self, payload: Any) -> None:
        self.payload = payload

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TriggerEvent) and other.payload == self.payload

    def __repr__(self) -> str:
        return f"TriggerEvent({self.payload!r})"


class TaskEndEvent(TriggerEvent):
    """Ends the deferred task with these XComs, and calls none of its methods."""

    state: ClassVar[str]
    ending: ClassVar[type[BaseException]]

    def __init__(self, *, xcoms: Mapping[str, Any] | None = None) -> None:
        super().__init__(self.state)
        self.xcoms = dict(xcoms or {})


class TaskSuccessEvent(TaskEndEvent):
    state, ending = "success", TryFinished


class TaskSkippedEvent(TaskEndEvent):
    state, ending = "skipped", AirflowSkipException


class TaskFailedEvent(TaskEndEvent):
    state, ending = "failed", AsyncflowError


class StartTriggerArgs(Struct):
    """With `start_from_trigger`, what an operator that has no `execute` defers to."""

    trigger_cls: str
    next_method: str
    trigger_kwargs: Mapping[str, Any] | None = None
    next_kwargs: Mapping[str, Any] | None = None
    timeout: timedelta | None = None


class BaseTrigger(LoggingMixin):
    """What a deferred task waits for. `run` is an async generator on the engine's loop."""

    task_instance: Any = None
    trigger_id = None

    def only_awaited_time(self) -> float | None:
        """The time that it waits for, if that is all it does."""
        return None

    def __init__(self, **kwargs: Any) -> None:
        """Subclasses call this, as they do in Airflow."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        """The dotted path of its class, and the arguments that make it again."""
        raise NotImplementedError(f"{type(self).__name__} must define `serialize(self)`.")

    def run(self) -> AsyncIterator[TriggerEvent]:
        """Wait, and yield a `TriggerEvent` when the task is to go on."""
        raise NotImplementedError(f"{type(self).__name__} must define `async def run(self)`.")

    async def cleanup(self) -> None:
        """Called when `run` has ended, in whatever way."""
