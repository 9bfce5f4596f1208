"""Keeping up with what other processes do to the store."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from asyncflow.core.errors import RunNotFound, StoreError
from asyncflow.engine.subscribers import logger

if TYPE_CHECKING:
    from asyncflow.engine.durable.keeper import Keeper
    from asyncflow.graph.dag import DAG

# With an ORDER BY, SQLite would scan the ended runs too.
_UNFINISHED = (
    "SELECT id, dag_id, run_id, owner FROM runs "
    "WHERE ended IS NULL AND state != 'held' AND (owner IS NULL OR owner != ?)"
)


class Lookout:
    def __init__(self, keeper: Keeper, resumes: bool) -> None:
        self._keeper = keeper
        self._host = keeper.host
        self._resumes = resumes
        self.changed = asyncio.Event()
        """Set at the next change, and then replaced."""
        self._unrunnable: set[int] = set()
        self._round: asyncio.Task[None] | None = None
        self._is_stale = False

    def own_dag(self, dag_id: str) -> DAG | None:
        """The DAG, if this engine resumes its runs unasked."""
        dags = self._host.dags
        return dags[dag_id] if self._resumes and dag_id in dags else None

    async def await_reach(self, *, past_a_lapse: bool = False) -> None:
        """Before a read, which would otherwise hold the loop while the database is away."""
        journal = self._keeper.journal
        while self._host.is_open and journal.is_out_of_reach:
            if journal.has_lapsed and not past_a_lapse:
                raise StoreError(str(journal.error))
            await self.changed.wait()

    def on_new_dags(self) -> None:
        self._unrunnable.clear()
        self.on_change()

    def on_change(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
        self._keeper.journal.leases.on_outside_change()
        self._is_stale = True
        is_idle = self._round is None or self._round.done()
        if is_idle and self._host.is_open and not self._keeper.journal.is_out_of_reach:
            self._round = self._host.in_background(self._keep_up())

    async def _keep_up(self) -> None:
        loop = self._host.loop
        while self._is_stale and self._host.is_open and not self._keeper.journal.is_out_of_reach:
            self._is_stale, began = False, loop.time()
            try:
                await self.look()
            except StoreError:
                self._is_stale = True
            # So that it takes a quarter of the loop's time at most.
            await asyncio.sleep(min(loop.time() - began, 1) * 3 + 0.01)

    async def look(self) -> None:
        keeper, host = self._keeper, self._host
        host.limits.adopt_stored_pools(keeper.store.pool_sizes())
        host.watchlist.look_in(keeper.store)
        keeper.signals.look_for_new()
        keeper.assets.look_for_new()
        keeper.requests.serve()
        host.store_changes.notify(None)
        if self._resumes and host.dags:
            is_alive = cache(keeper.store.is_alive)
            for key, dag_id, run_id, owner in sorted(keeper.store.query(_UNFINISHED, keeper.owner)):
                if not is_alive(owner) and (dag := self.own_dag(dag_id)):
                    await self._find(key, dag_id, run_id, await host.freshest(dag))
        for flow in list(keeper.mirrors.values()):
            await self._find(flow.key, flow.info.dag_id, flow.info.run_id, flow.claimant)

    async def _find(self, key: int, dag_id: str, run_id: str, dag: DAG | None) -> None:
        """One run's trouble must not keep the others from being resumed."""
        is_known_bad = key in self._unrunnable
        try:
            with suppress(RunNotFound):
                await self._host.find(dag_id, run_id, None if is_known_bad else dag)
        except Exception as error:
            if self._keeper.journal.error:
                raise
            if not is_known_bad:
                logger.warning("The run %s of %s cannot be resumed here: %s", run_id, dag_id, error)
            self._unrunnable.add(key)
