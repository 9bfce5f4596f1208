"""One try of a task instance: making it, judging how it ended, and stopping it."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Coroutine
from functools import partial
from time import monotonic, time
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
    AsyncflowError,
    TryFinished,
)
from asyncflow.core.states import (
    FAILED,
    RUNNING,
    SKIPPED,
    SUCCESS,
    UP_FOR_RETRY,
    TaskInstanceState,
)
from asyncflow.core.wording import describe
from asyncflow.engine.services import Services
from asyncflow.engine.work import unwrap
from asyncflow.executors.local import overrides, perform_blocking, perform_on_loop, run_callbacks
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.context import Context
from asyncflow.runtime.process import OUTPUT_WAIT, TERMINATE_WAIT
from asyncflow.runtime.secrets import mask

if TYPE_CHECKING:
    from asyncflow.engine.instance import Instance

CLEANUP_WAIT = 1.0
"""Seconds for which a run waits for a timed-out coroutine's `finally` blocks."""
_NOTICEABLE = 0.1  # Seconds by which a timer is late before the loop counts as blocked.
_LONGEST_REASON = 300


class Attempt(Services):
    __slots__ = ("error", "reason", "state")

    def __init__(self, instance: Instance, previous: Attempt | None) -> None:
        self.instance = instance
        self.flow = instance.flow
        self.previous = previous
        self.number = instance.try_number
        self.state: TaskInstanceState = RUNNING
        self.reason = ""
        self.started = time()
        self.xcoms = {}
        self.leftovers = self.skips = ()
        self.error: BaseException | None = None
        self.ended = self.deadline = self.interruption = self.log = self._task = None
        self._context = Context(self)
        self.holds_thread = self.is_over = False

    async def make(self) -> None:
        """Run the task's code, and set `state` and `reason`. Nothing that it raises escapes."""
        step = self.instance.step
        token = current_try.set(self)
        try:
            if step.loop_method is None:
                self.holds_thread = True
                work = self.in_thread(partial(perform_blocking, step, self))
            else:
                work = perform_on_loop(step, self)
            await (work if step.timeout is None else self._within(step.timeout, work))
            if self.interruption:
                raise self.interruption
            self.state = SUCCESS
        except BaseException as error:
            if self.flow.loop.is_closed():  # The coroutine is being destroyed.
                raise
            self._judge(error)
        current_try.reset(token)
        self.holds_thread = False
        self.deadline = None
        if self.log:
            self.log.flush()

    async def _within(self, timeout: float, work: Coroutine[Any, Any, None]) -> None:
        """The work gets a task of its own, so that the try can fail on time whatever it does."""
        deadline = self.deadline = monotonic() + timeout
        task = self.start_on_loop(work)
        await asyncio.wait([task], timeout=timeout)
        late = monotonic() - deadline
        blocked = late > _NOTICEABLE and self.instance.step.loop_method is not None
        if task.done() and not blocked:
            return unwrap(task)  # type: ignore[no-any-return]
        if blocked:
            self.write_log(
                "warning",
                f"The timeout came {late:.1f} s late: this task, or other code, blocked the loop. "
                "Blocking calls belong in a plain `def` task.",
            )
        self.interrupt(self.timed_out())
        return None

    def interrupt(self, cause: BaseException) -> None:
        """From now on nothing that the try returns or pushes counts."""
        if self.interruption:
            return
        self.interruption = cause
        self.xcoms = dict(self.xcoms)  # A push that is under way in a thread lands in the old one.
        self.cancel_leftovers()
        if overrides(self.instance.step.task, "on_kill"):
            twin = self._twin()
            twin.holds_thread = True  # Every thread may be waiting for just this call.
            self.start_on_loop(twin._call_back(self.task.on_kill))  # type: ignore[attr-defined]

    def _judge(self, error: BaseException) -> None:
        task = asyncio.current_task()
        if task and task.cancelling():
            while task.uncancel():
                pass
        if isinstance(error, AirflowTaskTimeout) and self.deadline:
            self.interrupt(error)
        error = self.interruption or error
        if isinstance(error, TryFinished):
            self.state = SUCCESS
            return
        own_words = error is self.interruption or isinstance(error, AsyncflowError)
        text = (str(error) if own_words else "") or describe(error)
        self.reason = mask(text, self.flow.info.secrets).partition("\n")[0][:_LONGEST_REASON]
        if isinstance(error, AirflowSkipException):
            self.state = SKIPPED
            return
        self.error = error
        final = isinstance(error, AirflowFailException) or self.flow.halted is not None
        self.state = (
            FAILED if final or self.number > self.instance.node.task.retries else UP_FOR_RETRY
        )

    def still_running(self, waited: float) -> str:
        return (
            f"{self.reason}, and was still running {waited:g} s later, so it is not retried. "
            'Only a process (executor="process") can be killed for real.'
        )

    async def wind_up(self) -> None:
        """Once the try's end is published: its callbacks, and the clean-up of what was stopped."""
        step = self.instance.step
        if name := step.callbacks.get(self.state):
            caller = self._twin() if self.interruption else self
            if self.error:
                caller.context["exception"] = self.error
            await caller._call_back(getattr(step.task, name), caller.context)
        if self.interruption:
            slow = step.task.uses_subprocess
            await self.await_leftovers(
                CLEANUP_WAIT + slow * (TERMINATE_WAIT + OUTPUT_WAIT), threads=False
            )

    async def _call_back(self, callbacks: Any, *args: Any) -> None:
        token = current_try.set(self)
        await run_callbacks(callbacks, *args)
        current_try.reset(token)
        if self.log:
            self.log.flush()

    def _twin(self) -> Attempt:
        """For a stopped try's callbacks, which may use the engine though its code may not."""
        self.open_log()
        self.task  # Both must have the one copy.
        twin = copy.copy(self)
        twin.interruption = twin.deadline = None
        twin.leftovers = ()
        twin.holds_thread = twin.is_over = False
        twin._context = Context(twin)
        return twin

    def close(self) -> None:
        self.is_over = True
        if not self.interruption:
            self._context = self._task = None
