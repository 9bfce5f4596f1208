"""What the page and the API know of an engine, with or without a store."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Request

from asyncflow.core.errors import AsyncflowError, DagLoadError, DagNotFound
from asyncflow.core.wording import did_you_mean
from asyncflow.engine import overview
from asyncflow.engine.engine import Engine
from asyncflow.engine.run import Run
from asyncflow.graph.dag import DAG
from asyncflow.runtime.connections import Connection
from asyncflow.runtime.secrets import mask_secret
from asyncflow.runtime.variables import mask_variable
from asyncflow.scheduler.scheduler import Scheduler, scheduler_of
from asyncflow.store.graphs import Shape, read_shape, snapshot_of
from asyncflow.store.rows import RunRow
from asyncflow.web.backfills import Backfills
from asyncflow.web.feeds import Feeds

T = TypeVar("T")
_MANY_EVENTS = 10_000
_SECRET_KINDS = ("variable", "connection")


class Recent(Generic[T]):
    """The values that were asked for last."""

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
        self.engine, self.host = engine, engine._host
        self.host.has_page = True
        self._masked: set[tuple[str, str, str]] = set()
        self.feeds = Feeds(self.host)
        self.backfills = Backfills(engine, self.feeds.note_change)
        self.drawings: Recent[str] = Recent(32)
        self._runs: Recent[Run] = Recent(4)
        """Held, so that a stored run is not read anew for each of a page's requests."""
        self._shapes: Recent[Shape] = Recent(32)
        self._columns: Recent[dict[str, overview.Standing]] = Recent(200)

    def scheduler_for(self, dag_id: str) -> Scheduler | None:
        scheduler = scheduler_of(self.engine)
        return scheduler if scheduler and dag_id in scheduler.dags else None

    def dag_ids(self) -> list[str]:
        return sorted({*self.host.dags, *self.host.dags_run, *self.host.runs.dag_ids()})

    def code_of(self, dag_id: str) -> DAG | None:
        """`None` for a DAG of which only runs are stored."""
        host = self.host
        is_here = dag_id in host.dags or dag_id in host.dags_run or host.runs.in_memory(dag_id)
        return host.find_dag(dag_id) if is_here else None

    def require(self, dag_id: str) -> DAG | None:
        if (dag := self.code_of(dag_id)) is None and not self.host.runs.newest(dag_id, None, 0, 1):
            raise DagNotFound(f"There is no DAG `{dag_id}`.{did_you_mean(dag_id, self.dag_ids())}")
        return dag

    def runnable(self, dag_id: str) -> DAG:
        if (dag := self.require(dag_id)) is None:
            raise DagNotFound(f"This engine has the runs of `{dag_id}`, but not its code.")
        return dag

    def load_errors(self) -> list[DagLoadError]:
        scheduler = scheduler_of(self.engine)
        sources: Iterable[Mapping[str, Any]] = getattr(self.host.dags, "maps", [self.host.dags])
        errors = [getattr(dags, "errors", {}) for dags in sources]
        errors += [scheduler.load_errors] if scheduler else []
        return [error for each in errors for error in each.values()]

    def learn_secrets(self, dag_id: str) -> None:
        """A run of an earlier process may hold secrets that no task of this one has read."""
        vault, keeper = self.host.vault, self.host.keeper
        known = {(kind, *each) for kind in _SECRET_KINDS for each in vault.given(kind).items()}
        known.update(keeper.store.sealed_secrets() if keeper else ())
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
        self.learn_secrets(dag_id)
        return self._runs.keep((dag_id, run_id), await self.engine.get_run(dag_id, run_id))

    async def shape(self, of: Run | DAG) -> tuple[str, Shape]:
        """With its hash. That of a stored run is as the DAG was then."""
        in_thread = self.host.in_thread
        if isinstance(of, Run) and (key := overview.stored_graph(of)):
            return key, await self._stored_shape(key, of.dag_id, of.run_id)
        key, data = await in_thread(partial(snapshot_of, of.dag if isinstance(of, Run) else of))
        return key, await self._shapes.get(key, partial(in_thread, partial(read_shape, data)))

    async def _stored_shape(self, key: str, dag_id: str, run_id: str) -> Shape:
        read = partial(self.engine.store.shape_of, dag_id, run_id)
        return await self._shapes.get(key, partial(self.host.in_thread, read))

    async def task_states(self, dag_id: str, run_id: str) -> dict[str, str]:
        if flow := self.host.runs.get(dag_id, run_id):
            return {name: state or overview.WAITING for name, state in Run(flow).states.items()}
        if (row := self._row(dag_id, run_id)) is None:
            return {}
        return {name: each.state for name, each in (await self.glance(row))[1].items()}

    def _row(self, dag_id: str, run_id: str) -> RunRow | None:
        return self.host.keeper.store.find_run(dag_id, run_id) if self.host.keeper else None

    def slow_to_restore(self, dag_id: str, run_id: str) -> RunRow | None:
        row = self._row(dag_id, run_id)
        return row if row and row.ended and row.events > _MANY_EVENTS else None

    async def glance(self, row: RunRow) -> tuple[Shape, dict[str, overview.Standing]]:
        """A stored run's graph and states, as the store counts them if that will do."""
        shape = await self._stored_shape(row.graph, row.dag_id, row.run_id)

        async def count() -> dict[str, overview.Standing]:
            found = await self.host.in_thread(
                partial(overview.stored_standings, self.engine.store, row.id, shape)
            )
            if row.events <= _MANY_EVENTS and overview.is_in_doubt(shape, found):
                return overview.standings(await self.engine.get_run(row.dag_id, row.run_id))
            return found

        return shape, await self._columns.get((row.id, row.stamp), count)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    site.host.require_open()
    return site


TheSite = Annotated[Site, Depends(_site)]


async def _run(site: TheSite, dag_id: str, run_id: str) -> Run:
    return await site.run(dag_id, run_id)


TheRun = Annotated[Run, Depends(_run)]
