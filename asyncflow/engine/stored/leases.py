"""Limits that hold across the processes on a store.

An engine uses only as many of a shared limit's slots as the store has leased to it. It asks for
more in the commit after a try finds none, and gives back in the commit that records a try's end.
A slot that passes straight from one try to the next costs nothing. While another engine waits,
every freed slot goes back, and the engine that has waited longest gets it.
"""

from __future__ import annotations

import asyncio
import random
from typing import TYPE_CHECKING, NamedTuple

from asyncflow.engine.capacity.limits import ACTIVE_RUNS
from asyncflow.engine.capacity.slots import Slots, Waiter
from asyncflow.store import writes
from asyncflow.store.database import Connection
from asyncflow.store.rows import indexable

if TYPE_CHECKING:
    from asyncflow.engine.stored.journal import StoreJournal

_coin = random.Random()


class LeasedSlots(Slots):
    __slots__ = (
        "dag_id",
        "demand",
        "forfeited",
        "key",
        "leased",
        "leases",
        "others_wait",
        "recorded",
        "undecided",
        "was_denied",
    )

    def __init__(self, leases: Leases, key: tuple[str, ...], name: str, size: int) -> None:
        super().__init__(name, size)
        self.leases = leases
        self.key = indexable("/".join(key))
        self.dag_id = key[1] if key[0] == ACTIVE_RUNS else None
        """If it is a DAG's `max_active_runs`, of which parked runs keep some."""
        self.free = self.leased = self.demand = self.forfeited = 0
        self.others_wait = self.was_denied = False
        self.undecided: dict[Waiter, None] = {}
        self.recorded = 0, 0
        """What it holds and wants, as the store last heard."""

    @property
    def taken(self) -> int:
        return self.leased - self.free

    def is_full(self, room: int) -> bool:
        return self.was_denied or self.taken + self.demand + room > self.size

    def tell_when_full(self, room: int, waiter: Waiter) -> None:
        if self.is_full(room):
            waiter.say_it_waits(self.reason)
        else:
            self.undecided[waiter] = None

    def call_off(self, waiter: Waiter) -> None:
        self.undecided.pop(waiter, None)

    def resize(self, name: str, size: int) -> None:
        self.name = name
        if size != self.size:
            self.size = size
            self.leases.attend(self)

    def tell_undecided(self) -> None:
        while self.undecided:
            self.undecided.popitem()[0].say_it_waits(self.reason)

    def note_demand(self, room: int) -> None:
        super().note_demand(room)
        self.demand += room
        self.leases.attend(self)

    def give_back(self, room: int) -> None:
        if self.forfeited or self.others_wait or self.leased > self.size:
            self.forfeited = max(self.forfeited - room, 0)
            self.leased -= room
        else:
            self.free += room
        self.leases.attend(self)

    def leave_to_store(self, room: int) -> None:
        self.forfeited = max(self.forfeited - room, 0)
        self.leased -= room
        self.leases.attend(self)


class Ask(NamedTuple):
    limit: LeasedSlots
    owner: str
    size: int
    keep: int
    want: int

    def make(self, db: Connection) -> writes.Lease:
        limit, size = self.limit, self.size
        if limit.dag_id is not None and self.want > self.keep:
            size -= writes.rooms_kept(db, limit.dag_id)
        return writes.lease(db, limit.key, self.owner, size, self.keep, self.want, limit.linger)


class Leases:
    def __init__(self, journal: StoreJournal) -> None:
        self._journal = journal
        self._in_use: dict[LeasedSlots, None] = {}
        self._changing: dict[LeasedSlots, None] = {}
        """Those of them for which the next commit may have something to ask."""
        self._polled: set[LeasedSlots] = set()
        self._look_again = self._is_closed = False

    def limit(self, key: tuple[str, ...], name: str, size: int) -> Slots:
        return LeasedSlots(self, key, name, size)

    def attend(self, limit: LeasedSlots) -> None:
        self._in_use[limit] = self._changing[limit] = None
        self._journal.schedule()

    def on_outside_change(self) -> None:
        if self._in_use:
            self._look_again = True
            self._journal.schedule()

    def asks(self) -> list[Ask]:
        asks = []
        if self._look_again:
            self._changing = self._in_use.copy()
        for limit in () if self._is_closed else list(self._changing):
            used = limit.taken
            want = max(used, min(limit.size, used + limit.demand))
            # Two engines may each hold a part of what a try needs. Chance makes one let go first.
            lets_go = limit.others_wait and _coin.random() < 0.5
            keep = used if lets_go else min(limit.leased, want)
            limit.free, limit.leased = keep - used, keep
            if (keep, want) != limit.recorded or (self._look_again and want):
                asks.append(Ask(limit, self._journal.writer.owner, limit.size, keep, want))
            elif not want:
                del self._in_use[limit], self._changing[limit]
            elif not (limit.free or limit.others_wait):
                del self._changing[limit]
        self._look_again = False
        return asks

    def grant(self, asks: list[Ask], leases: list[writes.Lease]) -> None:
        for ask, lease in zip(asks, leases, strict=True):
            limit = ask.limit
            limit.leased += lease.slots - ask.keep
            limit.free += lease.slots - ask.keep
            limit.recorded, limit.others_wait = (lease.slots, ask.want), lease.others_wait
            limit.was_denied = lease.slots < ask.want
            must_poll = limit.was_denied and lease.is_contested
            (self._polled.add if must_poll else self._polled.discard)(limit)
            limit.grant_waiting()
            if limit.was_denied and limit.undecided:  # By then the lucky ones have gone on.
                asyncio.get_running_loop().call_soon(limit.tell_undecided)
        self._journal.writer.keep_calling = bool(self._polled)

    def forfeit(self) -> None:
        """The store may have taken back all its slots, so none that is in use is passed on."""
        for limit in self._in_use:
            limit.leased, limit.free = limit.leased - limit.free, 0
            limit.recorded, limit.forfeited = (-1, -1), limit.leased
        self._changing = self._in_use.copy()

    def close(self) -> None:
        self._is_closed = True
