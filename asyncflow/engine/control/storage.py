"""The one interface that keeps an engine's runs. `memory` and `stored` each implement it."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Container, Iterator, Mapping
from contextvars import Context, copy_context
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakValueDictionary

from msgspec import Struct

from asyncflow.core.errors import RunNotFound, StoreError
from asyncflow.engine.capacity.slots import Claim
from asyncflow.engine.control.compiler import Compiler, Rewrite
from asyncflow.engine.control.watches import Watchlist
from asyncflow.runtime.backend import current_try

if TYPE_CHECKING:
    from asyncflow.core.events import LogEntry
    from asyncflow.engine.control.assets import AssetLog
    from asyncflow.engine.control.cache import ResultCache
    from asyncflow.engine.control.catalog import Catalog
    from asyncflow.engine.control.deadlines import Deadlines
    from asyncflow.engine.control.history import History
    from asyncflow.engine.control.inboxes import Inboxes
    from asyncflow.engine.control.requests import Request
    from asyncflow.engine.control.signals import Signals
    from asyncflow.engine.program import Program
    from asyncflow.engine.state.journal import LogSource
    from asyncflow.engine.state.run import Coroutines, Reader, RunState
    from asyncflow.engine.state.saved import InstanceSnapshot
    from asyncflow.engine.state.shared import Shared
    from asyncflow.engine.state.tries import Try
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.runtime.vault import Vault
    from asyncflow.store.database import Connection
    from asyncflow.store.store import Store

T = TypeVar("T")
Condition = Callable[["Connection"], bool]
"""It is asked in the commit that would make a run."""


class Setup(Struct, frozen=True):
    """What an engine gives either kind of storage."""

    shared: Shared
    coroutines: Coroutines
    catalog: Catalog
    rewrite: Rewrite | None


class Storage(ABC):
    """The methods that have a body here are right as they are for memory."""

    store: Store | None = None
    signals: Signals
    inboxes: Inboxes
    cache: ResultCache
    assets: AssetLog
    vault: Vault

    def __init__(self, setup: Setup, history: History) -> None:
        shared, self.coroutines, self.catalog = setup.shared, setup.coroutines, setup.catalog
        self.shared, self.history = shared, history
        self.compiler = Compiler(shared, setup.rewrite, self.store is not None)
        self.active: dict[RunState, None] = {}
        """The runs that are going on in this engine."""
        self.watchlist = Watchlist(shared, history)
        self._in_order = asyncio.Lock()
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    @property
    def error(self) -> StoreError | None:
        """Why nothing can be written, while that lasts."""
        return None

    @cached_property
    def deadlines(self) -> Deadlines:
        from asyncflow.engine.control.deadlines import Deadlines

        return Deadlines(self)

    async def open(self) -> None:
        return None

    async def close(self, timeout: float) -> None:
        return None

    async def read(self, query: Callable[[], T]) -> T:
        """Call something that may read the store, without holding the loop."""
        return query()

    async def call(self, work: Callable[[Connection], T]) -> T:
        """Run it once, in the store's next commit."""
        raise StoreError("The engine has no store.")

    def write(self, work: Callable[[Connection], object]) -> None:
        """The same without waiting. It is tried until it is kept."""
        return

    async def settled(self) -> None:
        """Until all that has happened so far is kept, and its subscribers have heard of it."""
        return

    async def refresh(self) -> None:
        """Take in now what other processes have written."""
        return

    def on_new_dags(self) -> None:
        return None

    async def resumed(self) -> None:
        """Until it has taken up the runs that it found without an owner as it opened."""
        return

    async def await_more_runs(self) -> bool:
        """For when none is active. False if none waits in a store to go on here."""
        return False

    async def marks_of_orphans(self) -> Container[str]:
        """Those of the tries whose commands are running, on this machine."""
        return ()

    def unfinished(self) -> list[RunState]:
        """The runs that this engine has yet to see to their end."""
        return list(self.active)

    def cancel_child(self, run: RunState, dag_id: str, run_id: str) -> None:
        """For one that no try waits for, as its parent has been restored."""
        return

    def item_reader(self, run: RunState, feed: str) -> Reader[Any] | None:
        return None

    def instance_reader(self, run: RunState, task_id: str) -> Reader[InstanceSnapshot]:
        raise StoreError("The engine has no store.")

    def outline_hash(self, run: RunState) -> str | None:
        """That of its graph, if the run was only read from a store."""
        return None

    def lock(self, dag_id: str, run_id: str, purpose: str = "") -> asyncio.Lock:
        """With no other purpose, it is held while a stored run is read, or changes hands."""
        return self._locks.setdefault((dag_id, run_id, purpose), asyncio.Lock())

    def is_locked(self, dag_id: str, run_id: str) -> bool:
        return (dag_id, run_id, "") in self._locks

    def activate(self, run: RunState) -> None:
        if not (run.is_test or run in self.active):
            self.history.add(run)
            if run.info.dag.deadlines and not run.bus.count:
                self.deadlines.set_for(run)
        self.active[run] = None

    def deactivate(self, run: RunState) -> None:
        del self.active[run]
        if not run.is_test:
            self.history.note_end(run)

    async def release(self, run: RunState) -> None:
        """Leave it to whichever engine wants it, with all that it did on disk."""
        return

    def would_resume(self, info: RunInfo) -> bool:
        """Whether an engine like this one would take the run up, if it had no owner."""
        own = self.catalog.version(info.dag_id, info.dag.version) if self.store else None
        return own is not None and self.catalog.is_kin(own, info.dag)

    def keep_secrets(self, run: RunState, texts: frozenset[str], is_sealed: bool) -> None:
        """For whoever reads the run later. Those that an XCom holds in the clear need no seal."""
        return

    async def await_turn(self, run: RunState, claim: Claim) -> Claim:
        """Until it may ask for room under `max_active_runs`. Returns the room that it needs."""
        if not run.graph.program.looks_back:
            return claim
        async with self._in_order:  # So that runs take their room in the order that they asked.
            # Later runs may be waiting for this one, and must not keep it out.
            return () if await self.read(lambda: self.history.is_overtaken(run.info)) else claim

    async def take_in_enqueued(self) -> None:
        """Make runs of what has been enqueued in SQL."""
        return

    @abstractmethod
    async def create(
        self, info: RunInfo, program: Program, condition: Condition | None
    ) -> RunState | None:
        """Begin a run. `None` if its id has been taken, or the condition does not hold."""

    async def enqueue(self, info: RunInfo) -> RunState | None:
        """`None` if its id is taken."""
        raise StoreError("Only a store can hold a run for another engine.")

    async def find(self, dag_id: str, run_id: str) -> RunState | None:
        """It only looks."""
        return self.history.get(dag_id, run_id)

    async def find_children(self, run: RunState) -> None:
        """Give it those that only the store knows of."""
        return

    async def join(self, dag: DAG, run_id: str, resources: Mapping[str, Any]) -> RunState | None:
        """The same, but an unfinished run goes on here, now or as soon as its owner is gone."""
        if (run := self.history.get(dag.dag_id, run_id)) and resources:
            run.info.add_resources(resources)
        return run

    async def code_if_any(self, run: RunState) -> DAG | None:
        """The DAG, as it is now, under which the run would go on here."""
        return await self.catalog.current(run.info.dag)

    async def resume(self, run: RunState, dag: DAG | None) -> None:
        """The same, even if it is held."""
        return

    @abstractmethod
    async def request(self, run: RunState, request: Request) -> None:
        """Returns once it has been carried out, wherever the run is."""

    async def cancel(self, run: RunState, reason: str) -> None:
        """Its tries here are stopped before this first awaits. It returns once that is kept."""
        if run in self.active:
            run.cancel(reason)

    def whole_log(self, source: LogSource, record: Try | None) -> list[LogEntry]:
        return record.log.entries() if record and record.log else []

    def log_backwards(
        self, source: LogSource, record: Try, before: int
    ) -> Iterator[tuple[int, LogEntry]]:
        """A try's entries with their places, the latest first."""
        kept = record.log.numbered() if record.log else []
        return (each for each in reversed(kept) if each[0] < before)

    async def read_log(
        self, source: LogSource, record: Try, *, follow: bool = False
    ) -> AsyncIterator[list[LogEntry]]:
        """All of it in pieces, as a stored one may not fit in memory."""
        if follow:
            raise StoreError("Following a log needs a store. Use `subscribe_to_output` without.")
        yield Storage.whole_log(self, source, record)


def storage_of(run: RunState) -> Storage:
    return cast(Storage, run.storage)


async def refresh(run: RunState) -> None:
    """Read a stored run anew."""
    run.shared.require_open()
    if run.bus.key and await storage_of(run).find(run.info.dag_id, run.info.run_id) is not run:
        raise RunNotFound(f"The run {run.info.run_id} has been pruned.")


def starters_context() -> Context:
    """The caller's context variables, but for the try that it may be part of."""
    context = copy_context()
    if current_try.get() is not None:
        context.run(current_try.set, None)
    return context
