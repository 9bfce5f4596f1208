"""One store with two engines on it, or one engine with no store."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import cached_property

import httpx

from asyncflow import Engine, Scheduler
from asyncflow.web import create_app
from tests.stateful.sketches import POOLS
from tests.stateful.tasks import Ledger, build

TOKEN = "a token that only this test knows"
QUIET_PASSES = 12
"""More passes of the loop than lie between an event and the next, if no store is waited for."""


class Seat:
    """An engine, and the ways to reach it."""

    def __init__(self, world):
        self.world = world
        self.dags = world.build_dags()
        self.engine = Engine(
            dags=list(self.dags.values()),
            store=world.store,
            pools=POOLS,
            delays=False,
            grace_period=0,
        )
        self._exits = AsyncExitStack()

    async def open(self):
        self.engine.subscribe(lambda event: self.world.changed.set())
        await self._exits.enter_async_context(self.engine)
        self.scheduler = await self._exits.enter_async_context(Scheduler(self.engine))
        return self

    async def close(self):
        await self._exits.aclose()

    async def has_parked(self, run_id):
        return self.world.store and (await self.engine.store.alist_runs(run_id=run_id))[0].is_parked

    async def get_run(self, run_id):
        return await self.engine.get_run(self.world.known[run_id].sketch.dag_id, run_id)

    @cached_property
    def _client(self):
        client = httpx.AsyncClient(
            transport=httpx.ASGITransport(create_app(self.engine, token=TOKEN)),
            base_url="http://127.0.0.1",
            headers={"authorization": f"Bearer {TOKEN}"},
        )
        self._exits.push_async_callback(client.aclose)
        return client

    async def get(self, path, **query):
        return (await self._client.get(path, params=query)).raise_for_status()


class World:
    def __init__(self, name, store, sketches, known):
        self.name, self.store, self.known = name, store, known
        self._sketches = sketches
        self.version = 0
        self.changed = asyncio.Event()
        self.ledger = Ledger(known, self.changed.set, store is not None)
        self.seats = []
        self.one_fault_at_a_time = asyncio.Lock()

    def build_dags(self):
        return {each.dag_id: build(each, self.version, self.ledger) for each in self._sketches}

    def seat(self, number):
        return self.seats[number % len(self.seats)]

    async def open(self):
        while len(self.seats) < (2 if self.store else 1):
            self.seats.append(await Seat(self).open())

    async def close(self, only=None):
        """Together, or one would take up the runs of the other."""
        leaving = self.seats if only is None else [self.seat(only)]
        self.seats = [each for each in self.seats if each not in leaving]
        await asyncio.gather(*(each.close() for each in leaving))

    async def find(self, run_id):
        """The seat that runs it, if any does, and the run as it stands there."""
        for seat in [*self.seats, self.seats[0]]:  # The second may end it while the first reads.
            if (run := await seat.get_run(run_id)).is_running_here:
                break
        return seat, run

    async def quiet(self):
        """Until nothing is left to do on the loop. Without a store, that is all there is."""
        passes = 0
        while passes < QUIET_PASSES:
            self.changed.clear()
            await asyncio.sleep(0)
            passes = 0 if self.changed.is_set() else passes + 1

    async def until(self, is_so):
        while True:
            await self.quiet()
            if await is_so():
                return
            with suppress(TimeoutError):  # A run changes hands without an event.
                await asyncio.wait_for(self.changed.wait(), 0.05)
