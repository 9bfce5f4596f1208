"""A run's state, and its life: how it begins, is stopped, and ends.

It owns its instances. Other layers change its state, and theirs, only by calling their methods.
"""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable, Coroutine, Generator, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec import Struct

from asyncflow.core import rules
from asyncflow.core.errors import RunNotFound
from asyncflow.core.states import ENDED_RUN, DagRunState, DagRunType
from asyncflow.core.wording import listing
from asyncflow.engine.capacity import slots
from asyncflow.engine.capacity.limits import RunLimits
from asyncflow.engine.capacity.pacer import Pacer
from asyncflow.engine.capacity.slicer import Sliceable, reporting
from asyncflow.engine.state.bus import Bus
from asyncflow.engine.state.callbacks import Owed, UnderWay
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.phases import (
    DELAYED,
    ENDED,
    ENDING,
    FOLLOWED,
    GOING,
    IDLE,
    MOVES,
    OWNED,
    QUEUED,
    RUNNING,
    SUSPENDED,
    SUSPENDING,
    Ownership,
    Phase,
)
from asyncflow.engine.state.stopped_code import StoppedCode
from asyncflow.engine.state.stopping import CALLBACK_WAIT, Stop, Stopper, give_up
from asyncflow.engine.state.sweeps import Sweeps
from asyncflow.engine.subscribers import Subscribers, logger
from asyncflow.runtime.backend import current_try

if TYPE_CHECKING:
    from asyncflow.engine.program import Program
    from asyncflow.engine.state.archivist import Archivist
    from asyncflow.engine.state.feeds import Items
    from asyncflow.engine.state.instance import Instance, Rest
    from asyncflow.engine.state.journal import Journal
    from asyncflow.engine.state.mapping import Fan
    from asyncflow.engine.state.saved import InstanceSnapshot
    from asyncflow.engine.state.shared import Shared
    from asyncflow.engine.state.tries import Try
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.runtime.waiting import Deadline

T = TypeVar("T")
Reader = Callable[[Sequence[int]], list[T]]
"""Of what only a store has, by index. It blocks."""


class Coroutines(Struct, frozen=True):
    """What a run's asyncio tasks do. The layer above supplies it."""

    run_instance: Callable[[Instance, RunState, Rest | None], Coroutine[Any, Any, None]]
    run_dag_callbacks: Callable[[RunState], Coroutine[Any, Any, None]]


class RunStorage(Protocol):
    """What a run needs of whatever keeps it."""

    shared: Shared
    coroutines: Coroutines

    def activate(self, run: RunState) -> None: ...

    def deactivate(self, run: RunState) -> None: ...

    async def release(self, run: RunState) -> None: ...

    async def await_turn(self, run: RunState, claim: slots.Claim) -> slots.Claim: ...

    def would_resume(self, info: RunInfo) -> bool: ...

    def cancel_child(self, run: RunState, dag_id: str, run_id: str) -> None: ...

    def item_reader(self, run: RunState, feed: str) -> Reader[Any] | None: ...

    def instance_reader(self, run: RunState, task_id: str) -> Reader[InstanceSnapshot]: ...


class Hold:
    """While one exists, its run stays in memory."""


def _no_hold() -> None:
    return None


class RunState:
    __slots__ = (
        "__weakref__",
        "_admission",
        "_archivist",
        "_child_listeners",
        "_claim",
        "_coroutines",
        "_handles",
        "_hurried",
        "_settlings",
        "_stuck",
        "_timers",
        "bus",
        "callback",
        "children",
        "context",
        "ending",
        "graph",
        "inbox",
        "info",
        "is_gone",
        "is_joined",
        "keeps_room",
        "limits",
        "outside_waiters",
        "owed",
        "ownership",
        "pacer",
        "phase",
        "shared",
        "signals",
        "started",
        "stopped_code",
        "stopper",
        "storage",
        "sweeps",
        "waiters",
    )
    is_test = False

    def __init__(
        self,
        storage: RunStorage,
        info: RunInfo,
        program: Program,
        context: Context,
        key: int = 0,
        ownership: Ownership = OWNED,
    ) -> None:
        self.storage, self.info = storage, info
        self.shared = shared = storage.shared
        self.context = context
        """The context variables of whoever started it. Each try starts from a copy."""
        self.phase, self.ownership = IDLE, ownership
        self.bus = Bus(info.dag_id, info.run_id, shared.topics.events, key)
        self.bus.go_on_from(info.created)
        self.pacer = Pacer()
        self.limits = RunLimits(shared.limits, info.dag)
        self.waiters = slots.WaitQueue(shared.gate.backlog, info.tenant)
        self.started: float | None = None
        self.stopper: Stopper | None = None
        self.sweeps: Sweeps | None = None
        """While any is under way, no try begins and the run does not end."""
        self.children: dict[RunState, None] = {}
        """The runs that its tasks have started."""
        self.signals: dict[tuple[str, int], Any] = {}
        """Those that it has been sent, by task and map index, unless a store has them."""
        self.stopped_code = StoppedCode()
        self._settlings: dict[asyncio.Future[None], bool] = {}
        """Those who wait for it, each with whether that keeps it in memory."""
        self.ending: asyncio.Task[None] | None = None
        """It calls the DAG's callbacks, and then has the run stored, or go on if it was cleared."""
        self._hurried: asyncio.Task[None] | None = None
        self.callback: Try | None = None
        """What its DAG's callback ran as."""
        self.owed: Owed | None = None
        """While its DAG's callbacks have yet to be called."""
        self.is_joined = False
        """Someone has asked for it by its id, after whoever began it."""
        self.is_gone = False
        """From its store, while it was followed."""
        self.keeps_room = False
        """Since it was first parked, its store counts it against `max_active_runs`."""
        self.inbox: Any = None
        """Its messages, once it has any or waits for one."""
        self._archivist: Archivist | None = None
        self._child_listeners: tuple[Callable[[RunState], None], ...] = ()
        self._coroutines = 0
        self.outside_waiters = 0
        """Those of its waiters that are no task's code."""
        self._handles: Callable[[], Hold | None] = _no_hold
        self._claim: slots.Claim = ()
        self._admission: asyncio.Task[None] | None = None
        self._timers: tuple[Deadline, ...] = ()
        self._stuck: asyncio.Future[str] | None = None
        self.graph = InstanceGraph(self, info, program)

    def __del__(self) -> None:
        if graph := getattr(self, "graph", None):
            graph.dismantle()

    def _move(self, phase: Phase) -> None:
        if phase not in MOVES[self.phase]:
            raise RuntimeError(
                f"The run {self.info.run_id} cannot go from {self.phase} to {phase}."
            )
        if phase is QUEUED or self.phase is QUEUED:
            self.waiters.count(1 if phase is QUEUED else -1)
        self.phase = phase

    def publish(self, state: DagRunState, reason: str = "") -> None:
        self.bus.publish_run(state, reason)
        if state in ENDED_RUN:
            self.info.ended = self.bus.history[-1].time
            self.info.deadline = None  # It does not hold for a run that is cleared later.
        if self.bus.journal:
            self.save()
        if (changes := self.shared.topics.run_changes).callbacks and self.graph.can_run:
            changes.notify(self)

    def save(self) -> None:
        if self.bus.journal:
            self.bus.journal.note_run(self)

    def cancel_at_end(self, timer: Deadline) -> None:
        self._timers += (timer,)

    # Beginning

    def begin(self) -> None:
        info = self.info
        self.storage.activate(self)
        is_early = info.start_at and not self.owed and info.start_at > self.bus.now()
        self._move(phase := DELAYED if is_early and not self.started else QUEUED)
        if info.deadline:
            allowed = info.deadline - (info.start_at or info.created)
            self._stop_at(info.deadline, allowed, Stop.CANCEL)
        if self.phase is not phase or (self.stopper and not self.started):
            return
        if phase is DELAYED:
            if self.bus.run_reason != info.delay_reason:
                self.publish(DagRunState.QUEUED, info.delay_reason)
            self._admission = self.shared.in_background(self._await_start())
        elif self.ending or (self.owed and self.graph.tasks):  # For the end before a clear.
            self._say_it_is_queued("it waits for its DAG's callback")
            if not self.ending:
                self._begin_to_finish()
        elif not self.shared.gate.admit(info.tenant, self._seek_room):
            self._say_it_is_queued()

    async def _await_start(self) -> None:
        await self.shared.clock.sleep((self.info.start_at or 0) - self.bus.now())
        self._admission = None
        self._move(QUEUED)
        self.shared.gate.admit(self.info.tenant, self._seek_room)

    def _say_it_is_queued(self, reason: str = "it was cleared") -> None:
        if self.bus.run_has_ended:
            self.publish(DagRunState.QUEUED, reason)

    def _stop_at(self, moment: float, allowed: float, how: Stop) -> None:
        stop = partial(self.stop, how, f"the run timed out after {round(allowed, 6):g} s")
        if (left := moment - self.bus.now()) > 0:
            self.cancel_at_end(self.shared.clock.set_deadline(left, stop))
        else:
            stop()

    def _seek_room(self) -> None:
        if self.keeps_room or not (claim := self.limits.of_run()):
            self._start(())
        elif self.graph.program.looks_back or (self.bus.key and not self.started):
            self._say_it_is_queued()
            self._admission = self.shared.in_background(self._await_turn(claim))
        else:
            self._take_room(claim)

    async def _await_turn(self, claim: slots.Claim) -> None:
        self._take_room(await self.storage.await_turn(self, claim))

    def _take_room(self, claim: slots.Claim) -> None:
        if claim and (full := slots.take(claim)):
            if full.is_full(1) or self.bus.run_state is not DagRunState.QUEUED:
                self.publish(DagRunState.QUEUED, full.reason)
            self._admission = self.shared.in_background(self._await_room(claim))
        else:
            self._start(claim)

    async def _await_room(self, claim: slots.Claim) -> None:
        if full := slots.take(claim):  # A run may have ended since it was found full.
            full.tell_when_full(1, self)
            try:
                await self.waiters.wait_for(claim, full)
            finally:
                full.call_off(self)
        self._start(claim)

    def say_it_waits(self, reason: str) -> None:
        if self.phase is QUEUED and self.bus.run_reason != reason:
            self.publish(DagRunState.QUEUED, reason)

    def _stop_seeking_room(self) -> None:
        self.shared.gate.withdraw(self.info.tenant, self._seek_room)
        if self._admission:
            self._admission.cancel()
            self._admission = None

    def _start(self, claim: slots.Claim) -> None:
        self._move(RUNNING)
        self._claim, self._admission, self.started = claim, None, self.started or self.bus.now()
        if self.bus.run_state is not DagRunState.RUNNING:
            self.publish(DagRunState.RUNNING)
        else:  # It goes on from the store.
            self.save()
            self.shared.topics.run_changes.notify(self)
        if claim and self.storage.would_resume(self.info):
            self.leave_room_to_store()
        if timeout := self.info.dag.dagrun_timeout:
            seconds = timeout.total_seconds()
            self._stop_at(self.started + seconds, seconds, Stop.TIMEOUT)
        if not self.sweeps:
            self.pacer.open()
        self.judge_openers()

    def judge_openers(self) -> None:
        """Those that need no upstream to end first."""
        graph = self.graph
        if graph.program.dated or graph.plan.mapped:
            self.sweep(self._prepare_openers())
        for index in graph.plan.openers:
            graph.tasks[index].judge()
        self.end_if_done()

    def _prepare_openers(self) -> Sliceable:
        graph, is_scheduled = self.graph, self.info.run_type is DagRunType.SCHEDULED
        for task in graph.program.dated if is_scheduled else ():
            date = self.info.logical_date
            if not (task.start_date or date) <= date <= (task.end_date or date):
                reason = "the run's logical date is outside its start_date and end_date"
                yield from graph[task.task_id].skip(reason, -1)
        for index in graph.plan.mapped:
            fan: Any = graph.tasks[index]
            yield from fan.expand_if_written()

    # Going on

    def spawn(self, instance: Instance, rest: Rest | None = None) -> asyncio.Task[None]:
        """The run does not end until the coroutine has called `on_coroutine_ended`."""
        self._coroutines += 1
        # Not `create_task`: under a host's eager task factory a long chain would recurse.
        return asyncio.Task(
            self.storage.coroutines.run_instance(instance, self, rest),
            loop=self.shared.loop,
            name=instance.node.task_id,
            context=self.context.copy(),
        )

    def stay_for(self, work: Coroutine[Any, Any, None]) -> None:
        """The run does not end before it."""
        self._coroutines += 1
        task = asyncio.Task(work, loop=self.shared.loop, context=self.context.copy())
        task.add_done_callback(lambda _: self.on_coroutine_ended())

    def on_coroutine_ended(self) -> None:
        self._coroutines -= 1
        if not self._coroutines:
            self.end_if_done()

    def sweep(self, steps: Sliceable) -> None:
        """Make a change to many instances, in slices, after the sweeps that came before it."""
        if self.sweeps:
            return self.sweeps.add(steps)
        self.sweeps = Sweeps(steps, self._on_slice, self._on_swept)
        self.shared.slicer.run(self.sweeps.steps)
        return self.pacer.close() if self.sweeps else None

    def _on_slice(self) -> None:
        if self.bus.journal:
            self.bus.journal.gather()

    def _on_swept(self) -> None:
        self.sweeps = None
        if self.phase is RUNNING:
            self.pacer.open()
        self.end_if_done()

    async def perform(self, steps: Generator[None, None, T]) -> T:
        """A sweep whose result is awaited. It goes on if the caller is cancelled."""
        outcome: asyncio.Future[T] = self.shared.loop.create_future()
        self.sweep(reporting(steps, outcome))
        return await outcome

    async def look(self, steps: Generator[None, None, T]) -> T:
        """Read many instances in slices. Unlike a sweep, it holds nothing up."""
        outcome: asyncio.Future[T] = self.shared.loop.create_future()
        self.shared.slicer.run(reporting(steps, outcome))
        return await outcome

    async def until_swept(self) -> None:
        while self.sweeps:
            await self.sweeps.done.wait()

    @property
    def archivist(self) -> Archivist:
        if self._archivist is None:
            from asyncflow.engine.state.archivist import Archivist

            self._archivist = Archivist(self.shared, self.bus)
        return self._archivist

    def put_away_soon(self, keeper: Fan | Items, index: int) -> None:
        self.archivist.add(self, keeper, index)

    def put_away(self, keeper: Fan | Items, index: int) -> None:
        if keeper.graph is self.graph and keeper.graph.bus is self.bus:
            keeper.put_away(index)

    def add_child(self, child: RunState) -> None:
        """Also for one that is going again."""
        self.children[child] = None
        for listener in self._child_listeners:
            listener(child)

    def on_child(self, listener: Callable[[RunState], None]) -> Callable[[], None]:
        """Returns what unsubscribes it."""

        def remove() -> None:
            self._child_listeners = tuple(
                each for each in self._child_listeners if each != listener
            )

        self._child_listeners += (listener,)
        return remove

    def child(self, dag_id: str, run_id: str) -> RunState | None:
        names = dag_id, run_id
        found = (
            each
            for each in reversed(self.children)
            if (each.info.dag_id, each.info.run_id) == names
        )
        return next(found, None)

    def apply_skips(self, by: Instance) -> None:
        def steps() -> Sliceable:
            yield from () if by.is_detached else by.graph.skips_by(by)

        self.sweep(steps())

    def on_failure(self, instance: Instance) -> None:
        if (
            self.info.dag.fail_fast
            and not self.stopper
            and instance.node.task_id in self.graph.plan.positions
        ):
            name = instance.node.task_id
            if instance.graph[name].bits() & rules.FAILED:  # Or else it is within `max_failures`.
                self.stop(Stop.FAIL_FAST, f"`{name}` failed, and the DAG has fail_fast")

    @property
    def stuck(self) -> asyncio.Future[str]:
        """Resolved, with the reason, if it cannot go on until someone mends an earlier run."""
        self._stuck = self._stuck or self.shared.loop.create_future()
        return self._stuck

    # Stopping

    def cancel(self, reason: str) -> None:
        self.hurry_end()
        self.stop(Stop.CANCEL, reason)

    def hurry_end(self) -> None:
        """Someone waits to change it, so its DAG's callback gets a limit."""
        if self.ending and self.owed and self._hurried is not self.ending:
            self._hurried = self.ending
            wait = self.shared.cleanup_timeout + CALLBACK_WAIT
            self.shared.loop.call_later(wait, self.ending.cancel)

    def stop(self, how: Stop, reason: str, *, is_resumed: bool = False) -> None:
        if self.phase in (ENDING, ENDED, SUSPENDED):
            return
        if not self.started:  # Or else it has teardowns to run once it has room.
            self._stop_seeking_room()
        stopper = self.stopper = self.stopper or Stopper(how, reason, bool(self.started))
        if how in (Stop.TIMEOUT, Stop.KILL):
            stopper.how = how
        stopper.has_cut_short |= is_resumed
        if stopper.has_cut_short:
            self.save()
        self.sweep(stopper.apply(self, how, reason))

    def stops(self, instance: Instance) -> bool:
        """Whether the instance is to begin nothing more."""
        return self.stopper is not None and not self.stopper.spares(instance)

    def suspend(self, *, interrupt: bool = False) -> None:
        """Leave it in the store, as a crash would. Without `interrupt`, tries may finish first."""

        def steps() -> Sliceable:
            for instance in self.graph.everyone():
                instance.suspend(interrupt)
                yield

        if self.phase in (DELAYED, QUEUED, RUNNING):
            self._stop_seeking_room()
            self._move(SUSPENDING)
            self.pacer.close()
        if self.phase is SUSPENDING:
            self.sweep(steps())

    def abandon(self) -> None:
        """For an engine that may have been taken for dead. Only the store can say how it stands."""

        def steps() -> Sliceable:
            for instance in graph.everyone():
                instance.suspend(interrupt=True)
                instance.detach()
                instance.let_go()
                yield

        self.finish_sweeps()
        graph, was_active = self.graph, self.phase in GOING or self.phase is ENDING
        graph.bus = Bus("", "", Subscribers(), 0)  # Nobody hears of it from now on.
        self._stand_down()
        self._release_room()
        self._move(IDLE)
        self.pacer.close()
        if ending := self.ending:
            self.ending = None
            ending.cancel()
        self.follow()
        self.info.ended = None
        self.bus.catch_up([], DagRunState.RUNNING, "")
        self.sweep(steps())
        if was_active:
            self.storage.deactivate(self)
            self.shared.topics.retirements.notify(self.info.dag_id)

    # Ending

    def end_if_done(self) -> None:
        if self._coroutines or self.sweeps or self.ending or self.phase not in GOING:
            return
        if self.phase is SUSPENDING or not self.graph.unfinished:
            self._end()

    def end_before_callbacks(self, count: int) -> bool:
        """If so many coroutines that call back are all that is left. Its `ending` awaits them."""
        is_busy = self.graph.unfinished or self.sweeps or self.ending or self._coroutines > count
        if is_left := self.phase is RUNNING and not is_busy:
            self._end()
        return is_left

    def _end(self) -> None:
        graph, is_suspending = self.graph, self.phase is SUSPENDING
        self._stand_down()
        self._move(ENDING)
        if not (graph.unfinished or (is_suspending and graph.owed)):
            self.conclude()
        if self._claim:
            self._release_room()
        self._begin_to_finish()

    def resume_end(self) -> None:
        """For a run that had ended with callbacks still owed."""
        self.storage.activate(self)
        self._move(ENDING)
        self._begin_to_finish()

    def call_off_end(self) -> None:
        """For one whose end is not on disk. It is left to be cleared."""
        self.owed = None
        if ending := self.ending:
            self.ending = None
            ending.cancel()
            if self.ownership is FOLLOWED:
                self._change_hands(OWNED)

    def _begin_to_finish(self) -> None:
        if self.bus.journal or self.owed:
            name, start = f"The end of {self.info.dag_id}", self.shared.in_background
            self.ending = self.context.copy().run(start, self._finish(), name)
        else:
            self._retire()

    def _stand_down(self) -> None:
        for timer in self._timers:
            timer.cancel()
        self._timers = ()
        if self.phase in (DELAYED, QUEUED):
            self._stop_seeking_room()

    def _release_room(self) -> None:
        claim, self._claim = self._claim, ()
        slots.release(claim)

    def conclude(self, *, calls_back: bool = True) -> None:
        """Publish how the run has ended."""
        graph = self.graph
        if self.stopper and self.stopper.has_cut_short:
            self.publish(DagRunState.FAILED, self.stopper.reason)
        elif graph.has_failed:
            own = graph.tasks[: len(graph.plan.nodes)]
            failed = (each.node.task_id for each in own if each.bits() & rules.FAILED)
            left = (each.node.task_id for each in own if each.bits() & rules.UPSTREAM_FAILED)
            names = listing(failed)
            reason = f"{names} failed" if names else f"{listing(left)} did not run after a failure"
            self.publish(DagRunState.FAILED, reason)
        elif graph.cut_off and (undone := graph.undone()):
            reason = f"{listing(undone)} did not run, as the run had been stopped"
            self.publish(DagRunState.FAILED, reason)
        else:
            self.publish(DagRunState.SUCCESS)
        dag, has_failed = self.info.dag, self.bus.run_state is DagRunState.FAILED
        has_own = dag.on_failure_callback if has_failed else dag.on_success_callback
        if ((has_own and calls_back) or (graph.owed and not self.owed)) and graph.tasks:
            has_timed_out = self.stopper and self.stopper.how is Stop.TIMEOUT
            failure = "timed_out" if has_timed_out else "task_failure"
            self.owed = Owed(failure=failure if has_failed else "")
            self.save()

    @property
    def is_calling_back(self) -> bool:
        return self.phase is ENDING and type(self.owed) is UnderWay

    def note_callbacks(self, caller: asyncio.Task[Any] | None, owed: Owed | None) -> None:
        if caller is self.ending or self.phase is ENDED:
            self.owed = owed
            self.save()

    async def _finish(self) -> None:
        try:
            if self.owed and self.graph.tasks:
                with suppress(asyncio.CancelledError):  # What it still owes stays in the store.
                    await self.storage.coroutines.run_dag_callbacks(self)
                    await self.until_swept()  # A clear may be under way.
            if self.ending is asyncio.current_task() and self.phase in GOING:
                self._go_on_after_callbacks()
            if self.bus.journal and self.ending is asyncio.current_task():
                await self.storage.release(self)
        finally:
            if self.ending is asyncio.current_task():  # Or else it has been abandoned or cleared.
                self._retire()

    def _go_on_after_callbacks(self) -> None:
        self.ending = None
        self.end_if_done()
        if self.phase is QUEUED:
            self.shared.gate.admit(self.info.tenant, self._seek_room)

    def note_callback(self, record: Try) -> None:
        """Its log goes on from that of an earlier end's."""
        if self.callback:
            record.log = self.callback.log
        self.callback = record

    def _retire(self) -> None:
        self.ending = None
        self.storage.deactivate(self)
        self.settle(is_closing=True)
        if (retirements := self.shared.topics.retirements).callbacks:
            retirements.notify(self.info.dag_id)

    def end_now(self) -> None:
        """The engine's time to close has run out, so it goes on without what has not stopped."""
        self.finish_sweeps()
        if self.phase in GOING:
            give_up(self, list(self.graph.everyone()))
        if self.phase in GOING:
            self._stand_down()
            self._move(ENDING)
        if self.phase is ENDING:
            if self.ending and self.callback and not self.callback.is_over:
                name = self.info.dag_id
                logger.warning(
                    "The callback of %s %s did not stop in time.", name, self.info.run_id
                )
            if self.ending and self.ending.cancel():
                self.shared.background[self.ending] = None
            self._retire()

    def finish_sweeps(self) -> None:
        while self.sweeps:
            self.sweeps.finish()

    def settle(self, *, is_closing: bool = False) -> None:
        """Wake those who wait for it, if it has ended or is held, or if the engine is closing."""
        if self.phase in (ENDED, SUSPENDED):
            return
        if self.info.ended is not None or self.bus.run_state is DagRunState.HELD:
            self._move(ENDED)
        elif is_closing:
            self._move(SUSPENDED)
            self.bus.close()
        else:
            return
        for waiter in self._settlings:
            if not waiter.done():
                waiter.set_result(None)

    @property
    def is_settled(self) -> bool:
        """There is no more to wait for here: it has ended, or is held or suspended."""
        return self.phase is ENDED or self.phase is SUSPENDED

    async def until_settled(self, *, is_wanted: bool = True) -> None:
        """A run that is wanted stays in memory."""
        if not self.is_settled:
            self._settlings[waiter := self.shared.loop.create_future()] = is_wanted
            is_outside = is_wanted and current_try.get() is None
            self.outside_waiters += is_outside
            try:
                await waiter
            finally:
                del self._settlings[waiter]
                self.outside_waiters -= is_outside

    def vanish(self) -> None:
        self.is_gone = True
        self.settle(is_closing=True)

    async def wait(self) -> None:
        while not self.is_settled:  # Another who waited for its end may have cleared it.
            await self.until_settled()
        if self.is_gone:
            raise RunNotFound(
                f"The store no longer has the run {self.info.run_id}. It has been pruned, or the "
                "store has lost it in a failover."
            )
        if self.phase is SUSPENDED:
            message = f"The engine closed first. The run {self.info.run_id} can be resumed."
            raise self.shared.closed_error(message)

    # What keeps it in memory

    def keep(self) -> Hold:
        if (hold := self._handles()) is None:
            self._handles = weakref.ref(hold := Hold())
        return hold

    @property
    def is_wanted(self) -> bool:
        return bool(any(self._settlings.values()) or self._handles() or self.bus.has_readers)

    def leave_room_to_store(self) -> None:
        """So that no other run takes it while this one is parked, or between two engines."""
        claim, self._claim = self._claim, ()
        for limit, room in claim:
            limit.leave_to_store(room)
            self.keeps_room = True
            self.save()

    # Changing hands, and beginning again

    def keep_in(self, journal: Journal) -> None:
        self.bus.journal, self.bus.settled = journal, journal.settled

    def take_over(self, ownership: Ownership, journal: Journal, context: Context | None) -> None:
        self._change_hands(ownership)
        self.keep_in(journal)
        self.context = self.context if context is None else context

    def follow(self) -> None:
        if self.ownership is not FOLLOWED:
            self._change_hands(FOLLOWED)
            self.bus.journal = None

    def _change_hands(self, ownership: Ownership) -> None:
        if ownership not in MOVES[self.ownership]:
            raise RuntimeError(f"The run {self.info.run_id} is {self.ownership} already.")
        self.ownership = ownership

    def hold(self, reason: str) -> None:
        """Only its state is saved, as it keeps any stop that an earlier engine had recorded."""
        self.bus.publish_run(DagRunState.HELD, reason)
        if self.bus.journal:
            self.bus.journal.note_events(self.bus)

    def requeue(self, reason: str) -> None:
        """For one that has ended without ever having had a graph."""
        if self.info.ended is not None:
            self.info.ended = None
            self.publish(DagRunState.QUEUED, reason)

    async def until_inactive(self) -> None:
        if self.ending:
            await asyncio.wait([self.ending])

    def reopen(self, started: float | None, owed: Owed | None, keeps_room: bool) -> None:
        """Before it gets a new graph, unless it is going."""
        self._move(IDLE)
        self.pacer, self.stopper, self.started, self.owed = Pacer(), None, started, owed
        self.keeps_room = keeps_room

    def install(self, graph: InstanceGraph) -> None:
        if self.phase is IDLE:
            self.limits = RunLimits(self.shared.limits, graph.info.dag)
        for feed in self.graph.feeds.values():
            feed.retire()
        self.graph, self.info, self._stuck = graph, graph.info, None
