"""What the scheduler, the web, the DAG folder and the test engine may use of an engine.

Applications use `Engine` alone. This is the one way in for our own packages, which change nothing
in an engine but through it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from asyncflow.core.errors import EngineClosed
from asyncflow.engine.api.run import Run
from asyncflow.engine.capacity import slots
from asyncflow.engine.capacity.backlog import Backlog
from asyncflow.engine.capacity.limits import Limits
from asyncflow.engine.control.catalog import Catalog
from asyncflow.engine.control.compiler import Rewrite
from asyncflow.engine.control.history import History, Listed
from asyncflow.engine.control.starting import RunRequest, create, start, start_new
from asyncflow.engine.control.storage import Condition, Storage
from asyncflow.engine.state.shared import NOT_OPEN
from asyncflow.engine.subscribers import Topics
from asyncflow.runtime.waiting import Clock

if TYPE_CHECKING:
    from asyncflow.engine.api.survey import Survey
    from asyncflow.engine.control.assets import AssetLog
    from asyncflow.executors.processes import WorkerProcess
    from asyncflow.runtime.vault import Vault
    from asyncflow.store.database import Connection
    from asyncflow.store.store import Store

__all__ = ["History", "Internals", "Listed", "Overrides", "RunRequest"]
T = TypeVar("T")


class Overrides(Struct, frozen=True):
    """How an engine for tests, or a client's, differs from a real one."""

    clock: Clock = Clock()
    runs_all_locally: bool = False
    """Every task runs in the engine's own process, whatever it asks for."""
    sends_alerts: bool = True
    rewrite: Rewrite | None = None
    runs_tasks: bool = True
    """If not, it is a client's, and leaves the process as it is."""


class Internals:
    def __init__(self, catalog: Catalog, limits: Limits, clock: Clock) -> None:
        self.catalog, self.limits, self.clock = catalog, limits, clock
        self.topics = Topics()
        self._storage: Storage | None = None

    def open(self, storage: Storage) -> None:
        self._storage = storage

    @property
    def is_open(self) -> bool:
        return self._storage is not None and self._storage.shared.is_open

    def require_open(self) -> Storage:
        storage = self._opened
        storage.shared.require_open()
        return storage

    @property
    def _opened(self) -> Storage:
        if self._storage is None:
            raise EngineClosed(NOT_OPEN)
        return self._storage

    # Time, tasks and threads

    def elapsed(self) -> float:
        return self._opened.shared.elapsed()

    def unique_time(self) -> float:
        return self._opened.shared.unique_time()

    def in_background(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """It is cancelled when the engine closes."""
        return self._opened.shared.in_background(coroutine)

    async def in_thread(self, function: Callable[[], T]) -> T:
        return await self._opened.shared.threads.run(function)

    async def off_loop(self, function: Callable[[], T]) -> T:
        """The same for brief work, of which there may be much at once."""
        return await self._opened.shared.io_threads.run(function)

    async def child_for_trial(self, imports: Collection[str]) -> WorkerProcess:
        """A new process, in which a file may be loaded."""
        shared = self._opened.shared
        return await shared.executors.isolated(shared.threads).hire(imports, is_trial=True)

    async def take_turn(self, key: tuple[str, ...], name: str) -> Callable[[], None]:
        """Wait to be the only one on the store with this key. Returns what ends the turn."""
        claim = self.limits.shared(key, name, 1)
        if full := slots.take(claim):
            await slots.WaitQueue(Backlog()).wait_for(claim, full)
        return lambda: slots.release(claim)

    # Runs

    def active_runs(self, dag_id: str | None = None) -> list[Run]:
        active = self._storage.active if self._storage else ()
        return [Run(each) for each in active if dag_id in (None, each.info.dag_id)]

    @property
    def is_idle(self) -> bool:
        return not self._opened.active

    def run_at_hand(self, dag_id: str, run_id: str) -> Run | None:
        state = self._opened.history.get(dag_id, run_id)
        return Run(state) if state else None

    async def create(self, request: RunRequest, condition: Condition | None = None) -> Run | None:
        """`None` if its id is taken, or if the store finds that the `condition` does not hold."""
        state = await create(self.require_open(), request, condition)
        return Run(state) if state else None

    async def start(self, request: RunRequest) -> tuple[Run, bool]:
        """With whether it is new."""
        state, is_new = await start(self.require_open(), request)
        return Run(state), is_new

    async def start_new(self, request: RunRequest) -> Run:
        return Run(await start_new(self.require_open(), request))

    async def ask(self, question: Callable[[History], T]) -> T:
        history = self._opened.history
        return await self.read(lambda: question(history))

    async def survey(self, question: Callable[[Survey], T]) -> T:
        from asyncflow.engine.api.survey import StoredSurvey, Survey

        runs = StoredSurvey(self.store) if self.store else Survey(self._opened.history)
        return await self.read(lambda: question(runs))

    @property
    def assets(self) -> AssetLog:
        return self._opened.assets

    @property
    def vault(self) -> Vault:
        return self._opened.vault

    def on_new_dags(self) -> None:
        """Stored runs may have been waiting for them."""
        self._opened.on_new_dags()
        self.topics.dag_changes.notify(None)

    # The store

    @property
    def store(self) -> Store | None:
        return self._storage.store if self._storage else None

    async def read(self, query: Callable[[], T]) -> T:
        """Call something that may read the store, without holding the loop."""
        return await self._opened.read(query)

    async def commit(self, work: Callable[[Connection], T]) -> T:
        return await self._opened.call(work)

    def commit_later(self, work: Callable[[Connection], object]) -> None:
        self._opened.write(work)

    async def settled(self) -> None:
        await self._opened.settled()

    async def take_in_enqueued(self) -> None:
        await self._opened.take_in_enqueued()

    async def refresh_settings(self) -> None:
        await self._opened.refresh()
