"""Having the runs that wait for room under `max_active_runs` start in order, across engines.

Leases serve engines in turn, whatever their runs' ages. So a run asks for room only once no other
engine has an older queued run of its DAG and tenant. The oldest is never held up.
"""

from __future__ import annotations

import asyncio
import math
from contextlib import suppress
from typing import Protocol

from asyncflow.core.errors import StoreError
from asyncflow.engine.capacity.slots import Slots
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.shared import Shared
from asyncflow.store.writer import POLL

_LOOK_AGAIN = 1.0
"""Seconds. An engine's death is no news from the store."""


class _Claims(Protocol):
    async def catch_up(self) -> None: ...

    def is_midway(self, dag_id: str, tenant: str) -> bool: ...

    async def await_those_of_others(self) -> None: ...

    async def oldest_of_others(self) -> dict[tuple[str, str], int]: ...


class StartOrder:
    def __init__(self, shared: Shared, claims: _Claims) -> None:
        self._shared, self._claims = shared, claims
        self._new: dict[RunState, tuple[asyncio.Future[None], Slots]] = {}
        self._behind: dict[RunState, tuple[asyncio.Future[None], Slots]] = {}
        self._is_due = asyncio.Event()
        self._looking: asyncio.Task[None] | None = None

    async def wait(self, run: RunState, limit: Slots) -> None:
        self._new[run] = (turn := self._shared.loop.create_future()), limit
        self._is_due.set()
        self._looking = self._looking or self._shared.in_background(self._keep_looking())
        await turn

    def on_change(self) -> None:
        self._is_due.set()

    async def _keep_looking(self) -> None:
        while self._new or self._behind:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_AGAIN):
                    await self._is_due.wait()
            self._is_due.clear()
            with suppress(StoreError):
                await self._look()
            if self._behind:
                await asyncio.sleep(POLL)
        self._looking = None

    async def _look(self) -> None:
        if known := list(self._new):
            await self._claims.await_those_of_others()
        oldest = await self._claims.oldest_of_others()

        def is_next(run: RunState) -> bool:
            return run.bus.key < oldest.get((run.info.dag_id, run.info.tenant), math.inf)

        if any(map(is_next, self._behind)):  # Those before it may have been given up, not begun.
            await self._claims.catch_up()
            oldest = await self._claims.oldest_of_others()
            known = list(self._new)
        self._behind |= {run: self._new.pop(run) for run in known}
        for run in self._new:
            names = run.info.dag_id, run.info.tenant
            oldest[names] = min(run.bus.key, oldest.get(names, run.bus.key))
        for run in sorted(self._behind, key=lambda each: each.bus.key):
            turn, limit = self._behind[run]
            if turn.cancelled():
                del self._behind[run]
            elif self._claims.is_midway(run.info.dag_id, run.info.tenant):
                self._new[run] = self._behind.pop(run)
            elif is_next(run):
                self._behind.pop(run)[0].set_result(None)
            else:
                run.say_it_waits(limit.reason)
