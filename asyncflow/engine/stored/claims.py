"""Taking ready runs from the store, in batches, and only as many as the engine has room for."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from time import time
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from asyncflow.core.errors import DagNotFound, EngineClosed, StoreError
from asyncflow.engine.subscribers import logger
from asyncflow.graph.ids import UNBOUND
from asyncflow.store import offers, queue, writes
from asyncflow.store.database import Connection
from asyncflow.store.queue import Lane

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage
    from asyncflow.graph.dag import DAG

_FEWEST, _FIRST, _MOST = 2, 4, 128
_MOST_IN_A_ROUND, _MOST_WAITING, _MOST_UNRUNNABLE = 256, 500, 1000
_PAUSE, _LONGEST_SLEEP = 0.002, 60.0


class Load:
    """How one lane's runs fare in this engine."""

    def __init__(self, on_room: Callable[[], None]) -> None:
        self._on_room = on_room
        self._runs = self._tries = 0
        """The runs that wait for any limit, and the tries that wait for a thread or a process."""
        self.batch = _FIRST
        """It grows for as long as all that is claimed finds a place at once."""
        self._is_full = False
        self.newest = 0
        """The highest key that has been claimed."""

    def note(self, runs: int, tries: int) -> None:
        self._runs += runs
        self._tries += tries
        if self._is_full and self._room() > 0:
            self._is_full = False
            self._on_room()

    def _room(self) -> int:
        return min(self.batch - self._tries, _MOST_WAITING - self._runs)

    def room(self) -> int:
        self.batch = max(self.batch // 2, _FEWEST) if self._tries else self.batch
        self._is_full = (room := self._room()) <= 0
        return max(room, 0)

    def note_claim(self, count: int) -> None:
        if count >= self.batch:
            self.batch = min(self.batch * 2, _MOST)


class Share(NamedTuple):
    """What is claimed of one lane."""

    dag: DAG
    load: Load
    wanted: int
    before: int


class Claims:
    def __init__(self, storage: DurableStorage) -> None:
        self._storage, self._shared, self._store = storage, storage.shared, storage.store
        self._loads: WeakValueDictionary[Lane, Load] = WeakValueDictionary()
        self._recent: list[Load] = []
        """Keeps those of the latest claim, whose runs may all have ended by the next."""
        self._unrunnable: dict[Lane, set[int]] = {}
        self._serials, self._last_lane = count(1), queue.BEFORE_ALL
        self._is_due = asyncio.Event()
        self._passes: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._offered: object = None
        self._inherited_up_to = 0
        self._midway: set[tuple[str, str]] = set()
        """The DAGs and tenants of which it is adopting runs, or is about to claim more."""
        self.has_resumed = asyncio.Event()
        """It has seen to the runs that had no owner as it opened, as far as it has room."""

    @property
    def _is_on(self) -> bool:
        return self._storage.options.resumes and bool(self._storage.catalog.dags)

    def start(self) -> None:
        self._is_due.set()
        self._shared.in_background(self._keep_up()).add_done_callback(self._on_end)

    def _on_end(self, _: object) -> None:
        self.has_resumed.set()
        self._end_pass(self._passes)
        if self._timer:
            self._timer.cancel()

    def wake(self) -> None:
        if self._is_on or self._offered:
            self._is_due.set()

    def retry_unrunnable(self) -> None:
        self._unrunnable.clear()
        self.wake()

    async def catch_up(self) -> None:
        """Until it has claimed all that is ready now, and that it has room for."""
        if self._is_on and self._shared.is_open:
            self._passes.append(done := self._shared.loop.create_future())
            self._is_due.set()
            await done

    def is_midway(self, dag_id: str, tenant: str) -> bool:
        """If so, an older run than any of these that is here may yet come."""
        return not self.has_resumed.is_set() or (dag_id, tenant) in self._midway

    def _note_midway(self, lanes: Iterable[Lane]) -> None:
        self._midway = {(lane.dag_id, lane.tenant) for lane in lanes}
        self._storage.start_order.on_change()

    async def await_those_of_others(self) -> None:
        """Until the claims that other engines are making can be read."""
        if self._store.database.is_shared:
            await self._storage.call(lambda _: None)

    async def oldest_of_others(self) -> dict[tuple[str, str], int]:
        storage = self._storage
        return await storage.read(partial(queue.oldest_queued, self._store, storage.owner))

    def _end_pass(self, waiters: list[asyncio.Future[None]]) -> None:
        while waiters:
            if not (waiter := waiters.pop()).done():
                waiter.set_result(None)

    async def _keep_up(self) -> None:
        loop, has_begun = self._shared.loop, False
        while await self._is_due.wait() and self._shared.is_open:
            self._is_due.clear()
            began, known = loop.time(), len(self._passes)
            self._offer()
            try:
                if self._is_on and (known or not has_begun):
                    await self._free_inherited()
                    has_begun = True
                if self._is_on and await self._round():
                    self._is_due.set()
                    continue
            except Exception as error:
                if not isinstance(error, StoreError | EngineClosed):
                    logger.exception("The engine failed while claiming runs.")
                self.has_resumed.set()
                self._note_midway(())
                self._is_due.set()
                await asyncio.sleep(0.2)
                continue
            self.has_resumed.set()
            self._note_midway(())
            over, self._passes = self._passes[:known], self._passes[known:]
            self._end_pass(over)
            await asyncio.sleep(min(loop.time() - began, 0.01) + _PAUSE)

    def _offer(self) -> None:
        storage = self._storage
        state = storage.journal.term, storage.catalog.revision
        if state != self._offered and (self._is_on or self._offered):
            self._offered = state
            storage.journal.write(offers.offer(storage.owner, storage.catalog.versions()))

    async def _free_inherited(self) -> None:
        """The runs of dead engines. The store's writer also notices a death, but not at once."""

        def read() -> list[str]:
            self._inherited_up_to = queue.last_key(store)
            return [owner for owner in queue.owners_of_runs(store) if not store.is_alive(owner)]

        def free(db: Connection, owner: str) -> None:
            if store.database.oust(db, owner):
                writes.drop_owner(db, owner)

        store = self._store
        for owner in await self._storage.read(read):
            if owner != self._storage.owner:
                await self._storage.call(partial(free, owner=owner))

    async def _round(self) -> bool:
        """Returns whether there may be more at once."""
        storage = self._storage
        has_more = await storage.intake.drain_if_due()
        lanes, versions, next_wake = await storage.read(self._look)
        # A clock that skips goes only by the runs in memory.
        now = next_wake if next_wake and self._shared.clock.skips else time()
        if next_wake is not None and next_wake <= now:
            await storage.call(partial(queue.wake_due, now=now))
            has_more = True
        else:
            self._wake_at(next_wake)
        shares, left = dict[Lane, Share](), _MOST_IN_A_ROUND
        for lane in lanes:
            self._last_lane = lane
            if lane in versions and (share := await self._share_of(lane, versions[lane], left)):
                shares[lane], left = share, left - share.wanted
                if not left:
                    break
        else:
            if len(lanes) < queue.MOST_LANES - 1:
                self._last_lane = queue.BEFORE_ALL
        is_midway = self._last_lane is not queue.BEFORE_ALL
        self._note_midway(shares)
        if shares:
            has_more |= await self._shared.shielded(self._claim(shares))
        return has_more or is_midway

    def _look(self) -> tuple[list[Lane], dict[Lane, DAG], float | None]:
        """Lanes with ready runs, the DAG for each that is ours, and when a parked run is due."""
        store, versions = self._store, self._storage.versions
        lanes, dags = queue.lanes_after(store, self._last_lane), {}
        for lane in lanes:
            bad = list(self._unrunnable.get(lane, ()))
            if len(bad) < _MOST_UNRUNNABLE and (not bad or queue.has_others(store, lane, bad)):
                latest = versions.latest(lane.dag_id)
                if latest and lane.version == UNBOUND and versions.is_outdated(latest):
                    continue
                if dag := latest and versions.choose(latest, lane.version):
                    dags[lane] = dag
        return lanes, dags, queue.next_wake(store)

    def _wake_at(self, moment: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if moment is not None:
            self._timer = self._shared.loop.call_later(
                min(moment - time(), _LONGEST_SLEEP), self.wake
            )

    async def _share_of(self, lane: Lane, dag: DAG, most: int) -> Share | None:
        load = self._loads.get(lane) or self._loads.setdefault(lane, Load(self.wake))
        if not self._shared.gate.has_room(lane.tenant):
            self._wake_at(time() + 0.1)
            return None
        count, before = load.room(), queue.PAST_ALL
        if not count and self._passes:  # Those that fill its room may be waiting for older ones.
            count, before = _MOST, load.newest
        with suppress(DagNotFound):  # Its runs go on once its file is mended.
            if count:
                dag = await self._storage.catalog.current(dag)
                return Share(dag, load, min(count, most), before)
        return None

    async def _claim(self, shares: dict[Lane, Share]) -> bool:
        """Returns whether some lane had as many as were asked of it."""
        storage = self._storage
        if not self._shared.is_open:
            return False
        wanted = [
            (lane, share.wanted, share.before, list(self._unrunnable.get(lane, ())))
            for lane, share in shares.items()
        ]
        claim = queue.Claim(
            storage.owner, next(self._serials), wanted, self._store.database.is_shared
        )
        keys: list[int] = await storage.journal.call(claim)
        if keys and max(keys) > self._inherited_up_to:
            self.has_resumed.set()
        self._recent = [share.load for share in shares.values()]
        counts = await storage.adoption.begin_claimed(keys, shares, self._note_unrunnable)
        for lane, share in shares.items():
            share.load.note_claim(counts[lane])
        self._note_midway(longer := [n for n, share in shares.items() if counts[n] >= share.wanted])
        return bool(longer)

    def _note_unrunnable(self, lane: Lane, key: int, run_id: str, error: Exception) -> None:
        self._unrunnable.setdefault(lane, set()).add(key)
        if self._shared.is_open:
            logger.warning(
                "The run %s of %s cannot be resumed here: %s", run_id, lane.dag_id, error
            )
