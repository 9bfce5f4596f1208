"""A try's side of `.call`: making an instance or finding its record, and awaiting its end."""

from __future__ import annotations

import asyncio
import math
import types
from asyncio import current_task
from collections import Counter
from collections.abc import Generator
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from asyncflow.core.blocking import WouldBlock, quickly
from asyncflow.core.copying import copier_for, copy_for_use
from asyncflow.core.errors import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTerminated,
    ArgumentError,
    CallFailed,
    StoredError,
)
from asyncflow.core.fingerprints import fingerprint, short_encoding, typed
from asyncflow.core.rules import Verdict
from asyncflow.core.states import FINISHED, RUNNING, SKIPPED, SUCCESS
from asyncflow.core.values import ATOMS
from asyncflow.engine.capacity import slots
from asyncflow.engine.state.calls import RUN_SUFFIX, Called
from asyncflow.engine.state.phases import SUSPENDING
from asyncflow.engine.state.renewal import renew_error
from asyncflow.engine.state.saved import Call
from asyncflow.engine.tries.own_timeouts import OwnTimeouts
from asyncflow.engine.tries.replay import Replay, is_gone
from asyncflow.engine.tries.turns import PASSES, CallTurns
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.backend import CallKey
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.timeout_watch import TimeoutWatch

if TYPE_CHECKING:
    from asyncflow.engine.program import Callee, Step
    from asyncflow.engine.tries.attempt import Attempt
    from asyncflow.operators.decorators import TaskFactory


_Name = tuple[str, bytes]
_STANDS = "`{}` failed in an earlier try. It is not run again, as other calls have followed it."
_INEXACT = (
    "the store could not keep all of the error of `{}`. Let that task raise one with plain data, "
    "under names that are not masked."
)
_UNIMPORTED = (
    "the error of `{0}` is a {2}, which is not loaded. Import `{1}` at the top of the file, and "
    "retry the run."
)


def _own_arguments(given: Any) -> tuple[Any, Any]:
    """A copy, and the way to copy that for each try."""
    return (copier := copier_for(given))(given), copier


def _digest(given: Any, key: Any) -> bytes:
    return fingerprint(
        given if key is None else typed([key.value] if type(key) is CallKey else key)
    )


@types.coroutine
def _next_pass() -> Generator[None, None, None]:
    """As `asyncio.sleep(0)` does, in one frame."""
    yield


class Caller:
    """One try's."""

    _callee: Callee

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, instance = attempt, attempt.instance
        self._place = instance.node.task_id, instance.map_index
        self._ledger = ledger = instance.graph.ledger_of(self._place)
        self._verdict = Verdict(RUNNING, f"`{instance.name}` called it")
        self.replay: Replay | None = None
        if ledger.calls:
            began = attempt.record.started if attempt.record.pauses else math.inf
            self.replay = Replay(ledger, began, bool(attempt.remote), self._on_stall)
        self._waiters: dict[Called, asyncio.Future[None]] = {}
        ledger.waiters, ledger.root = self._waiters, instance.root
        self._is_in_memory = not attempt.is_stored
        self._turns: CallTurns | None = None
        self._timeouts: OwnTimeouts | None = None
        self._watch: TimeoutWatch | None = None
        self._keyed: dict[_Name, asyncio.Future[Called | None]] = {}
        self._joined: Counter[_Name] = Counter()
        """How many others await each keyed call, beside the one who made it."""
        self._left: dict[_Name, Called] = {}
        """Those whose maker was cancelled, for one of the others to take over."""
        self._functions: dict[str, object] = {}
        self.awaited = 0
        self.last_order = 0
        """That of the latest end which it has been given."""
        self._freed: slots.Claim = ()
        self._is_closed = False
        age = instance.graph.bus.now() - attempt.record.started
        self._began, self._began_on_loop = monotonic() - age, attempt.shared.loop.time() - age
        self._receiver: object = None
        """The asyncio task that last took a call's end."""
        self._received = 0.0
        self._factory: object = None
        """That of its latest call."""

    async def call(
        self, factory: TaskFactory[..., Any], args: Any, kwargs: dict[str, Any], key: Any
    ) -> Any:
        attempt = self._attempt
        callee = self._callee if factory is self._factory else self._look_up(factory)
        step, kwargs = callee.step, callee.keywords(factory, args, kwargs)
        given, is_keyed = (args, kwargs), type(key) is CallKey
        is_plain = ATOMS.issuperset(map(type, (*args, *kwargs.values()) if kwargs else args))
        if not (
            is_plain and key is None and self._is_in_memory and (digest := short_encoding(given))
        ):
            try:
                digest = quickly(_digest, given, key)
            except WouldBlock:
                digest = await attempt.off_loop(partial(_digest, given, key))
        if is_plain:
            arguments = given, None
        else:
            arguments = await without_blocking(_own_arguments, given, fallback=attempt.off_loop)
        if step.cache or is_keyed:
            self._require_own_id(factory)
        self.awaited += 1
        asker = current_task(attempt.shared.loop)
        member = watch = None
        if asker is not (own := attempt.instance.coroutine) and not (
            attempt.remote or self._is_closed
        ):
            watch = self._watch = self._watch or TimeoutWatch(own, self.timeouts.note_timeout)
            self.timeouts.note_call()
        if attempt.claim:
            self._stand_aside()
        try:
            member = await (self._make_once if is_keyed else self._make)(
                step, arguments, digest, asker
            )
        finally:
            self.awaited -= 1
            if self._freed and not self.awaited:
                await self._come_back()
            if watch:
                self.timeouts.note_end()
                if member:
                    watch.note_end()
        self._receiver, self._received = asker, monotonic()
        if member.call.order > self.last_order:
            self.last_order = member.call.order
        if member.state is not SUCCESS or member.call.is_void:
            raise self._failure_of(member)
        value = member.last_try.xcoms.get(RETURN_KEY)  # type: ignore[union-attr]
        return value if type(value) in ATOMS else await without_blocking(_result_of, member)

    @property
    def timeouts(self) -> OwnTimeouts:
        self._timeouts = self._timeouts or OwnTimeouts()
        return self._timeouts

    def _look_up(self, factory: TaskFactory[..., Any]) -> Callee:
        graph, compiler = self._attempt.instance.graph, self._attempt.storage.compiler
        self._callee = graph.program.callees.get(factory) or compiler.callee(graph, factory)
        self._factory = factory
        return self._callee

    def _heed_cursor(self, task_id: str, digest: bytes) -> None:
        if self.replay and (producer := self._attempt.producer):
            producer.note_call(self.replay.last_position_of(task_id, digest))
            self.replay.go_past(producer.cursor.calls)

    @property
    def is_replaying(self) -> bool:
        cursor = producer.cursor.calls if (producer := self._attempt.producer) else 0
        return bool(self.replay and self.replay.is_under_way(cursor))

    def _require_own_id(self, factory: TaskFactory[..., Any]) -> None:
        """Or one function's keyed or cached call would get another's result."""
        function: Any = factory.function
        if self._attempt.remote:  # A worker may send a new copy with each call.
            function = getattr(function, "__code__", type(function))
        if self._functions.setdefault(factory.task_id, function) != function:
            raise ArgumentError(
                f"Two functions are called as `{factory.task_id}`. Give each its own task_id."
            )

    async def _make_once(self, step: Step, arguments: Any, digest: bytes, asker: object) -> Called:
        """A key that comes again in a try is the same call, unless that has failed."""
        name, graph = (step.task.task_id, digest), self._attempt.instance.graph
        self._heed_cursor(task_id := graph.name_of_called(step), digest)
        if self.replay and (member := self.replay.passed(task_id, digest)):
            return member
        while first := self._keyed.get(name):
            if member := await self._join(name, first):
                return member
        made = self._keyed[name] = asyncio.get_running_loop().create_future()
        member = None
        try:
            left = self._left.pop(name, None)
            return (member := await self._make(step, arguments, digest, asker, left))
        finally:
            made.set_result(member)
            if not (member and member.has_result):
                del self._keyed[name]

    async def _join(self, name: _Name, first: asyncio.Future[Called | None]) -> Called | None:
        self._joined[name] += 1
        try:
            return await asyncio.shield(first)
        except asyncio.CancelledError:
            if self._joined[name] == 1 and not self._is_closed and name in self._left:
                self._give_up(self._left.pop(name))
            raise
        finally:
            self._joined[name] -= 1

    async def _make(
        self,
        step: Step,
        arguments: Any,
        digest: bytes,
        asker: object,
        member: Called | None = None,
    ) -> Called:
        attempt, replay, asked = self._attempt, self.replay, monotonic()
        is_keyed = bool(self._keyed) and (step.task.task_id, digest) in self._keyed
        if replay and not member:
            self._heed_cursor(task_id := attempt.instance.graph.name_of_called(step), digest)
            # A stream's source may come in another order, so there a new key is a new call.
            is_free = is_keyed and bool(attempt.producer)
            member = await replay.claim(task_id, digest, is_free)
        try:
            if member is None:
                self._require_going()
                lead = asked - (self._received if self._receiver is asker else self._began)
                call = Call(self._place, digest, lead, is_keyed=is_keyed)
                if attempt.producer:
                    call.position = attempt.producer.position_of_call(step.task.task_id)
                member = attempt.instance.graph.called_task(step).add(self._ledger, call)
                member.begin(step, arguments, self._verdict)
                if journal := member.graph.bus.journal:
                    journal.note(member.fan)  # Only now, so that it shares the commit of its start.
                elif self.awaited == 1 and not replay:
                    await _next_pass()  # If it never waits, its end needs no pass of its own.
                    if self._is_closed:
                        raise asyncio.CancelledError
            elif replay and await self._is_replayed(replay, member, step, arguments):
                return member
            elif member.state in FINISHED and not member.has_result:
                member = self._run_again(member, step, arguments)
            elif member.is_dormant:
                self._require_going()
                member.begin(step, arguments, self._verdict)
            if member.state not in FINISHED:
                await self._end_of(member)
            if replay:
                await replay.await_end()
                replay.note_news()
            if journal := member.graph.bus.journal:
                await journal.committed()
                member = member.latest  # The store may have refused its result.
            if self.awaited > 1 or (self._turns and self._turns.settling):
                self._turns = self._turns or CallTurns(bool(attempt.remote))
                await self._turns.wait(member)
        except asyncio.CancelledError:
            if member and self._joined[step.task.task_id, digest]:
                self._left[step.task.task_id, digest] = member
            elif member and not (self._is_closed or (replay and replay.withdraw(member))):
                self._give_up(member)
            raise
        attempt.refuse_if_stopped()
        call = member.call
        if self._timeouts and (outlasted := self._timeouts.outlasted()):
            call.outlasted = outlasted
            member.save()
        if call.message:
            attempt.storage.inboxes.let_go(attempt.owner, call)
        if call.awaited_for is not None or member.state is not SUCCESS or call.is_void:
            self._take(member)
        return member

    async def _is_replayed(
        self, replay: Replay, member: Called, step: Step, arguments: Any
    ) -> bool:
        if member in member.graph.owed and member.arguments is None:
            member.step, member.arguments = step, arguments
            member.see_to_callbacks()
        if member.is_stopping and member.state not in FINISHED:
            await self._end_of(member)
        if member.call.outlasted and self._timeouts:
            await self._timeouts.outlast(*member.call.outlasted)
        # As it did at first, it lets the caller's other asyncio tasks get to their calls.
        for _ in range(1 if current_task() is self._attempt.instance.coroutine else PASSES):
            await _next_pass()
        if self._is_closed:
            raise asyncio.CancelledError
        if not await replay.await_turn(member):
            return False
        if (seconds := member.call.awaited_for) is None:
            if not (member.has_result or replay.is_of_this_try(member)):
                self._attempt.write_log("warning", _STANDS.format(member.name))
            return True
        await asyncio.sleep(seconds + 1)  # Its caller is to give up on it again.
        return False

    def _run_again(self, member: Called, step: Step, arguments: Any) -> Called:
        self._require_going()
        member, call = member.heir(), member.call
        call.taken_at = call.awaited_for = call.since = call.due = call.error = None
        call.is_void, call.outlasted = False, None
        member.publish(None, "its caller has made it again")
        member.begin(step, arguments, self._verdict)
        return member

    def _require_going(self) -> None:
        attempt = self._attempt
        attempt.refuse_if_stopped()
        if (run := attempt.owner).stopper and run.stops(attempt.instance):
            raise AirflowTaskTerminated(run.stopper.reason)
        if run.phase is SUSPENDING or attempt.instance.is_detached or self._is_closed:
            raise attempt.suspend_with(run.shared) or asyncio.CancelledError

    def _end_of(self, member: Called) -> asyncio.Future[None]:
        waiter = self._waiters[member] = self._attempt.shared.loop.create_future()
        return waiter

    def _take(self, member: Called) -> None:
        """An end that a later call may be the answer to."""
        call, error = member.call, member.last_try and member.last_try.error
        call.taken_at, call.awaited_for = len(self._ledger.calls), None
        if member.graph.bus.journal and error and not isinstance(error, StoredError):
            from asyncflow.engine.tries.errors import as_data

            call.error = as_data(error, member.graph.info.secrets)
        member.save()

    def _give_up(self, member: Called) -> None:
        """Whoever awaited it has been cancelled, as a race's loser is."""
        attempt, call = self._attempt, member.call
        self._waiters.pop(member, None)
        if attempt.instance.is_detached or attempt.owner.phase is SUSPENDING:
            return
        if call.message and not (attempt.is_stopped and member.has_result):
            attempt.storage.inboxes.give_back(attempt.owner, call)
        if not attempt.is_stopped:
            if call.awaited_for is None or not member.was_followed:
                call.taken_at = len(self._ledger.calls)
                call.awaited_for = attempt.shared.loop.time() - self._began_on_loop
            if member.state not in FINISHED:
                member.stop(f"its caller `{attempt.instance.name}` no longer waits for it")
            member.save()

    def _failure_of(self, member: Called) -> CallFailed:
        reason = member.event.reason if member.event else ""
        cause = member.last_try.error if member.last_try and member.has_had_a_try else None
        if member.state is SKIPPED:
            cause = AirflowSkipException(reason)
        elif isinstance(cause, StoredError):
            cause = self.rebuilt(cause, member.call.error, member.name)
        if cause is not None and member.graph.is_mixed:
            renew_error(cause, self._attempt.load)
        verb = "was skipped" if member.state is SKIPPED else "failed"
        failure = CallFailed(f"`{member.name}` {verb}: {reason}")
        failure.__cause__ = cause
        return failure

    def rebuilt(self, error: StoredError, data: Any, task: str) -> BaseException:
        """As that task raised it, as far as the store has kept it."""
        from asyncflow.engine.tries.errors import Rebuilder

        rebuilder = Rebuilder()
        found = rebuilder.error(*data) if data else None
        if rebuilder.missing:
            self._note_change(_UNIMPORTED.format(task, *rebuilder.missing.split(":")))
        elif found is None or not rebuilder.is_exact:
            self._note_change(_INEXACT.format(task))
        return error if found is None else found

    def note_other_end(self, change: str) -> None:
        """A replayed child run has been run again since, and may now lead the other way."""
        self._note_change(change)
        if self.replay:
            self.replay.bind_failures()

    def _note_change(self, change: str) -> None:
        """A replayed call has not ended quite as the earlier try saw it end."""
        if self.replay:
            self.replay.change = change

    def divergence(self) -> Exception | None:
        """As its code returns: an error if a changed end may have made it leave calls out."""
        left = self.replay and self.replay.change and self.replay.unclaimed_work()
        return self._mismatch(left) if left else None

    def _on_stall(self, task_id: str) -> bool:
        if self._waiters:  # The end of one of those may lead on.
            return True
        self._attempt.instance.interrupt(self._mismatch(task_id))
        return False

    def _mismatch(self, task_id: str) -> Exception:
        name = task_id.removesuffix(RUN_SUFFIX if task_id.endswith(RUN_SUFFIX) else ".call")
        or_instead = ", or another DAG in its place" * task_id.endswith(RUN_SUFFIX)
        problem = (
            f"it had called `{name}`, which is gone, and may repeat that work under a new name. "
            f'Give that task renamed_from="{name}".'
            if is_gone(task_id)
            else f"it called `{name}` with other arguments than before{or_instead}, and may "
            "repeat work. If the arguments differ each time, as a timestamp does, write "
            f'{name}.keyed("name").call(...).'
        )
        if self.replay and (change := self.replay.change):
            problem = f"it had called `{name}`, and now takes another way, perhaps as {change}"
        return AirflowFailException(f"{problem} Clearing the task forgets its calls.")

    # Its slots are free for as long as it awaits any call.

    def _stand_aside(self) -> None:
        attempt = self._attempt
        claim, attempt.claim = attempt.claim, ()
        self._freed += claim
        if attempt.remote:
            attempt.remote.free_its_worker()
        slots.release(claim)

    async def _come_back(self) -> None:
        attempt = self._attempt
        if self._is_closed or attempt.is_stopped or attempt.instance.is_detached:
            return
        claim, self._freed = self._freed, ()
        try:
            await attempt.await_slots(claim)
        except asyncio.CancelledError:
            self._freed += claim
            raise
        if self.awaited or self._is_closed:
            self._freed += claim
            slots.release(claim)
        else:
            attempt.claim += claim

    def close(self) -> None:
        """Its try is over. A call that is still running may serve the next."""
        self._is_closed = True
        for waiter in self._waiters.values():
            waiter.cancel()
        if self.replay:
            self.replay.close()
        if self._turns:
            self._turns.close()
        if self._watch:
            self._watch.close()
        self._waiters.clear()
        self._keyed = {}
        self.replay = self._receiver = self._turns = None


def _result_of(member: Called) -> Any:
    record = member.last_try
    assert record
    value, known = member.graph.for_reader(record.xcoms[RETURN_KEY]), record.result
    return known[1](value) if known and known[0] is value else copy_for_use(value)
