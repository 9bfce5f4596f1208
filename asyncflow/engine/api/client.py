"""Starting and following stored runs from a process that has no DAG, and runs no task."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from asyncflow.core.errors import ArgumentError
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.internals import Overrides
from asyncflow.engine.api.run import Run
from asyncflow.runtime.run_options import StartAt

if TYPE_CHECKING:
    from asyncflow.store.store import HasIds, RunSummary


class _Follower(Engine):
    def _overrides(self) -> Overrides:
        return Overrides(runs_tasks=False)


class AsyncClient:
    """Use it as `async with AsyncClient(store) as client`, with an engine's path or URL."""

    def __init__(self, store: str | os.PathLike[str]) -> None:
        if store is None:
            raise ArgumentError("A client needs a store: a path, or a postgresql:// URL.")
        self._follower = _Follower(store=store, resume=False)

    async def __aenter__(self) -> Self:
        await self._follower.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._follower.__aexit__()

    async def enqueue(
        self,
        dag_id: str,
        *,
        input: Any = None,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
        labels: Mapping[str, str] | None = None,
        start_at: StartAt | None = None,
        tenant: str | None = None,
        timeout: timedelta | float | None = None,
    ) -> Run:
        """Store a run for whichever engine has that DAG. A known `run_id` gives that run."""
        return await self._follower.enqueue(
            dag_id,
            input=input,
            conf=conf,
            run_id=run_id,
            logical_date=logical_date,
            labels=labels,
            start_at=start_at,
            tenant=tenant,
            timeout=timeout,
        )

    async def get_run(self, dag_id: str, run_id: str) -> Run:
        """It keeps up with the store by itself, a moment behind. Raises `RunNotFound`."""
        return await self._follower.get_run(dag_id, run_id)

    async def list_runs(
        self,
        dag_id: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        state: str | None = None,
        limit: int = 20,
        before: HasIds | None = None,
    ) -> list[RunSummary]:
        """The newest first. `before` is the last run of the page before."""
        internals, store = internals_of(self._follower), self._follower.store
        internals.require_open()
        if before is None:
            await internals.take_in_enqueued()
        return await internals.read(
            lambda: store.list_runs(dag_id, labels=labels, state=state, limit=limit, before=before)
        )

    async def signal(
        self, dag_id: str, run_id: str, name: str, value: Any = None, *, map_index: int = -1
    ) -> bool:
        """As `Engine.signal`."""
        return await self._follower.signal(dag_id, run_id, name, value, map_index=map_index)

    async def send(
        self, dag_id: str, run_id: str, name: str, value: Any = None, *, key: str | None = None
    ) -> bool:
        """As `Engine.send`."""
        return await self._follower.send(dag_id, run_id, name, value, key=key)
