"""What the runs of one open engine share."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from functools import partial
from time import time_ns
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from asyncflow.core.errors import (
    AsyncflowError,
    DagNotFound,
    EngineClosed,
)
from asyncflow.core.events import Event, LogEntry
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.assets import AssetLog
from asyncflow.engine.executors import Executors
from asyncflow.engine.flow import Flow
from asyncflow.engine.gate import Gate
from asyncflow.engine.limits import Limits
from asyncflow.engine.program import Program
from asyncflow.engine.registry import Registry
from asyncflow.engine.resources import checked_resources, require_resources
from asyncflow.engine.services import TryOutput
from asyncflow.engine.signals import Signals
from asyncflow.engine.subscribers import Subscribers
from asyncflow.engine.watches import Watchlist
from asyncflow.executors.threads import ThreadPool
from asyncflow.graph.dag import DAG
from asyncflow.runtime.vault import Vault
from asyncflow.runtime.waiting import Clock

if TYPE_CHECKING:
    from asyncflow.engine.durable.keeper import Keeper
    from asyncflow.engine.operations import Request

T = TypeVar("T")
_LARGE = 300


class Host:
    loop: asyncio.AbstractEventLoop
    loop_thread: int
    threads: ThreadPool

    def __init__(
        self,
        *,
        dags: Mapping[str, DAG],
        resources: Mapping[str, Any],
        vault: Vault,
        limits: Limits,
        executors: Executors,
        history: int,
        max_queued_runs: int,
        cleanup_timeout: float,
        delays: bool,
    ) -> None:
        self.dags = dags
        self.resources = checked_resources(resources)
        self.vault = vault
        self.limits = limits
        self.executors = executors
        self.cleanup_timeout = cleanup_timeout
        self.delays = delays
        self.clock = Clock()
        self.sends_alerts = True
        self.is_open = self.has_page = False
        self.runs = Registry(self, history)
        self.gate = Gate(max_queued_runs)
        self.signals = Signals(self)
        self.keeper: Keeper | None = None
        self.dags_run: WeakValueDictionary[str, DAG] = WeakValueDictionary()
        self.events: Subscribers[Event] = Subscribers()
        self.output: Subscribers[TryOutput] = Subscribers()
        self.run_changes: Subscribers[Flow] = Subscribers()
        """They hear of a run's own states, and pay nothing for those of its tasks."""
        self.retirements: Subscribers[str] = Subscribers()
        """They hear a DAG's id when one of its runs has stopped being active here."""
        self.store_changes: Subscribers[None] = Subscribers()
        """They hear when another process has written to the store, or a task has set a Variable."""
        self.lapses: Subscribers[None] = Subscribers()
        """They hear when the engine's slots in the store may have gone to others."""
        self.assets = AssetLog()
        self.refresh: Callable[[str], Awaitable[None]] | None = None
        """Called with a DAG's id before that is run, by whoever may have a newer one to give."""
        self.watchlist = Watchlist(self)
        self.background: dict[asyncio.Task[Any], str | None] = {}
        """Tasks beside the instances' own. Those that run a user's code have a description."""
        self._compiling: dict[DAG, asyncio.Task[None]] = {}
        self.lock = threading.Lock()
        self._last_microsecond = 0

    def open(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.loop_thread = threading.get_ident()
        self.threads = ThreadPool(self.loop)
        self.is_open = True

    def elapsed(self) -> float:
        """Seconds on a clock that only goes forward."""
        return self.loop.time() + self.clock.skipped

    def in_background(
        self, coroutine: Coroutine[Any, Any, T], description: str | None = None
    ) -> asyncio.Task[T]:
        task = asyncio.Task(coroutine, loop=self.loop)
        self.background[task] = description
        task.add_done_callback(self.background.pop)
        return task

    async def in_thread(self, function: Callable[[], T]) -> T:
        job = self.threads.submit(function)
        await job.finished
        result: T = job.result()
        return result

    def on_output(self, source: tuple[str, str, str, int, int], entry: LogEntry) -> None:
        if self.output.callbacks:
            self.output.notify(TryOutput(*source, entry))

    def find_dag(self, dag_id: str) -> DAG:
        """One that the engine was given, or else one that it has run."""
        try:
            return self.dags[dag_id]
        except KeyError as missing:
            if runs := self.runs.in_memory(dag_id):
                return runs[-1].dag
            if dag := self.dags_run.get(dag_id):
                return dag
            if isinstance(missing, DagNotFound):  # It knows why, such as a file that is broken.
                raise
        raise DagNotFound(
            f"There is no DAG `{dag_id}` in Engine(dags=...), or beside the file that the command "
            f"runs.{did_you_mean(dag_id, self.dags)}"
        )

    async def freshest(self, dag: DAG) -> DAG:
        if self.refresh is None or self.dags.get(dag.dag_id) is not dag:
            return dag
        await self.refresh(dag.dag_id)
        return self.dags.get(dag.dag_id, dag)

    def require_open(self) -> None:
        if not self.is_open:
            raise EngineClosed("Runs start and change only inside the engine's `async with` block.")

    async def find(
        self,
        dag_id: str,
        run_id: str,
        dag: DAG | None = None,
        resources: Mapping[str, Any] | None = None,
    ) -> Flow | None:
        """With a `dag`, a stored run that has no owner is resumed."""
        if self.keeper:
            flow = await self.keeper.shielded(self.keeper.find(dag_id, run_id, dag, resources))
        else:
            flow = self.runs.get(dag_id, run_id)
        if flow and resources:
            flow.info.add_resources(resources)
        return flow

    async def operate(self, flow: Flow, request: Request) -> None:
        from asyncflow.engine.operations import apply

        self.require_open()
        if flow.ending is asyncio.current_task():
            raise AsyncflowError(
                "A run waits for its DAG's callback, so that cannot wait to change it. "
                "Use asyncio.create_task."
            )
        if self.keeper:
            await self.keeper.shielded(self.keeper.requests.carry_out(flow, request))
        else:
            await apply(flow, request)

    def unique_time(self) -> float:
        """No two runs share a microsecond, so no two share a generated id."""
        self._last_microsecond = max(time_ns() // 1000, self._last_microsecond + 1)
        return self._last_microsecond / 1e6

    def is_slow_to_compile(self, dag: DAG) -> bool:
        return len(dag.task_dict) > _LARGE and not Program.is_ready(dag, self.executors.default)

    async def compile(self, dag: DAG) -> None:
        """In a thread, as that takes some microseconds a task and the loop must keep its turn."""
        if (compiling := self._compiling.get(dag)) is None:
            compiling = self.in_background(self.in_thread(partial(self._compile, dag)))
            compiling.add_done_callback(
                lambda _: self._compiling.pop(dag).cancelled() or compiling.exception()
            )
            self._compiling[dag] = compiling
        await asyncio.shield(compiling)
        self.require_open()

    def _compile(self, dag: DAG) -> None:
        if self.keeper:
            from asyncflow.store.graphs import snapshot_of

            snapshot_of(dag)
        Program.of(dag.plan, self.executors.default)

    def program_of(self, dag: DAG) -> Program:
        return Program.of(dag.plan, self.executors.default)

    def check_needs(self, dag: DAG, program: Program, own_resources: Iterable[str]) -> None:
        self.limits.check_pools(dag, program)
        if program.on_dask:
            self.executors.require_dask(program.on_dask)
        if program.resources:
            require_resources(dag, program, {*self.resources, *own_resources})
