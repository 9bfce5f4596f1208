"""Limits on what may run at once, and the queues of those who wait.

A try claims room in several limits (a thread, its DAG's `max_active_tasks`) and gets all of it
or none, so it never blocks one limit while it waits for another. Each run keeps its waiters in a
`WaitQueue`, by priority. Tenants take turns at a limit, and so do each tenant's runs, so a huge one
cannot starve a small one. A grant costs the logarithm of a queue's length, for each run that it
passes over as too wide. It passes none while too little is free for any waiter.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Protocol

from msgspec import Struct

from asyncflow.engine.capacity.backlog import Backlog, Turns

_turns = count()


class Waiter(Protocol):
    def say_it_waits(self, reason: str) -> None: ...


class Load(Protocol):
    def note(self, runs: int, tries: int) -> None:
        """So many more runs wait, and so many more tries wait for a thread or a process."""


class Slots:
    __slots__ = ("__weakref__", "_wanted", "free", "is_place", "linger", "name", "queue", "size")

    def __init__(self, name: str, size: int, *, is_place: bool = False) -> None:
        self.name = name
        self.is_place = is_place
        """It stands for the engine's threads or processes."""
        self.size = self.free = size
        self.linger = 0.0
        """Seconds for which a store keeps what an engine had taken, once that engine is gone."""
        self.queue: Turns[list[tuple[int, int, WaitQueue]]] = Turns()
        self._wanted: dict[int, int] = {}
        """How many wait for each amount of room."""

    @property
    def reason(self) -> str:
        return f"waiting for room in {self.name}"

    def resize(self, name: str, size: int) -> None:
        self.name = name
        self.free += size - self.size
        self.size = size
        self.grant_waiting()

    def grant_waiting(self) -> None:
        too_wide = []
        while self.queue and self.free > 0 and self.free >= min(self._wanted or (1,)):
            tenant, runs = self.queue.first()
            place, free = heappop(runs), self.free
            if not place[2].take_turn(self):
                too_wide.append(place)
            if self.free < free or not runs:
                self.queue.end_turn(tenant)
        for place in too_wide:
            heappush(self.queue.setdefault(place[2].tenant, []), place)

    # A limit that is shared through a store does more in what follows.

    @property
    def taken(self) -> int:
        return self.size - self.free

    def is_full(self, room: int) -> bool:
        return self.free < room

    def tell_when_full(self, room: int, waiter: Waiter) -> None:
        """Once it is known that the room is not there."""
        waiter.say_it_waits(self.reason)

    def call_off(self, waiter: Waiter) -> None:
        """It waits no more, so it need not be told."""

    def note_demand(self, room: int) -> None:
        """This much more is waited for, or this much less."""
        amount = abs(room)
        if waiters := self._wanted.pop(amount, 0) + room // amount:
            self._wanted[amount] = waiters

    def give_back(self, room: int) -> None:
        self.free += room

    def leave_to_store(self, room: int) -> None:
        """It stays taken, but is no longer this engine's to give back."""
        raise NotImplementedError


Claim = tuple[tuple[Slots, int], ...]
"""Limits and the room needed in each. Those that more runs share come first."""

_Place = tuple[int, int, int, asyncio.Future[None]]


def blocker(claim: Claim) -> Slots | None:
    for limit, room in claim:
        if limit.free < room:
            return limit
    return None


def take(claim: Claim) -> Slots | None:
    """Take all of it, or else none and return a limit that is full."""
    if full := blocker(claim):
        return full
    for limit, room in claim:
        limit.free -= room
    return None


def release_some(claim: Claim, which: Callable[[tuple[Slots, int]], bool]) -> tuple[Claim, Claim]:
    """Returns the part that is kept, and the part that is released."""
    released = tuple(filter(which, claim))
    release(released)
    return tuple(each for each in claim if each not in released), released


def release_in_turn(claim: Claim) -> None:
    """If others wait, let the tasks that have only just become ready queue beside them first."""
    for limit, _ in claim:
        if limit.queue:
            asyncio.get_running_loop().call_soon(release, claim)
            return
    release(claim)


def release(claim: Claim) -> None:
    for limit, room in claim:
        limit.give_back(room)
    for limit, _ in claim:
        limit.grant_waiting()


class WaitQueue(Struct, eq=False):
    """One run's waiters, in a lane for each distinct claim. Few of those share any one limit."""

    _backlog: Backlog
    """It counts there for as long as anyone waits in it."""
    tenant: str = ""
    _load: Load | None = None
    _waiters: int = 0
    _lanes: dict[Claim, list[_Place]] = {}
    _claims_on: dict[Slots, dict[Claim, None]] = {}
    _queued_at: set[Slots] = set()

    def count(self, waiters: int) -> None:
        before, self._waiters = self._waiters, self._waiters + waiters
        if not (before and self._waiters):
            self._backlog.change(self.tenant, waiters)
            if self._load:
                self._load.note(waiters, 0)

    def report_to(self, load: Load | None) -> None:
        if not self._waiters:
            self._load = load

    async def wait_for(self, claim: Claim, behind: Slots, rank: int = 0, urgency: int = 1) -> None:
        """`rank` orders a run's own waiters, and `urgency` orders runs. Higher goes first."""
        granted = asyncio.get_running_loop().create_future()
        heappush(self._lanes.setdefault(claim, []), (-rank, next(_turns), -urgency, granted))
        for limit, room in claim:
            self._claims_on.setdefault(limit, {})[claim] = None
            limit.note_demand(room)
        self._queue_at(behind, -urgency)
        self.count(1)
        if load := self._load if behind.is_place else None:
            load.note(0, 1)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancel() and not granted.cancelled():
                release(claim)
            raise
        finally:
            self.count(-1)
            if load:
                load.note(0, -1)
            for limit, room in claim:
                limit.note_demand(-room)
            if not self._waiters:  # Or one later grant would have to step over all that gave up.
                self._lanes.clear()
                self._claims_on.clear()
            elif granted.cancelled():
                self._lane_of(claim)

    def _queue_at(self, limit: Slots, order: int) -> None:
        if limit not in self._queued_at:
            self._queued_at.add(limit)
            heappush(limit.queue.setdefault(self.tenant, []), (order, next(_turns), self))

    def take_turn(self, limit: Slots) -> bool:
        """Grant the best waiter that fits. Returns false to keep its place until more is free."""
        claims = list(self._claims_on.get(limit, ()))
        best: tuple[list[_Place], Claim] | None = None
        stays = False
        for claim in claims:
            if lane := self._lane_of(claim):
                stays |= (full := blocker(claim)) is limit
                if not full and (not best or lane[0] < best[0][0]):
                    best = lane, claim
        if best:
            stays = False
            take(best[1])
            heappop(best[0])[3].set_result(None)
        if not stays:
            self._queued_at.remove(limit)
        for claim in claims:
            if lane := self._lane_of(claim):
                self._queue_at(blocker(claim) or limit, lane[0][2])
        return not stays

    def _lane_of(self, claim: Claim) -> list[_Place] | None:
        """An empty lane is forgotten, as a long run may wait for any number of keyed limits."""
        lane = self._lanes.get(claim)
        while lane and lane[0][3].cancelled():
            heappop(lane)
        if lane == []:
            del self._lanes[claim]
            for limit in dict(claim):
                del self._claims_on[limit][claim]
                if not self._claims_on[limit]:
                    del self._claims_on[limit]
        return lane
