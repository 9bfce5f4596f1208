"""One try of a task instance: making it, judging how it ended, and stopping it."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import time
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    AsyncflowError,
    TotalTimeout,
    TryFinished,
)
from asyncflow.core.states import FAILED, RUNNING, SKIPPED, SUCCESS, UP_FOR_RETRY, TaskInstanceState
from asyncflow.core.wording import describe
from asyncflow.engine import slots
from asyncflow.engine.assets import updates_by
from asyncflow.engine.pauses import sit_out, sit_out_the_rest
from asyncflow.engine.retries import consult_policy
from asyncflow.engine.services import Services
from asyncflow.engine.timeouts import Stopwatch
from asyncflow.executors.local import overrides, perform_blocking, perform_on_loop, run_callbacks
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.context import Context
from asyncflow.runtime.process import OUTPUT_WAIT, TERMINATE_WAIT
from asyncflow.runtime.rendering import Renderer
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.waiting import Pause

if TYPE_CHECKING:
    from asyncflow.core.events import AssetUpdate
    from asyncflow.engine.instance import Instance
    from asyncflow.engine.keyed import Turn
    from asyncflow.engine.program import Step
    from asyncflow.store.rows import Wait

CLEANUP_WAIT = 1.0
"""Seconds for which a run waits for a timed-out coroutine's `finally` blocks."""
STRAGGLER_WAIT = 30.0
"""Seconds for which work that outlived its try holds the try's slots, and holds up a retry."""
INTERRUPTED = "interrupted"
_LONGEST_REASON = 300


class Attempt(Services):
    __slots__ = (
        "error",
        "is_paused",
        "is_restored",
        "label",
        "open_claim",
        "reason",
        "retry_delay",
        "returned",
        "state",
        "step",
        "timed_from",
        "turn",
        "updates",
        "wait",
    )

    open_claim: slots.Claim
    error: BaseException | None
    label: str | None
    """Its rendered `map_index_template`."""
    retry_delay: float | None
    returned: str | None
    timed_from: float | None
    turn: Turn | None
    updates: Sequence[AssetUpdate] | None
    wait: Wait | None
    """What it is paused for, in a form that can be stored."""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.flow = instance.flow
        self.step = instance.step
        self.previous = instance.attempt
        self.number = instance.try_number
        self.state: TaskInstanceState = RUNNING
        self.reason = ""
        self.pauses = self.lag = 0
        self.xcoms = {}
        self.leftovers = self.skips = self.claim = self.open_claim = ()
        self.error = self.ended = self.deadline = self.interruption = self.log = self.label = None
        self.retry_delay = self.timed_from = self.waiting_since = self.watch = self._task = None
        self._context = Context(self)
        self.holds_thread = self.is_over = self.is_paused = self.is_restored = False
        self.unsaved = self.rendered = self.returned = self.wait = self.log_saver = None
        self.turn = self.updates = self.remote = None

    def begin(self) -> None:
        instance = self.instance
        self.number = instance.try_number = instance.try_number + 1
        self.started = time()
        instance.attempt = self

    async def make(self) -> None:
        """Run the task's code, and set `state` and `reason`. Nothing that it raises escapes."""
        token = current_try.set(self)
        step, journal = self.step, self.flow.bus.journal
        try:
            if self.is_restored:
                await self._go_on()
            elif journal:
                await journal.committed()
                self.lag = time() - self.started
            if self.turn:
                turn, self.turn = self.turn, None
                turn.begin()
            while True:
                step = self.step
                self.holds_thread = not step.on_loop
                try:
                    if step.timeout is not None:
                        await Stopwatch(self, self.time_left() or 0).run()
                    elif self.remote:
                        await self.remote.perform()
                    elif step.on_loop:
                        await perform_on_loop(step, self)
                    else:
                        await self.in_thread(partial(perform_blocking, step, self))
                    break
                except Pause as raised:
                    pause = raised.with_traceback(None)
                await sit_out(self, pause)
            if self.interruption:
                raise self.interruption
            self.state = SUCCESS
        except BaseException as error:
            if self.flow.loop.is_closed():  # The coroutine is being destroyed.
                raise
            self._judge(error)
        self.holds_thread = self.is_paused = False
        self.wait = None
        if step.task.map_index_template and not self.instance.is_detached:
            self._render_label()
        if step.updates_assets and self.state is SUCCESS and self.flow.updates_assets:
            self._gather_updates()
        if self.state is UP_FOR_RETRY and step.task.retry_policy and self.retry_delay is None:
            await consult_policy(self)
        if self.state is UP_FOR_RETRY and self.flow.stops(self.instance):
            self.state = FAILED
        current_try.reset(token)
        if self.watch:
            self.watch.close()
        if self.log:
            self.flush_log()

    async def _go_on(self) -> None:
        """For a try that another engine began. Only one that was waiting can go on."""
        await self.end_orphans()
        if self.interruption:
            raise self.interruption
        if self.wait is None:
            self.count_as_interrupted()
            self.interruption = AirflowTaskTerminated(INTERRUPTED)
            raise self.interruption
        await sit_out_the_rest(self, self.wait)

    def count_as_interrupted(self) -> None:
        self.instance.forgiven += self.step.reruns
        self.retry_delay = 0

    async def await_place(self) -> None:
        """Its slots, and a worker if it needs one."""
        self.claim = await self.instance.await_slots(self.flow.limits.while_running(self.step))
        if self.step.executor:
            from asyncflow.engine.remote import Remote

            self.remote = self.remote or Remote(self)
            await self.remote.hire()

    async def end_orphans(self) -> None:
        if self.process_mark in self.flow.orphans:
            from asyncflow.runtime.orphans import end_marked

            await self.in_thread(partial(end_marked, self.process_mark), chore=True)

    def time_left(self) -> float | None:
        """Of its `execution_timeout`, which goes on through a pause."""
        if self.step.timeout is None:
            return None
        now = self.flow.host.elapsed()
        if self.timed_from is None:
            self.timed_from = now
        return self.step.timeout - (now - self.timed_from)

    def start_afresh(self, step: Step) -> None:
        self.step = step
        self._task = self._context = None
        if self.remote:
            self.remote.carried = None

    def interrupt(self, cause: BaseException) -> None:
        """From now on nothing that the try returns or pushes counts."""
        if self.interruption:
            return
        self.interruption = cause
        self.xcoms = dict(self.xcoms)  # A push that is under way in a thread lands in the old one.
        self.unsaved = self.unsaved and dict(self.unsaved)
        self.cancel_leftovers()
        # A worker calls its own `on_kill`, but a try that has paused has no worker.
        task: Any = (self.is_paused and self.step.task) if self.remote else self._task
        if task and overrides(task, "on_kill"):
            twin = self.twin
            twin.holds_thread = True  # Every thread may be waiting for just this call.
            self.start_on_loop(twin.call_back(twin.task.on_kill))  # type: ignore[attr-defined]

    def _judge(self, error: BaseException) -> None:
        task = asyncio.current_task()
        # Whoever cancels an instance's coroutine, such as a closing loop, wants no retry.
        was_cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
        while task and task.cancelling():
            task.uncancel()
        if self.instance.is_detached:
            return
        if isinstance(error, AirflowTaskTimeout) and self.step.timeout:
            self.interrupt(error)
        if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
            error = error.__cause__  # Python swaps it as it leaves a coroutine.
        error = self.interruption or error
        if isinstance(error, TryFinished):
            self.state = SUCCESS
            return
        own_words = error is self.interruption or isinstance(error, AsyncflowError)
        text = (str(error) if own_words else "") or describe(error)
        self.reason = mask(text, self.flow.info.secrets).partition("\n")[0][:_LONGEST_REASON]
        if isinstance(error, AirflowSkipException) or self._is_soft_timeout(error):
            self.state = SKIPPED
            return
        self.error = error
        is_last = was_cancelled or self.number - self.instance.forgiven > self.step.retries
        is_final = is_last or isinstance(error, AirflowFailException | TotalTimeout)
        self.state = FAILED if is_final else UP_FOR_RETRY

    def _is_soft_timeout(self, error: BaseException) -> bool:
        """As in Airflow, a sensor's `soft_fail` covers a timeout within a poke, and no other."""
        flags = (
            getattr(self._task or self.step.task, name, False)
            for name in ("soft_fail", "never_fail")
        )
        return isinstance(error, AirflowTaskTimeout) and not self.is_paused and any(flags)

    def _gather_updates(self) -> None:
        try:
            self.updates = updates_by(self)
        except Exception as error:
            self._judge(error)

    def _render_label(self) -> None:
        task = self.step.task
        try:
            label = Renderer(task, self.context, as_text=True).render(task.map_index_template)
            self.label = mask(label, self.flow.info.secrets)
        except (Exception, AirflowTaskTimeout, AirflowTaskTerminated) as error:
            if self.state is SUCCESS:
                self._judge(error)

    def release_slots(self) -> None:
        claim, self.claim, self.open_claim = self.claim + self.open_claim, (), ()
        if self.remote:
            self.remote.release()
        if self.leftovers:
            self.flow.host.in_background(self._release_later(claim))
        else:
            slots.release_in_turn(claim)

    async def _release_later(self, claim: slots.Claim) -> None:
        try:
            await self.await_leftovers(STRAGGLER_WAIT)
        finally:
            slots.release(claim)

    def still_running(self) -> str:
        return (
            f"{self.reason}, and was still running {STRAGGLER_WAIT:g} s later, so it is not "
            'retried. Only a process (executor="process") can be killed for real.'
        )

    async def wind_up(self) -> None:
        """Once the try's end is published: its callbacks, and the clean-up of what was stopped."""
        step = self.step
        caller = self.twin if self.interruption or self.is_over else self
        is_heard = not self.instance.is_detached
        if is_heard and (name := step.callbacks.get(self.state)):
            if self.remote:  # For a callback that is a method of the operator.
                with suppress(Exception):
                    self._task = caller.task
            if self.error is not None:
                caller.context["exception"] = self.error
            await caller.call_back(getattr(self._task or step.task, name), caller.context)
            if self.unsaved and self.flow.bus.journal and not self.instance.is_detached:
                self.flow.bus.journal.note(self.instance)
        if is_heard and step.task.email and self.flow.host.sends_alerts:
            from asyncflow.engine.alerts import send_alert

            await caller.call_back(send_alert, self)
        if self.interruption:
            has_process = bool(self.remote) or step.task.operator_class.uses_subprocess
            killing = has_process * (TERMINATE_WAIT + OUTPUT_WAIT)
            await self.await_leftovers(CLEANUP_WAIT + killing, threads=False)

    async def call_back(self, callbacks: Any, *args: Any) -> None:
        token = current_try.set(self)
        await run_callbacks(callbacks, *args)
        current_try.reset(token)
        if self.log:
            self.flush_log()

    @property
    def twin(self) -> Attempt:
        """For a stopped try's callbacks, which may use the engine though its code may not."""
        self.open_log()
        twin = copy.copy(self)
        twin.interruption = twin.deadline = None
        # The thread that it left behind still holds its slot, and an alert must not wait for that.
        twin.holds_thread = bool(self.leftovers)
        twin.leftovers = ()
        twin.is_over = False
        twin._context = Context(twin)
        return twin

    def close(self) -> None:
        self.is_over = True
        if not self.interruption:
            self._context = self._task = self.remote = None
