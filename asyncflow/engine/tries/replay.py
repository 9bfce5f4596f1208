"""Giving a caller the calls that its earlier tries made, in the order in which they ended.

So a race has the same winner each time, and concurrent branches take the same turns.
"""

from __future__ import annotations

import asyncio
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, islice
from math import isclose
from operator import attrgetter
from typing import NamedTuple

from asyncflow.core.fingerprints import fingerprint, typed
from asyncflow.core.states import FINISHED
from asyncflow.engine.program import CALLED
from asyncflow.engine.state.calls import RUN_SUFFIX, Called, Ledger
from asyncflow.engine.tries.turns import Settling
from asyncflow.operators.decorators import TaskFactory

_LONGEST_LEAD = 60.0
_LEAST_PATIENCE = 1.0
SLEEPER, SLEEP_KEY = "ti.sleep", ""
"""All sleeps have one key, so only their order tells them apart."""
_SLEEPS = SLEEPER, fingerprint(typed(SLEEP_KEY))


def _is_open(member: Called) -> bool:
    return member.state not in FINISHED


def _is_sleep(member: Called) -> bool:
    return member.node.task_id == SLEEPER


def _length_of(sleep: Called) -> float:
    return (sleep.call.due or 0) - (sleep.call.since or 0)


def is_gone(task_id: str) -> bool:
    """No function has that id now, so any call might be it under another name."""
    is_known = task_id.removesuffix(CALLED) in TaskFactory.names
    return not (is_known or task_id.endswith(RUN_SUFFIX) or task_id.startswith("ti."))


def _may_repeat(task_id: str, recorded: str, is_in_doubt: bool) -> bool:
    """Whether a new call of one task might be a recorded call of the other, or replace it."""
    if task_id.startswith("ti."):  # A wait does no work.
        return False
    if is_in_doubt:
        return True
    if task_id.endswith(RUN_SUFFIX):  # Nothing tells whether a DAG has been renamed.
        return recorded.endswith(RUN_SUFFIX)
    return recorded == task_id or is_gone(recorded)


class _Turn(NamedTuple):
    absent: dict[Called, None]
    """The calls that the caller has yet to make again."""
    present: list[Called]


class Replay:
    def __init__(
        self, ledger: Ledger, began: float, is_remote: bool, on_stall: Callable[[str], bool]
    ) -> None:
        """`began` is when the try did, if it has been parked since, and otherwise infinity.

        `on_stall` gets the task of a call that matches no record. It may say to wait on.
        """
        self._loop, self._began, self._on_stall = asyncio.get_running_loop(), began, on_stall
        self._unclaimed: dict[tuple[str, bytes], deque[Called]] = {}
        for each in ledger.calls:
            self._unclaimed.setdefault((each.node.task_id, each.call.key), deque()).append(each)
        self._passed: dict[tuple[str, bytes], deque[Called]] = {}
        """Those that came before a stream's cursor."""
        self._cursor = 0
        self._has_news = False
        self._binding = dict.fromkeys(filter(self._is_binding, ledger.calls))
        self._counts = Counter(each.node.task_id for each in self._binding)
        self._due = set(due := list(filter(self._is_replayed, ledger.calls)))
        self._turns: OrderedDict[int, _Turn] = OrderedDict()
        for each in sorted(due, key=attrgetter("call.order")):
            self._turns.setdefault(each.call.order, _Turn({}, [])).absent[each] = None
        self._waiters: dict[Called, asyncio.Future[None]] = {}
        self._after: list[asyncio.Future[None]] = []
        self._unmatched: dict[str, list[asyncio.Future[None]]] = {}
        self._receiver: object = None
        """The asyncio task that was given the latest end."""
        self._settling = Settling(is_remote, self._go_on)
        self._stall: asyncio.TimerHandle | None = None
        self._moves = 0
        self.change = ""
        """How a call's end has come back changed. No new work may then pass a recorded call."""

    def is_of_this_try(self, member: Called) -> bool:
        """Whether it ended before this try was parked. Only a new try runs a call again."""
        return member.event is not None and member.event.time > self._began

    def _is_replayed(self, member: Called) -> bool:
        """Otherwise it runs again, or goes on."""
        if member.call.awaited_for is None and member.has_result:
            return True
        return member.state in FINISHED and (member.was_followed or self.is_of_this_try(member))

    def _is_binding(self, member: Called) -> bool:
        """Whether a call that resembles it might repeat its work."""
        return member.has_result or member.state not in FINISHED or self._is_replayed(member)

    def is_under_way(self, cursor: int) -> bool:
        """Whether the caller has yet to get as far as it had, if it goes on from there."""
        has_turns = next(reversed(self._turns), cursor) > cursor
        return has_turns or (not self._has_news and any(map(_is_open, self._binding)))

    def unclaimed_work(self) -> str:
        """The task of a recorded call that has yet to be made again, and that is no wait."""
        return next((name for name in +self._counts if not name.startswith("ti.")), "")

    def bind_failures(self) -> None:
        """The caller may now go another way, and a call that failed may have done its work."""
        for member in chain.from_iterable(self._unclaimed.values()):
            if member not in self._binding:
                self._binding[member] = None
                self._counts[member.node.task_id] += 1

    def last_position_of(self, task_id: str, key: bytes) -> int | None:
        """Where in its stream the caller last made such a call."""
        records = self._unclaimed.get((task_id, key))
        return records[-1].call.position if records else None

    def go_past(self, order: int) -> None:
        """A stream goes on from a cursor, and so does not repeat the calls that ended before it."""
        if order <= self._cursor:
            return
        self._cursor = order
        for name, records in self._unclaimed.items():
            while records and not _is_open(records[0]) and records[0].call.order <= order:
                self._unbind(member := records.popleft())
                if member.has_result:
                    self._passed.setdefault(name, deque()).append(member)
        for number in [each for each in self._turns if each <= order]:
            self._turns[number].absent.clear()
            if not self._turns[number].present:
                del self._turns[number]

    def skip_to_sleep_of(self, seconds: float) -> None:
        """If that is the second of two in a row, the caller no longer makes the first."""
        first, second, *_ = *islice(self._unclaimed.get(_SLEEPS, ()), 2), None, None
        if first and second and second.position == first.position + 1:
            is_alike = [
                isclose(_length_of(each), seconds, abs_tol=1e-3) for each in (first, second)
            ]
            if is_alike == [False, True] and not _is_open(first):
                self._pass_over(first)
                self._go_on()

    def _pass_over(self, sleep: Called) -> None:
        """Sleeps are told apart only by their order, so a later one would be taken for it."""
        with suppress(ValueError):
            self._unclaimed[sleep.node.task_id, sleep.call.key].remove(sleep)
        self._unbind(sleep)
        if turn := self._turns.get(sleep.call.order):
            turn.absent.pop(sleep, None)

    def passed(self, task_id: str, key: bytes) -> Called | None:
        records = self._passed.get((task_id, key))
        return records[-1] if records else None

    async def claim(self, task_id: str, key: bytes, is_free: bool) -> Called | None:
        """The record of this call. Without one it is new, at once or when its like are claimed."""
        if not (records := self._unclaimed.get((task_id, key))):
            for name in () if is_free else list(self._counts):
                if self._counts[name] and _may_repeat(task_id, name, bool(self.change)):
                    await self._await_claims_of(name)
            return None
        self._moves += 1
        self._unbind(member := records.popleft())
        return member

    async def _await_claims_of(self, task_id: str) -> None:
        try:
            await self._wait(self._unmatched.setdefault(task_id, []))
        except asyncio.CancelledError:
            if task_id in self._unmatched:  # The caller would take this wait for the call's own.
                self._on_stall(task_id)
            raise

    def withdraw(self, member: Called) -> bool:
        """Whoever claimed it was cancelled first. True if it is left for the next such call.

        That is so for a result which an earlier try was given, so that it is not made again.
        """
        turn = self._turns.get(member.call.order) if member in self._due else None
        is_left = member in self._due and member.has_result and member.call.awaited_for is None
        if is_left:
            self._unclaimed[member.node.task_id, member.call.key].appendleft(member)
            self._binding[member] = None
            self._counts[member.node.task_id] += 1
        if turn and is_left:
            turn.absent[member] = None
        elif turn:
            turn.absent.pop(member, None)
            self._go_on()
        return is_left

    def _unbind(self, member: Called) -> None:
        if self._binding.pop(member, True) is None:
            self._counts[task_id := member.node.task_id] -= 1
            if not self._counts[task_id]:
                _wake(self._unmatched.pop(task_id, []))

    async def await_turn(self, member: Called) -> bool:
        """Returns whether its end stands. If not, it returns once the replay is over."""
        if member not in self._due:
            await self.await_end()
            return False
        if (turn := self._turns.get(member.call.order)) and member in turn.absent:
            del turn.absent[member]
            is_next = turn is self._next_turn() and not (turn.absent or self._waiters)
            if is_next and self._receiver in (None, asyncio.current_task()):
                self._turns.popitem(last=False)  # It has come straight from the end before.
                self._settling.start()
            else:
                await self._wait_in(turn, member)
        self._receiver = asyncio.current_task()
        return True

    async def _wait_in(self, turn: _Turn, member: Called) -> None:
        turn.present.append(member)
        waiter = self._waiters[member] = self._loop.create_future()
        self._loop.call_soon(self._go_on)  # Or the last to come would be the first to go on.
        try:
            await waiter
        finally:
            if self._waiters.pop(member, None):
                self._go_on()

    def _next_turn(self) -> _Turn | None:
        return next(iter(self._turns.values()), None)

    def note_news(self) -> None:
        """The caller is about to get an end that it has not had before."""
        self._has_news = True

    async def await_end(self) -> None:
        if self._turns or (self._settling and self._receiver is not asyncio.current_task()):
            await self._wait(self._after)

    async def _wait(self, waiters: list[asyncio.Future[None]]) -> None:
        waiters.append(waiter := self._loop.create_future())
        self._go_on()
        await waiter

    def _go_on(self) -> None:
        if self._settling:
            return None
        while (turn := self._next_turn()) and not turn.absent:
            self._turns.popitem(last=False)
            turn.present.sort(key=attrgetter("call.rank"))
            if waiters := [self._waiters.pop(e) for e in turn.present if e in self._waiters]:
                _wake(waiters)
                self._moves, self._receiver = self._moves + 1, waiters  # Until those go on.
                return self._settling.start()
        if not turn:
            _wake(self._after)
        if not self._stall and (self._waiters or self._after or self._unmatched):
            awaited = next(iter(turn.absent if turn else self._binding), None)
            lead = min(awaited.call.lead if awaited else 0, _LONGEST_LEAD)
            patience = _LEAST_PATIENCE + 1.5 * lead
            self._stall = self._loop.call_later(patience, self._on_patience, self._moves)
        return None

    def _on_patience(self, moves: int) -> None:
        """It goes on without the records that nobody claims, but begins none of their like."""
        self._stall = None
        waiting = [
            name for name, each in self._unmatched.items() if not all(w.done() for w in each)
        ]
        self._unmatched = {name: self._unmatched[name] for name in waiting}
        if moves == self._moves:
            if self._turns and (self._waiters or self._after):
                for turn in self._turns.values():
                    for each in filter(_is_sleep, list(turn.absent)):
                        self._pass_over(each)
                    turn.absent.clear()
                    if any(each in self._waiters for each in turn.present):
                        break
            elif waiting and not self._on_stall(waiting[0]):
                return
        self._go_on()

    def close(self) -> None:
        self._settling.cancel()
        if self._stall:
            self._stall.cancel()
        for waiters in self._waiters.values(), self._after, *self._unmatched.values():
            for waiter in list(waiters):
                waiter.cancel()
        self._turns.clear()
        self._waiters, self._after, self._unmatched = {}, [], {}


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
    waiters.clear()
