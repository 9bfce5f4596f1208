"""Making runs of what applications have enqueued in SQL."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

from asyncflow.core.errors import AsyncflowError, WriteRefused
from asyncflow.engine.control.starting import RunRequest, unchecked_info
from asyncflow.engine.control.storage import Storage
from asyncflow.engine.stored.inputs import pack_inputs
from asyncflow.engine.subscribers import logger
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store import intake
from asyncflow.store.graphs import unbound_dag
from asyncflow.store.store import Store
from asyncflow.store.writes import NewRun


def _exactly(text: str) -> float | Decimal:
    """A `numeric` may have more digits than a float."""
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


class Intake:
    def __init__(self, storage: Storage, store: Store, on_runs: Callable[[], None]) -> None:
        self._storage, self._store, self._on_runs = storage, store, on_runs
        self.is_due = self._store.database.is_shared
        self._turn = asyncio.Lock()

    async def drain_if_due(self) -> bool:
        """Returns whether there may be more."""
        if self.is_due:
            self.is_due = False
            self.is_due |= await self._drain_some() == intake.AT_ONCE
        return self.is_due

    async def drain(self) -> bool:
        """For a run that is not found. Returns whether it is worth looking again."""
        if not self._store.database.is_shared:
            return False
        while await self._drain_some() == intake.AT_ONCE:
            pass
        return True

    async def _drain_some(self) -> int:
        def read() -> list[tuple[int, NewRun]]:
            return [(each.id, self._as_run(each)) for each in intake.waiting(self._store)]

        async with self._turn:
            if found := await self._storage.read(read):
                await self._commit(found)
                self._on_runs()
                if runs := [new.run for _, new in found if new.run.tenant]:
                    await self._storage.read(partial(self._report_conflicts, runs))
        return len(found)

    def _report_conflicts(self, runs: list[RunInfo]) -> None:
        """The function refuses these, but cannot see another transaction that is still open."""
        tenants = intake.tenants_of(self._store, [(run.dag_id, run.run_id) for run in runs])
        for run in runs:
            if tenants.get((run.dag_id, run.run_id), run.tenant) != run.tenant:
                message = "The enqueued run %s of %s is dropped, as another tenant has its id."
                logger.error(message, run.run_id, run.tenant)

    async def _commit(self, found: list[tuple[int, NewRun]]) -> None:
        try:
            await self._storage.call(intake.Drain(*zip(*found, strict=True)))
        except WriteRefused as error:
            if len(found) > 1:
                await self._commit(found[: len(found) // 2])
                await self._commit(found[len(found) // 2 :])
            else:
                logger.error("The enqueued run %s is dropped. %s", found[0][1].run.run_id, error)
                await self._storage.call(intake.Drain([found[0][0]], []))

    def _as_run(self, row: intake.Enqueued) -> NewRun:
        """Whoever asked has gone on, so what is wrong with it becomes its run's failure."""
        dag = unbound_dag(row.dag_id)
        try:
            input = json.loads(row.input or "null", parse_float=_exactly)
            conf, labels = (json.loads(text or "null") for text in (row.conf, row.labels))
            start_at = row.start_at and datetime.fromtimestamp(row.start_at, UTC)
            request = RunRequest(dag, input, conf, row.run_id, timeout=row.timeout)
            request.labels, request.tenant, request.start_at = labels, row.tenant, start_at
            info = unchecked_info(request, row.created)
            return NewRun(info, None, None, pack_inputs(self._store, info, is_unchecked=True))
        except (AsyncflowError, ValueError, OverflowError, RecursionError) as error:
            info = RunInfo(dag, row.run_id, {}, row.created)
            return NewRun(info, None, None, pack_inputs(self._store, info, refusal=str(error)))
