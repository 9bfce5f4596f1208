"""What the page and the API know of an engine, with or without a store."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, HTTPException, Request

from asyncflow.core.errors import AsyncflowError, DagLoadError, DagNotFound
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.api import overview
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.run import Run
from asyncflow.engine.api.survey import Found
from asyncflow.graph.dag import DAG
from asyncflow.runtime.connections import Connection
from asyncflow.runtime.secrets import mask_secret
from asyncflow.runtime.variables import mask_variable
from asyncflow.scheduler.scheduler import Scheduler, scheduler_of
from asyncflow.store.graphs import Shape, read_shape, snapshot_of
from asyncflow.store.rows import RunRow
from asyncflow.web.actions import Actions
from asyncflow.web.backfills import Backfills
from asyncflow.web.feeds import Feeds

T = TypeVar("T")
_MANY_EVENTS = 10_000
_STARTING = "DAG files are still loading. Try again in a moment."
_SECRET_KINDS = ("variable", "connection")


class LruCache(Generic[T]):
    """Keeps the `size` most recently used values."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, T] = OrderedDict()

    def keep(self, key: Hashable, value: T) -> T:
        self._values[key] = value
        self._values.move_to_end(key)
        if len(self._values) > self._size:
            self._values.popitem(last=False)
        return value

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        return self.keep(key, self._values[key] if key in self._values else await make())


class Site:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.internals = engine, internals_of(engine)
        self.internals.topics.has_page = True
        self.is_starting = False
        """Its engine is open, but has yet to be given its DAGs."""
        self._masked: set[tuple[str, str, str]] = set()
        self.feeds = Feeds(self.internals, lambda: self.is_healthy)
        self.actions = Actions(self.internals, self.feeds.note_change)
        self.backfills = Backfills(engine, self.feeds.note_change)
        self.drawings: LruCache[str] = LruCache(32)
        self._runs: LruCache[Run] = LruCache(4)
        """Held, so that a stored run is not read anew for each of a page's requests."""
        self._shapes: LruCache[Shape] = LruCache(32)
        self._columns: LruCache[dict[str, overview.Standing]] = LruCache(200)

    @property
    def is_healthy(self) -> bool:
        return self.internals.is_open and not self.is_starting and self.engine.store_error is None

    def scheduler_for(self, dag_id: str) -> Scheduler | None:
        scheduler = scheduler_of(self.engine)
        return scheduler if scheduler and dag_id in scheduler.dags else None

    async def dag_ids(self) -> list[str]:
        with_runs = await self.internals.ask(lambda runs: runs.dag_ids())
        return sorted({*self.internals.catalog.ids(), *with_runs})

    def dags(self) -> list[DAG]:
        return [*filter(None, map(self.code_of, sorted(self.internals.catalog.ids())))]

    async def latest(self, dag_id: str, limit: int, offset: int = 0) -> list[Found]:
        """By logical date, so that a backfill does not push last night's run out of sight."""
        return await self.internals.survey(lambda runs: runs.by_date(dag_id, offset, limit))

    def code_of(self, dag_id: str) -> DAG | None:
        """`None` for a DAG of which only runs are stored, or whose file does not load."""
        return self.internals.catalog.get(dag_id)

    async def require(self, dag_id: str) -> DAG | None:
        if (dag := self.code_of(dag_id)) is None and not await self.latest(dag_id, 1):
            if (source := self.internals.catalog.source) and source.is_starting:
                raise HTTPException(503, _STARTING)
            self.internals.catalog.refuse_if_missing(dag_id)
            hint = did_you_mean(dag_id, await self.dag_ids())
            raise DagNotFound(f"There is no DAG `{dag_id}`.{hint}")
        return dag

    async def runnable(self, dag_id: str) -> DAG:
        if self.code_of(dag_id) is None:
            await self.internals.catalog.refresh(dag_id)
        if (dag := await self.require(dag_id)) is None:
            self.internals.catalog.refuse_if_missing(dag_id)
            raise DagNotFound(f"This engine has the runs of `{dag_id}`, but not its code.")
        return dag

    def load_errors(self) -> list[DagLoadError]:
        scheduler = scheduler_of(self.engine)
        errors: list[Mapping[str, Any]] = [getattr(self.internals.catalog.given, "errors", {})]
        errors += [scheduler.load_errors] if scheduler else []
        return [error for each in errors for error in each.values()]

    async def learn_secrets(self, dag_id: str) -> None:
        """A run of an earlier process may hold secrets that no task of this one has read."""
        await self.internals.refresh_settings()
        vault, store = self.internals.vault, self.internals.store
        known = {(kind, *each) for kind in _SECRET_KINDS for each in vault.given(kind).items()}
        stored = store.mirror.entries.items() if store else ()
        known.update((*key, entry.stored) for key, entry in stored if key[0] in _SECRET_KINDS)
        for kind, name, _ in known - self._masked:
            with suppress(AsyncflowError):  # Then no task can read it either.
                if kind == "variable":
                    mask_variable(name, vault.get_variable(name) or "")
                else:
                    Connection.parse(name, vault.get_connection(name) or "")
        self._masked = known
        if dag := self.code_of(dag_id):
            mask_secret(dict(dag.params))

    async def run(self, dag_id: str, run_id: str) -> Run:
        await self.learn_secrets(dag_id)
        return self._runs.keep((dag_id, run_id), await self.engine.get_run(dag_id, run_id))

    async def shape(self, of: Run | DAG) -> tuple[str, Shape]:
        """With its hash. That of a stored run is as the DAG was then."""
        in_thread = self.internals.in_thread
        if isinstance(of, Run) and (key := overview.stored_graph(of)):
            return key, await self._stored_shape(key, of.dag_id, of.run_id)
        key, data = await in_thread(partial(snapshot_of, of.dag if isinstance(of, Run) else of))
        return key, await self._shapes.get(key, partial(in_thread, partial(read_shape, data)))

    async def _stored_shape(self, key: str, dag_id: str, run_id: str) -> Shape:
        read = partial(self.engine.store.shape_of, dag_id, run_id)
        return await self._shapes.get(key, partial(self.internals.read, read))

    async def task_states(self, dag_id: str, run_id: str) -> dict[str, str]:
        if run := self.internals.run_at_hand(dag_id, run_id):
            return {name: state or overview.WAITING for name, state in run.states.items()}
        if (row := await self._row(dag_id, run_id)) is None:
            return {}
        return {name: each.state for name, each in (await self.stored_states(row))[1].items()}

    async def _row(self, dag_id: str, run_id: str) -> RunRow | None:
        store = self.internals.store
        return await self.internals.read(partial(store.find_run, dag_id, run_id)) if store else None

    async def slow_to_restore(self, dag_id: str, run_id: str) -> RunRow | None:
        row = await self._row(dag_id, run_id)
        return row if row and row.ended and row.events > _MANY_EVENTS else None

    async def stored_states(self, row: RunRow) -> tuple[Shape, dict[str, overview.Standing]]:
        """A stored run's graph and states. It is restored only if SQL counts are not enough."""
        shape = await self._stored_shape(row.graph, row.dag_id, row.run_id)

        async def count() -> dict[str, overview.Standing]:
            store = self.engine.store
            found = await self.internals.read(
                lambda: overview.standings_from(store.count_states(row.id), shape)
            )
            if found is None:
                return overview.standings(await self.engine.get_run(row.dag_id, row.run_id))
            return found

        return shape, await self._columns.get((row.id, row.stamp), count)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    if site.is_starting:
        raise HTTPException(503, _STARTING)
    site.internals.require_open()
    return site


TheSite = Annotated[Site, Depends(_site)]


async def _run(site: TheSite, dag_id: str, run_id: str) -> Run:
    return await site.run(dag_id, run_id)


TheRun = Annotated[Run, Depends(_run)]
