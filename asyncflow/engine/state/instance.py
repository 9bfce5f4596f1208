"""A task instance: one task in one run. It hears of its upstreams, and wakes its coroutine."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import (
    AirflowSkipException,
    AirflowTaskTerminated,
    MappingError,
    StoredError,
)
from asyncflow.core.rules import BIT, UNFINISHED, Role, Tally, Verdict, decide, tally_of
from asyncflow.core.states import (
    FAILED,
    FINISHED,
    QUEUED,
    RUNNING,
    SKIPPED,
    UP_FOR_RETRY,
    UPSTREAM_FAILED,
    TaskInstanceState,
)
from asyncflow.engine.state.callbacks import Owed, UnderWay
from asyncflow.engine.state.phases import SUSPENDING
from asyncflow.engine.state.renewal import renew_error
from asyncflow.engine.state.tries import INTERRUPTED, RunningTry, Try
from asyncflow.runtime.backend import current_try

if TYPE_CHECKING:
    from asyncflow.core.events import Event
    from asyncflow.core.outcomes import Outcome
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.program import Step
    from asyncflow.engine.state.graph import InstanceGraph
    from asyncflow.engine.state.saved import Call, InstanceSnapshot
    from asyncflow.graph.plan import Node

Rest = Callable[[], Awaitable[None]]
"""What is left of a try that its instance's earlier coroutine began."""
_GOING_ON = Verdict(RUNNING, "")


class Instance:
    __slots__ = (
        "_has_begun",
        "_started",
        "_wake",
        "attempt",
        "cleared_at",
        "coroutine",
        "event",
        "forgiven",
        "graph",
        "is_counted",
        "is_detached",
        "last_try",
        "map_index",
        "node",
        "predecessor",
        "ready_at",
        "seen",
        "state",
        "step",
        "try_number",
        "verdict",
        "waiting_for",
    )
    is_fan = False

    def __init__(self, graph: InstanceGraph, node: Node, step: Step) -> None:
        self.graph = graph
        self.node = node
        self.step = step
        self.map_index = -1
        self.state: TaskInstanceState | None = None
        self.event: Event | None = None
        self.try_number = 0
        self.cleared_at = 0
        """The number of its last try before it was cleared."""
        self.forgiven = 0
        """How many of its tries do not count against its retries."""
        self.last_try: Try | None = None
        self.attempt: RunningTry | None = None
        self.ready_at: float | None = None
        """When its `total_timeout` began, by `Shared.elapsed`."""
        self.waiting_for = node.waits_for
        self.seen: Tally = 0
        self.verdict: Verdict | None = None
        self.is_counted = False
        """Its end is in its downstreams' tallies."""
        self._started = self._has_begun = self.is_detached = False
        self.predecessor: asyncio.Task[None] | None = None
        """The coroutine that it had before it was cleared."""
        self.coroutine: asyncio.Task[None] | None = None
        self._wake: asyncio.Future[None] | None = None

    @property
    def name(self) -> str:
        if self.map_index < 0:
            return self.node.task_id
        label = self.last_try and self.last_try.label
        return f"{self.node.task_id}[{self.map_index if label is None else label}]"

    @property
    def origin(self) -> Call | int | None:
        """What else a store must keep of it."""
        return None

    @property
    def caller(self) -> Instance | None:
        return None

    @property
    def was_cleared(self) -> bool:
        return self.cleared_at > 0

    @property
    def is_settled(self) -> bool:
        """Whether a stored run need not hold it in memory."""
        return False

    @property
    def has_had_a_try(self) -> bool:
        return self.try_number > self.cleared_at

    @property
    def open_try(self) -> Try | None:
        last = self.last_try
        return last if last and last.ended is None and self.state not in FINISHED else None

    @property
    def is_due(self) -> bool:
        """Whether it has yet to end, and may do so in this engine."""
        is_over = self.state in FINISHED or self.is_detached
        return not is_over and self.graph.run().phase is not SUSPENDING

    @property
    def error(self) -> BaseException | None:
        """Of its last try. A task's code gets it as it was raised, with that code's classes."""
        error, reader = self.last_try.error if self.last_try else None, current_try.get()
        if error is not None and isinstance(reader, RunningTry):
            error = reader.as_raised(error, self.name) if isinstance(error, StoredError) else error
            if reader.load.module:
                renew_error(error, reader.load)
        return error

    @property
    def root(self) -> tuple[str, int]:
        """The place of the DAG's own instance that it is, or whose calls have led to it."""
        return self.node.task_id, self.map_index

    @property
    def is_in_callback(self) -> bool:
        return type(self.graph.owed.get(self)) is UnderWay

    @property
    def is_bound_to_fail(self) -> bool:
        """By a failure upstream, even if its coroutine has yet to say so."""
        verdict = decide(self.node.rule, self.tally())
        return verdict is not None and verdict.state is UPSTREAM_FAILED

    def identity(self) -> int | str:
        """See `Backend.identity`."""
        return self.map_index

    def restore(self, saved: InstanceSnapshot) -> None:
        self.event, self.last_try = saved.event, saved.last_try
        self.state = saved.event.state if saved.event else None  # type: ignore[assignment]
        self.try_number = saved.last_try.number if saved.last_try else 0
        self.cleared_at, self.forgiven = saved.cleared_at, saved.forgiven
        if saved.was_cut_off:
            self.graph.cut_off.add(self)
        if saved.owed:
            self.graph.owed[self] = saved.owed

    # The bus calls what follows, and none of it waits.

    def announce_start(self) -> None:
        tasks = self.graph.tasks
        for index in self.node.downstream:
            tasks[index].start()

    def announce_end(self, bit: Tally) -> None:
        graph, self.is_counted = self.graph, True
        graph.unfinished -= 1
        for link in self.node.links:
            graph.tasks[link.node].hear(link.role, bit, link.paired)
        for index in self.node.downstream:
            graph.tasks[index].on_upstream_ended(bit)

    def start(self) -> None:
        """See that the coroutine exists. There is no need of it before an upstream has started."""
        if not self._started:
            self._started = True
            self.graph.pacer.admit(self)

    def on_upstream_ended(self, bit: Tally) -> None:
        self.waiting_for -= 1
        self.seen |= bit
        # `judge`, written out: this is the hottest path.
        tally = tally_of(self.seen, self.waiting_for) if self.waiting_for else self.seen
        if self.verdict is None and (verdict := decide(self.node.rule, tally)) is not None:
            self.verdict = verdict
            if self._wake is not None or not self._started:
                self._started = True
                self.graph.pacer.admit(self)

    def hear(self, role: Role, bit: Tally, paired: bool = False) -> None:
        """The same, for an end in any role."""
        self.waiting_for -= role.one
        self.seen |= role.shifted(bit)
        self.judge()

    def tally(self) -> Tally:
        return tally_of(self.seen, self.waiting_for)

    def judge(self) -> None:
        if self.verdict is None and (verdict := decide(self.node.rule, self.tally())) is not None:
            self.verdict = verdict
            if self._wake is not None or not self._started:
                self._started = True
                self.graph.pacer.admit(self)

    def proceed(self) -> bool:
        """The pacer's call to create or wake the coroutine. False if there is no need."""
        if self.is_detached or (
            self.state in FINISHED and (self.coroutine or self not in self.graph.owed)
        ):
            return False
        if self._wake is None:
            self.coroutine = self.graph.run().spawn(self)
        elif self._wake.done():
            return False
        else:
            self._wake.set_result(None)
        return True

    # Its coroutine calls what follows.

    def on_coroutine_began(self, was_paced: bool) -> None:
        self._has_begun = True
        if was_paced:
            self.graph.pacer.arrived()

    async def await_verdict(self) -> None:
        wake = self._wake = asyncio.get_running_loop().create_future()
        try:
            await wake
        finally:
            self._wake = None
            if wake.done() and not wake.cancelled():
                self.graph.pacer.arrived()

    def publish(self, state: TaskInstanceState | None, reason: str) -> None:
        self.graph.bus.publish(self, state, reason)

    def say_it_waits(self, reason: str) -> None:
        if self.state is None or self.state is UP_FOR_RETRY:
            self.graph.bus.publish(self, QUEUED, reason)

    def stop_waiting_if_dropped(self) -> None:
        """Only a member can be."""

    def start_total_timeout(self, now: float) -> float:
        """Returns when it began, which is earlier for a retry or a resumed run."""
        self.ready_at = now if self.ready_at is None else self.ready_at
        return self.ready_at

    def begin_try(self, attempt: RunningTry, record: Try, reason: str) -> None:
        """A restored record has begun already."""
        self.attempt = attempt
        if record is not self.last_try:
            self.last_try, self.try_number = record, record.number
            (bus := self.graph.bus).publish(self, RUNNING, reason)
            record.started = self.event.time if self.event and not self.is_detached else bus.now()

    def end_try(self, record: Try, reason: str) -> None:
        if self.coroutine is None or self.is_detached:  # The run has gone on without it.
            return
        self.graph.bus.publish(self, record.state, reason)
        record.ended = self.event.time  # type: ignore[union-attr]
        if self.step.calls_back or record.callbacks:
            self.owe_callbacks()
        if self.graph.ledgers and (self.node.task_id, self.map_index) in self.graph.ledgers:
            # After a crash its calls wait for its next try.
            was_stopped = record.interruption and record.reason != INTERRUPTED
            if was_stopped or record.state is not UP_FOR_RETRY:
                self.stop_calls("was stopped" if was_stopped else "has ended")
        if record.skips and record.state is not UP_FOR_RETRY:
            self.graph.run().apply_skips(self)
        if record.state is FAILED:
            self.graph.run().on_failure(self)

    def stop_calls(self, why: str) -> None:
        ledger = self.graph.ledgers.get((self.node.task_id, self.map_index))
        if ledger and ledger.unfinished:
            self.graph.run().sweep(ledger.stop(self.graph, f"its caller `{self.name}` {why}"))

    def forgive_try(self) -> None:
        self.forgiven += 1

    def _end_between_tries(self, state: TaskInstanceState, reason: str) -> None:
        """If it fails while it waits for a retry, its last try has failed too."""
        self.publish(state, reason)
        if self.graph.ledgers and not self.is_detached:
            self.stop_calls("has ended")
        last = self.last_try if self.has_had_a_try and not self.is_detached else None
        if state is FAILED and last and last.state is UP_FOR_RETRY:
            last.state = FAILED
            self.note_callbacks(Owed() if self in self.graph.owed else None)
            self.owe_callbacks()

    def owe_callbacks(self, failure: str = "") -> None:
        """For the state that it has just reached. `failure` is the reason, if it had no try."""
        is_failure = self.state in (FAILED, UP_FOR_RETRY)
        own, cause = (
            (last.callbacks, last.interruption) if (last := self.last_try) else (None, None)
        )
        if isinstance(cause, AirflowSkipException) and self.graph.info.dag.dialect.is_airflow:
            return  # Airflow calls none for a task that its run's timeout has skipped.
        if self.step.callbacks_for(self.state, own) or (is_failure and self.step.alerts(own)):
            self.note_callbacks(Owed(failure=failure))
            self.see_to_callbacks()

    def see_to_callbacks(self) -> None:
        """It needs a coroutine for them alone, unless its run has ended, whose end calls them."""
        if self.coroutine or not self.graph.can_run or self.graph.info.ended is not None:
            return
        if self.state in FINISHED:
            self._has_begun, self._started = False, True
            self.graph.pacer.admit_now(self)
        else:
            self.start()

    def note_callbacks(self, owed: Owed | None) -> None:
        """Even as its engine closes, unless a clear has put another in its place."""
        graph = self.graph
        if owed:
            graph.owed[self] = owed
        else:
            graph.owed.pop(self, None)
        if graph.bus.journal and (not self.is_detached or graph is graph.run().graph):
            graph.bus.journal.note(self)

    def save(self) -> None:
        """For a change to its last try that has no event."""
        if self.graph.bus.journal and not self.is_detached:
            self.graph.bus.journal.note(self)

    def fail_unless_ended(self, reason: str) -> None:
        if self.coroutine and self.is_due:
            self._end_between_tries(FAILED, reason)
            self.graph.run().on_failure(self)

    def on_coroutine_ended(self, only_called_back: bool) -> None:
        """A retry gets a new coroutine, so that it starts from fresh context variables."""
        self.attempt = self.predecessor = None
        if self.coroutine:
            self.coroutine = None
            if (self.state is UP_FOR_RETRY or only_called_back) and self.is_due:
                self._has_begun, self._started = False, self.verdict is not None
                if self._started:
                    self.graph.pacer.admit_now(self)
            self.graph.run().on_coroutine_ended()

    # The run calls what follows.

    def end_if_waiting(self, reason: str, state: TaskInstanceState | None = None) -> bool:
        """End it now unless it is in a try: as skipped, or as failed if it has had one."""
        if self.state in FINISHED or self.open_try:
            return False
        is_in_callback = self.is_in_callback
        self._end_between_tries(state or (FAILED if self.has_had_a_try else SKIPPED), reason)
        if not is_in_callback:
            self.cancel_coroutine()
        return True

    def interrupt(self, cause: BaseException) -> None:
        if (record := self.open_try) is None or record.interruption:
            return
        if self.attempt:
            self.attempt.interrupt(cause)
            self.cancel_coroutine()
        else:  # It was restored, and its coroutine has yet to take it up.
            record.stop(cause)

    def move_on(self, rest: Rest) -> asyncio.Task[None]:
        """To a new coroutine. Returns the old one, for which the run waits no more."""
        run, old = self.graph.run(), self.coroutine
        assert old
        self.coroutine = run.spawn(self, rest)
        self._has_begun = False
        run.on_coroutine_ended()
        return old

    def close_try(self, reason: str) -> None:
        """Record its open try as failed, without waiting for that to stop."""
        if record := self.open_try:
            self.interrupt(AirflowTaskTerminated(reason))
            record.state, record.reason, record.wait = FAILED, reason, None
            record.ended = self.graph.bus.now()

    def take_back_try(self) -> None:
        """For one whose start is not on disk, so that its code has not begun."""
        if record := self.open_try:
            self.last_try, self.try_number = record.previous, record.number - 1
        self.detach()

    def cut_short(self, cause: Exception, state: TaskInstanceState | None = None) -> Sliceable:
        """End it, in a try or not, while its run goes on."""
        for each in () if self.is_detached else self.everyone(all=True):
            if not each.end_if_waiting(str(cause), state):
                each.interrupt(cause)
            yield

    def skip(self, reason: str, map_index: int) -> Sliceable:
        """A branch's word, which a mapped branch has only for the same index."""
        if map_index in (-1, self.map_index) and not (self.has_had_a_try or self.is_bound_to_fail):
            self.end_if_waiting(reason)
        yield

    def pick_up(self) -> None:
        """It had started before its run was resumed, so its upstreams have no more say."""
        if not self.coroutine:
            self.verdict = _GOING_ON
            self.start()

    def take_place_of(self, other: Instance) -> None:
        """Go on in a new graph, where `other` was made for it."""
        if owed := self.graph.owed.get(self):
            other.graph.owed[self] = owed
        self.graph, self.node, self.step = other.graph, other.node, other.step
        self.waiting_for, self.seen, self.is_counted = other.waiting_for, other.seen, False
        other.detach()

    def detach(self, *, spare: bool = False) -> None:
        """From now on nothing that it does is heard."""
        self.is_detached = True
        if not spare:
            self.cancel_coroutine()

    def postpone_unbegun_try(self) -> None:
        """Its start may yet reach the disk, and must not count there as an interruption."""
        journal, record = self.graph.bus.journal, self.open_try
        if journal and record and record.awaits_commit and not record.interruption:
            journal.note_unbegun(self, record)
            self.detach()

    def suspend(self, interrupt: bool) -> None:
        """Stop without a word to the store, which then holds what a crash would have left."""
        interrupt |= bool(self.attempt and self.attempt.is_idle and self.step.reruns)
        if (record := self.open_try) and (interrupt or record.is_paused):
            self.postpone_unbegun_try()
            if self.attempt and record.is_paused:
                self.attempt.cancel_subtasks()  # No `on_kill`: what it waits for is to go on.
            elif self.attempt:
                self.attempt.interrupt(AirflowTaskTerminated(INTERRUPTED))
            self.detach()
        elif self in self.graph.owed:  # Callbacks get the time that tries do.
            if interrupt:
                self.detach()
        elif self.coroutine and not self._has_begun:
            self.detach()
        elif interrupt or not self.attempt:
            self.cancel_coroutine()

    def cancel_coroutine(self) -> None:
        # One that has not begun would never reach its `finally`. It will see its state and return.
        if self.coroutine and self._has_begun:
            self.coroutine.cancel()

    def let_go(self) -> None:
        """The run waits for its coroutine no more."""
        if self.coroutine:
            self.cancel_coroutine()
            self.coroutine = None
            self.graph.run().on_coroutine_ended()

    # A mapped task answers what follows for all of its instances.

    def each(self, *, all: bool = False) -> Iterable[Instance]:
        """With `all`, also those that have had no need to exist yet. It may block on a store."""
        return (self,)

    def everyone(self, *, all: bool) -> Iterable[Instance]:
        """Not the archived ones, but those of a list that is being made anew."""
        return (self,)

    def at(self, map_index: int) -> Instance:
        return self

    def own_item(self) -> Any:
        return (self.mapped_items or ())[self.map_index]

    def outcomes(self) -> list[Outcome[Any]]:
        raise MappingError(f"`{self.node.task_id}` is not mapped, so it has no outcomes.")

    def bits(self) -> Tally:
        return BIT.get(self.state, UNFINISHED)

    def summary(self) -> TaskInstanceState | None:
        return self.state

    def states(self) -> set[str | None]:
        return {self.state}

    def values(self, key: str, indexes: Collection[int] | None = None) -> dict[int, Any]:
        xcoms = self.xcoms
        wanted = key in xcoms and (indexes is None or self.map_index in indexes)
        return {self.map_index: xcoms[key]} if wanted else {}

    @property
    def xcoms(self) -> dict[str, Any]:
        return self.last_try.xcoms if self.last_try and self.try_number > self.cleared_at else {}

    @property
    def mapped_items(self) -> Sequence[Any] | None:
        return None
