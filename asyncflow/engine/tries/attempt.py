"""Making one try of a task instance: running its code, judging how that ended, and stopping it.

The modules for calls, streams, limits and workers are imported by the first try that needs them.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from functools import partial
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    AsyncflowError,
    StoredError,
    TotalTimeout,
    TryFinished,
)
from asyncflow.core.events import AssetUpdate
from asyncflow.core.states import FAILED, SKIPPED, SUCCESS, UP_FOR_RETRY
from asyncflow.core.wording import describe
from asyncflow.engine.capacity import slots
from asyncflow.engine.capacity.subtasks import THREAD_WAIT, Subtasks
from asyncflow.engine.state.tries import INTERRUPTED, Try
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.engine.tries.timeouts import LeftBehind, Stopwatch
from asyncflow.executors.local import overrides, perform_blocking, perform_on_loop, report_callbacks
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.orphans import OUTPUT_WAIT, TERMINATE_WAIT, end_all
from asyncflow.runtime.progress import as_json_data
from asyncflow.runtime.rendering import Renderer
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.state import Shelf
from asyncflow.runtime.waiting import Pause

if TYPE_CHECKING:
    from asyncflow.engine.program import Step
    from asyncflow.engine.state.instance import Instance
    from asyncflow.engine.state.run import RunState
    from asyncflow.engine.tries.calls import Caller
    from asyncflow.engine.tries.keyed import KeyedClaim
    from asyncflow.engine.tries.own_timeouts import OwnTimeouts
    from asyncflow.engine.tries.streams import Producer
    from asyncflow.graph.task import Task

CLEANUP_WAIT = 1.0
"""Seconds for which a run waits for a timed-out coroutine's `finally` blocks."""
_LONGEST_REASON = 300


class Attempt(LocalBackend):
    """It fills in a `Try`, and is dropped when that is over."""

    open_claim: slots.Claim = ()
    """What it holds while it waits, too. `claim` is held only while its code runs."""
    deadline: float | None = None
    """By the monotonic clock, while a `Stopwatch` times its code."""
    timer: asyncio.TimerHandle | None = None
    """For a timeout that only its operator has shown."""
    timed_from: float | None = None
    keyed: KeyedClaim | None = None
    updates: Sequence[AssetUpdate] = ()
    refusal: BaseException | None = None
    """Why it is to fail as soon as it begins."""
    caller: Caller | None = None
    producer: Producer | None = None
    cache_key: str = ""
    outlets: Sequence[Any] = ()
    """Those that its code has added."""
    _unwinding: asyncio.Future[None] | None = None
    """Done once its code has stopped, if it was interrupted."""
    _killing: asyncio.Task[Any] | None = None
    """The call of its `on_kill`."""

    @classmethod
    def next_of(cls, run: RunState, instance: Instance) -> Attempt:
        """Its next try, or the one that it was in when its run was resumed."""
        record = instance.open_try or Try(instance.try_number + 1, instance.last_try)
        (attempt := cls.of(run, instance, record)).timed_from = record.waiting_since
        return attempt

    async def await_own_limits(self) -> None:
        """Its keys' limits come first, so that one slow key holds nothing that others need."""
        if limits := self.step.task._bounds.limit:
            from asyncflow.engine.tries.keyed import KeyedClaim

            self.keyed = await KeyedClaim.of(self, limits)
            self.refusal = self.refusal or self.keyed.error
            await self.await_open_slots(self.keyed.claim)
        await self.await_open_slots(self.owner.limits.while_open(self.step))

    def _note_stopped(self, subtasks: Subtasks) -> None:
        """A call's code also counts as its topmost caller's."""
        own = self.instance.node.task_id, self.instance.map_index
        self.owner.stopped_code.note(subtasks, own, self.instance.root)

    async def await_open_slots(self, claim: slots.Claim) -> None:
        from asyncflow.engine.tries.deadlocks import holding_up_callers

        with holding_up_callers(self, claim):
            claim = () if self.refusal else await self.await_slots(claim)
        self.open_claim += claim

    async def await_place(self) -> None:
        """Its slots, and a worker if it needs one."""
        self.claim = await self.await_slots(self.owner.limits.while_running(self.step))
        if self.step.executor:
            from asyncflow.engine.tries.remote import Remote

            self.remote = self.remote or Remote(self, self.step.executor)
            await self.remote.hire()

    def release_slots(self) -> None:
        claim, self.claim, self.open_claim = self.claim + self.open_claim, (), ()
        if self.remote:
            self.remote.release()
        if self.subtasks:
            self.shared.in_background(self._release_later(claim))
        else:
            slots.release_in_turn(claim)

    async def _release_later(self, claim: slots.Claim) -> None:
        try:
            await self.own_subtasks().wait(THREAD_WAIT)
        finally:
            slots.release(claim)

    async def make(self, reason: str) -> None:
        """From publishing its start to its callbacks. Nothing that its code raises escapes."""
        record, instance, step = self.record, self.instance, self.step
        bus = instance.graph.bus
        instance.begin_try(self, record, reason)
        token = current_try.set(self)
        try:
            if record.is_restored or record.interruption:
                await self._go_on()
            if (journal := bus.journal) and not record.pauses:
                record.awaits_commit = True
                await journal.committed()
                record.awaits_commit, record.lag = False, bus.now() - record.started
            if self.refusal:
                raise self.refusal
            if self.keyed:
                self.open_claim = self.keyed.begin(self.open_claim)
            while True:
                step = self.step
                if self.holds_thread or not step.on_loop:
                    self.holds_thread = not step.on_loop
                try:
                    if step.timeout is not None:
                        await Stopwatch(self, self.time_left() or 0)
                    elif self.remote:
                        await self.remote.perform()
                    elif step.on_loop:
                        await perform_on_loop(step, self)
                    else:
                        await self.in_thread(partial(perform_blocking, step, self))
                    break
                except Pause as raised:
                    pause = raised.with_traceback(None)
                from asyncflow.engine.tries.pauses import wait_out

                await wait_out(self, pause)
            if record.interruption:
                raise record.interruption
            record.state = SUCCESS
        except BaseException as error:
            if type(error) is LeftBehind or self.shared.loop.is_closed():  # Or it is destroyed.
                raise
            self._record_error(error)
        if self._task and not self.remote:
            report_callbacks(step, self)
        if self.timer:
            self.timer.cancel()
        if self.holds_thread:
            self.holds_thread = False
        if self.caller:
            if record.state is SUCCESS and (divergence := self.caller.divergence()):
                record.forget_xcoms()  # Its result is of the way that it must not take.
                self._record_error(divergence)
            self.caller.close()
        if not instance.is_detached and (
            step.has_afterwork or self.outlets or record.state is not SUCCESS
        ):
            await self._conclude()
        current_try.reset(token)
        if (record.is_paused or record.wait) and not instance.is_detached:
            record.is_paused, record.wait = False, None
        if self.watch:
            self.watch.close()
        if record.log:
            record.log.flush()
        if self.subtasks:
            self._note_stopped(self.subtasks)
        if self._unwinding:
            self._unwinding.cancel()
        instance.end_try(record, record.reason or reason)
        if self.updates and instance.state is SUCCESS:
            self.storage.assets.add(self.updates, self.log_source, record)
        if self.cache_key and step.cache and instance.state is SUCCESS:
            from asyncflow.engine.tries.caching import keep

            keep(self, self.cache_key, step.cache)
        if self.claim or self.open_claim:
            self.release_slots()
        if step.calls_back or record.interruption or record.callbacks or self.remote:
            await self._finish()
        self.is_over = record.is_over = True
        has_cycles = self._context is not None or self.remote or self.caller or self.producer
        if (has_cycles or self.keyed) and not record.interruption:
            self._context = self._task = self.remote = self.keyed = self.carried = None
            self.caller = self.producer = None

    async def _go_on(self) -> None:
        """For a try that another engine or task began. Only one that was waiting can go on."""
        record = self.record
        may_have_commands = record.is_restored and not (record.wait and self.step.task.takes_signal)
        if may_have_commands and self.process_mark in await self.storage.marks_of_orphans():
            await self.in_thread(
                partial(end_all, (), [self.process_mark], gently=True), internal=True
            )
        if record.wait is None and not record.interruption:
            self.count_as_interrupted()
            record.stop(AirflowTaskTerminated(INTERRUPTED))
        if record.interruption:
            raise record.interruption
        from asyncflow.engine.tries.pauses import resume_wait

        await resume_wait(self)

    def count_as_interrupted(self) -> None:
        if self.step.reruns:
            self.instance.forgive_try()
        self.record.retry_delay = 0

    def time_left(self) -> float | None:
        """Of its `execution_timeout`, which goes on through a pause."""
        if self.step.timeout is None:
            return None
        now = self.shared.elapsed()
        if self.timed_from is None:
            self.timed_from = now
        return self.step.timeout - (now - self.timed_from)

    def use_timeout(self, seconds: float) -> None:
        def start() -> None:
            if not (self.timer or self.record.ended):
                self.timer = self.shared.loop.call_later(seconds, expire)

        def expire() -> None:
            if self.instance.attempt is self:
                self.instance.interrupt(AirflowTaskTimeout(f"timed out after {seconds:g} s"))

        self.shared.loop.call_soon_threadsafe(start)

    def now(self) -> float:
        """The run's time, with what a test's clock has skipped."""
        return self.instance.graph.bus.now() + self.clock.skipped

    def start_afresh(self, step: Step) -> None:
        self.step = step
        self._task = self._context = self.carried = None

    def add_outlets(self, outlets: list[Any]) -> None:
        self.outlets = outlets

    def fill_in(self, task: Task) -> None:
        if not (self.remote and self.remote.fill_in(task)):
            super().fill_in(task)

    # Its calls and its items

    @property
    def is_idle(self) -> bool:
        return self.awaits_calls or bool(self.producer and self.producer.is_waiting)

    @property
    def awaits_calls(self) -> bool:
        return bool(self.caller and self.caller.awaited)

    def awaits_only_calls(self, tasks: Iterable[asyncio.Task[Any]]) -> bool:
        from asyncflow.runtime.awaiting import awaits_only_calls

        if self.depends_on_state:
            return False
        if self.remote:
            return self.remote.awaits_only_calls
        return bool(
            (coroutine := self.instance.coroutine) and awaits_only_calls([coroutine, *tasks])
        )

    @property
    def can_leave(self) -> bool:
        return not (self.open_claim or self.is_stopped or (self.watch and self.watch.has_fired))

    @property
    def can_call(self) -> bool:
        record = self.record
        is_own = record.ended is None and not (record.is_paused or self.holds_thread)
        return is_own and get_ident() == self.shared.loop_thread

    def as_raised(self, error: StoredError, task: str) -> BaseException:
        return self.caller.rebuilt(error, error.data, task) if self.caller else error

    def _new_caller(self) -> Caller:
        from asyncflow.engine.tries.calls import Caller

        self.caller = Caller(self)
        return self.caller

    @property
    def own_timeouts(self) -> OwnTimeouts:
        return (self.caller or self._new_caller()).timeouts

    def call(
        self, factory: Any, args: Sequence[Any], kwargs: dict[str, Any], key: Any
    ) -> Coroutine[Any, Any, Any]:
        return (self.caller or self._new_caller()).call(factory, args, kwargs, key)

    async def sleep(self, seconds: float) -> None:
        from asyncflow.engine.tries.built_in import sleep

        await sleep(self, self.caller or self._new_caller(), seconds)

    async def receive(self, name: str, model: type | None, timeout: float | None) -> Any:
        from asyncflow.engine.tries.built_in import receive

        producer = self._own_producer() if self.step.streams else None
        if (found := await receive(self, name, model, timeout)) and producer:
            producer.note_message()
        return found

    def _publish_progress(self, data: Any) -> None:
        """What it emits while it is given its recorded calls, it has emitted before."""
        if (self.task_id, self.map_index) in self.instance.graph.ledgers and not self.record.ended:
            self.caller = self.caller or self._new_caller()
        if not (self.caller and self.caller.is_replaying):
            super()._publish_progress(data)

    def _own_producer(self) -> Producer:
        if not self.producer:
            from asyncflow.engine.tries.streams import Producer

            self.producer = Producer(self)
        return self.producer

    async def put_item(self, item: Any) -> None:
        await self._own_producer().put(item)

    @property
    def task_shelf(self) -> Shelf:
        shelf = super().task_shelf
        return self._own_producer().guarding(shelf) if self.step.streams else shelf

    # Stopping it

    @property
    def is_stopped(self) -> bool:
        return self.record.interruption is not None

    def refuse_if_stopped(self) -> None:
        if cause := self.record.interruption:
            raise type(cause)(*cause.args)
        if self.deadline and monotonic() > self.deadline:  # The loop is too busy to have said so.
            raise self.timed_out()

    def interrupt(self, cause: BaseException) -> None:
        if self.record.interruption:
            return
        self.record.stop(cause)
        if self.deadline and self.instance.coroutine:
            self.deadline = None
            left_behind = self.instance.move_on(partial(self.make, ""))
            self.own_subtasks().track(self.shared.watch_over(left_behind, self.describe()))
        self.cancel_subtasks()
        self._note_stopped(self.own_subtasks())
        self._unwinding = self.shared.loop.create_future()
        (unwinding := Subtasks()).track(self._unwinding)
        self._note_stopped(unwinding)
        # A worker calls its own `on_kill`, but a try that has paused has no worker.
        task: Any = (self.record.is_paused and self.step.task) if self.remote else self._task
        if task and overrides(task, "on_kill"):
            backend = self.for_callbacks()
            backend.holds_thread = True  # Every thread may be waiting for just this call.
            self._killing = self.start_on_loop(backend.call_back(backend.task.on_kill))  # type: ignore[attr-defined]

    def for_callbacks(self) -> LocalBackend:
        """One that is not refused though this try has been stopped. It has the same operator."""
        backend = LocalBackend.of(self.owner, self.instance, self.record).inheriting(self)
        # The thread that it left behind still holds its slot, and an alert must not wait for that.
        backend.holds_thread = bool(self.subtasks)
        return backend

    # How it has ended

    def _record_error(self, error: BaseException) -> None:
        record, task = self.record, asyncio.current_task()
        while task and task.cancelling():
            task.uncancel()
        if self.instance.is_detached:
            return
        if isinstance(error, AirflowTaskTimeout) and self.step.timeout:
            self.interrupt(error)
        if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
            error = error.__cause__  # Python swaps it as it leaves a coroutine.
        error = record.interruption or error
        if isinstance(error, TryFinished):
            record.state = SUCCESS
            return
        own_words = error is record.interruption or isinstance(error, AsyncflowError)
        text = (str(error) if own_words else "") or describe(error)
        record.reason = mask(text, self.run.secrets).partition("\n")[0][:_LONGEST_REASON]
        if isinstance(error, AirflowSkipException) or self._is_soft_timeout(error):
            record.state = SKIPPED
            return
        record.error = error
        is_last = record.number - self.instance.forgiven > self.step.retries
        is_final = is_last or isinstance(error, AirflowFailException | TotalTimeout)
        record.state = FAILED if is_final else UP_FOR_RETRY

    def _is_soft_timeout(self, error: BaseException) -> bool:
        """As in Airflow, a sensor's `soft_fail` covers a timeout within a poke, and no other."""
        flags = (
            getattr(self._task or self.step.task, name, False)
            for name in ("soft_fail", "never_fail")
        )
        return isinstance(error, AirflowTaskTimeout) and not self.record.is_paused and any(flags)

    async def _conclude(self) -> None:
        """Its label, its assets' updates, and whether it is retried after all."""
        record, task = self.record, self.step.task
        try:
            if self.step.streams and record.state is SUCCESS:
                await self._own_producer().finish()
            if template := task.map_index_template:
                render = Renderer(task, self.context, as_text=True).render
                record.label = mask(await without_blocking(render, template), self.run.secrets)
            if (
                (self.step.updates_assets or self.outlets)
                and record.state is SUCCESS
                and not self.owner.is_test
            ):
                self.updates = self.storage.assets.checked(self._asset_updates())
        except BaseException as error:
            if record.state is SUCCESS:
                self._record_error(error)
        if record.state is UP_FOR_RETRY and task.retry_policy and record.retry_delay is None:
            from asyncflow.engine.tries.retries import consult_policy

            await consult_policy(self)
        if record.state is UP_FOR_RETRY and self.owner.stops(self.instance):
            record.state = FAILED

    def _asset_updates(self) -> list[AssetUpdate]:
        run = self.run
        source = run.dag_id, run.run_id, self.task_id, self.map_index
        start, end = (moment.timestamp() for moment in run.data_interval)
        (events := self.context["outlet_events"]).include(self.outlets)
        return [
            AssetUpdate(
                asset.name,
                asset.uri,
                self.shared.unique_time(),
                as_json_data(dict(extra), run.secrets),
                list(aliases),
                source,
                (run.logical_time, start, end) if run.has_dates else None,
                partition=partition,
            )
            for asset, extra, aliases, partition in events.made(run.partition)
        ]

    async def _finish(self) -> None:
        """Once its end is published: its callbacks, and the clean-up of what was stopped."""
        from asyncflow.engine.tries.callbacks import call_back_task

        remote, instance = self.remote, self.instance
        try:
            if self._killing and instance in instance.graph.owed:  # They may report what it did.
                await asyncio.wait([self._killing], timeout=TERMINATE_WAIT)
            if remote and self.subtasks:
                await self.subtasks.wait(TERMINATE_WAIT, threads=False)  # For what it sends back.
                if instance.coroutine and not (
                    instance.is_detached or instance in instance.graph.owed
                ):
                    instance.owe_callbacks()  # It may only now have said that it has some.
            backend = self.for_callbacks() if self.is_stopped else self
            if remote and self.is_stopped:
                remote.serve(backend)
            await call_back_task(backend)
            if remote:
                await remote.dismiss()
        finally:
            if remote:
                remote.let_go()
        if self.is_stopped and self.subtasks:
            has_process = self.step.executor or self.step.task.operator_class.uses_subprocess
            killing = TERMINATE_WAIT + OUTPUT_WAIT if has_process else 0
            await self.subtasks.wait(CLEANUP_WAIT + killing, threads=False)
