"""The engine: it opens, starts runs, and closes."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakSet

from asyncflow.core.errors import (
    ArgumentError,
    DefinitionError,
    EngineClosed,
    RunNotFound,
    StoreError,
)
from asyncflow.core.events import AssetUpdate, Event, Partition
from asyncflow.engine.api.internals import Internals, Overrides
from asyncflow.engine.api.run import Run, state_of
from asyncflow.engine.capacity.executors import Executors, listening_address
from asyncflow.engine.capacity.gate import Gate
from asyncflow.engine.capacity.limits import Limits
from asyncflow.engine.capacity.slicer import Slicer
from asyncflow.engine.control.catalog import Catalog
from asyncflow.engine.control.resources import checked_resources
from asyncflow.engine.control.shutdown import shut_down
from asyncflow.engine.control.starting import RunRequest, enqueue, start
from asyncflow.engine.control.storage import Setup, Storage
from asyncflow.engine.memory.storage import MemoryStorage
from asyncflow.engine.state.run import Coroutines
from asyncflow.engine.state.shared import Shared
from asyncflow.engine.state.stopping import CANCELLED
from asyncflow.engine.subscribers import EventStream, TryOutput
from asyncflow.engine.tries.lifecycle import run_dag_callbacks, run_instance
from asyncflow.executors.threads import ThreadPool
from asyncflow.graph.arguments import (
    at_least,
    convert,
    optional,
    pool_sizes,
    positive_seconds,
    seconds,
)
from asyncflow.graph.assets import Asset
from asyncflow.graph.dag import DAG
from asyncflow.graph.ids import check_id, checked_partition_key
from asyncflow.graph.options import executor_name
from asyncflow.graph.scope import is_checking
from asyncflow.runtime import capture
from asyncflow.runtime.calls import is_async
from asyncflow.runtime.progress import as_json_data
from asyncflow.runtime.run_options import StartAt
from asyncflow.runtime.variables import mask_environment
from asyncflow.runtime.vault import PROCESS_VAULT, Vault, serve_threads

if TYPE_CHECKING:
    from asyncflow.graph.timetables import DataInterval
    from asyncflow.store.store import Store

Input = TypeVar("Input")
_IO_THREADS = 4


class Engine:
    """Runs DAGs on the caller's event loop. Use it as `async with Engine() as engine`.

    dags: the DAGs that tasks may start or look at by id, as a list or a mapping.
    store: the path of a SQLite file, or a postgresql:// URL, in which runs outlast the process.
    resume: whether the stored, unfinished runs of `dags` go on here.
    keep_runs: how long the store keeps a run after its end. By default, for ever.
    lease: seconds of silence after which it is taken for dead, on PostgreSQL and on Dask.
    resources: objects for parameters whose default is `Resource()`, by name.
    variables, connections: by name, beside those in the environment. A Connection is a URI, or
        a dict of its fields.
    threads, subprocesses: how many `def` tasks, and how many commands, run at once.
    executor: "local", "isolated", "process" or "dask", for the tasks and DAGs that name none.
    processes: how many worker processes there are at most. By default, one for each core.
    dask: a Dask scheduler's address, or an asynchronous client.
    dask_listen: where Dask's workers call this engine, as HOST or HOST:PORT.
    pools: the number of slots in each pool, by name.
    max_queued_runs: how many runs may wait for room before new ones get `QueueFull`.
    history: how many ended runs are remembered.
    grace_period: seconds that running tries get to finish when the engine closes.
    cleanup_timeout: seconds that a cancelled task gets to clean up.
    delays: if false, retries do not wait.
    """

    def __init__(
        self,
        *,
        dags: Mapping[str, DAG] | Iterable[DAG] = (),
        store: str | os.PathLike[str] | None = None,
        resume: bool = True,
        keep_runs: timedelta | float | None = None,
        lease: float = 30.0,
        resources: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        connections: Mapping[str, str | Mapping[str, Any]] | None = None,
        threads: int = 32,
        subprocesses: int = 32,
        executor: str | None = None,
        processes: int | None = None,
        dask: Any = None,
        dask_listen: str | None = None,
        pools: Mapping[str, int] | None = None,
        max_queued_runs: int = 10_000,
        history: int = 1000,
        grace_period: float = 5.0,
        cleanup_timeout: float = 5.0,
        delays: bool = True,
    ) -> None:
        self._location, self._resumes = store, resume
        self._keep_runs = convert("keep_runs", keep_runs, optional(seconds))
        if store is None and keep_runs is not None:
            raise ArgumentError("`keep_runs` needs a store. Without one, use `history`.")
        self._lease = convert("lease", lease, positive_seconds)
        self._settings = _as_text(variables), _as_text(connections)
        self._resources, self._delays = checked_resources(resources), delays
        self._variant = self._overrides()
        processes = convert("processes", processes, optional(at_least(1))) or os.cpu_count() or 1
        limits = Limits(
            convert("threads", threads, at_least(1)),
            convert("subprocesses", subprocesses, at_least(1)),
            processes,
            convert("pools", pools or {}, pool_sizes),
        )
        executor = convert("executor", executor, optional(executor_name)) or ""
        self._executors = Executors(
            None if self._variant.runs_all_locally else executor,
            processes,
            dask,
            convert("dask_listen", dask_listen, optional(listening_address)),
            self._lease,
        )
        self._history = convert("history", history, at_least(0))
        self._gate = Gate(convert("max_queued_runs", max_queued_runs, at_least(1)))
        self._cleanup_timeout = convert("cleanup_timeout", cleanup_timeout, seconds)
        self._grace_period = convert("grace_period", grace_period, seconds)
        catalog = Catalog(dags)
        self._internals = Internals(catalog, limits, self._variant.clock)
        self._streams: WeakSet[EventStream] = WeakSet()
        self._storage: Storage | None = None
        self._was_opened = False

    def _overrides(self) -> Overrides:
        return Overrides()

    async def __aenter__(self) -> Self:
        if self._was_opened:
            raise EngineClosed("An Engine opens only once. Make a new one.")
        if is_checking.get():
            raise DefinitionError(
                'The file starts a run as it loads. Put that under `if __name__ == "__main__":`.'
            )
        self._was_opened, self._shared = True, self._make_shared()
        if self._variant.runs_tasks:
            mask_environment()
            capture.install()
        try:
            self._storage = await self._make_storage(self._shared)
            self._internals.open(self._storage)
            serve_threads(self, self._storage.vault if self._variant.runs_tasks else None)
            await self._storage.open()
            self._internals.topics.dag_changes.notify(None)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    def _make_shared(self) -> Shared:
        loop, internals = asyncio.get_running_loop(), self._internals
        return Shared(
            loop=loop,
            clock=internals.clock,
            topics=internals.topics,
            limits=internals.limits,
            executors=self._executors,
            gate=self._gate,
            slicer=Slicer(loop),
            threads=ThreadPool(loop),
            io_threads=ThreadPool(loop, _IO_THREADS),
            resources=self._resources,
            cleanup_timeout=self._cleanup_timeout,
            delays=self._delays,
            sends_alerts=self._variant.sends_alerts,
        )

    async def _make_storage(self, shared: Shared) -> Storage:
        coroutines = Coroutines(run_instance, run_dag_callbacks)
        setup = Setup(shared, coroutines, self._internals.catalog, self._variant.rewrite)
        if (location := self._location) is None:
            return MemoryStorage(setup, Vault(*self._settings, PROCESS_VAULT), self._history)

        def open_store() -> Storage:
            from asyncflow.engine.stored.storage import DurableStorage, Options

            options = Options(
                self._lease, self._resumes, self._history, self._keep_runs, self._variant.runs_tasks
            )
            return DurableStorage(setup, self._settings, location, options)

        return await shared.threads.run(open_store)

    async def __aexit__(self, *error: object) -> None:
        try:
            if self._storage:
                await shut_down(self._storage, self._grace_period)
        finally:
            serve_threads(self, None)
            self._shared.threads.close()
            self._shared.io_threads.close()
            if self._variant.runs_tasks:
                capture.uninstall()
            for stream in list(self._streams):
                stream.close()

    async def start(
        self,
        dag: DAG[Input],
        *,
        input: Input | Mapping[str, Any] | None = None,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
        resources: Mapping[str, Any] | None = None,
        timeout: timedelta | float | None = None,
        labels: Mapping[str, str] | None = None,
        start_at: StartAt | None = None,
        tenant: str | None = None,
    ) -> Run:
        """Start a run, and return as soon as it is stored.

        input: an instance of the DAG's model, or a dict of its fields.
        run_id: that of a known run gives that run, or `RunConflict` if it was asked for otherwise.
        resources: for this run alone, over the engine's. They are never stored.
        timeout: from now, or from its `start_at`. After it the run is cancelled.
        labels: names and values by which a store can list it.
        start_at: a time, or a delay.
        tenant: whose it is. Tenants take turns at every limit.
        """
        request = RunRequest(dag, input, conf, run_id, logical_date, resources, timeout)
        request.labels, request.start_at, request.tenant = labels, start_at, tenant
        state, _ = await start(self._internals.require_open(), request)
        return Run(state)

    async def run(
        self,
        dag: DAG[Input],
        *,
        input: Input | Mapping[str, Any] | None = None,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
        resources: Mapping[str, Any] | None = None,
        timeout: timedelta | float | None = None,
        labels: Mapping[str, str] | None = None,
        start_at: StartAt | None = None,
        tenant: str | None = None,
    ) -> Run:
        """Like `start`, but return when it has ended.

        With a store, cancelling this only stops the waiting. In memory it cancels the run that it
        began, unless another caller has joined that.
        """
        storage = self._internals.require_open()
        request = RunRequest(dag, input, conf, run_id, logical_date, resources, timeout)
        request.labels, request.start_at, request.tenant = labels, start_at, tenant
        state, is_new = await start(storage, request)
        try:
            await state.wait()
        except asyncio.CancelledError:
            if is_new and storage.shared.is_open and not (storage.store or state.is_joined):
                state.cancel(CANCELLED)
            raise
        return Run(state)

    async def get_run(self, dag: DAG | str, run_id: str) -> Run:
        """A run that the engine or its store knows. Looking at it does not resume it."""
        if (state := await self._internals.require_open().find(_id_of(dag), run_id)) is None:
            raise RunNotFound(f"The DAG `{_id_of(dag)}` has no run {run_id}.")
        await state.until_swept()
        return Run(state)

    async def signal(
        self, dag: DAG | str, run_id: str, name: str, value: Any = None, *, map_index: int = -1
    ) -> bool:
        """Hand `value` to a run's `wait_for_signal(name)`, now or when that begins to wait.

        Returns once it is stored: true, or false if that signal had been sent already.
        Raises `SignalTooLate` if the task has ended without one.
        """
        storage = self._internals.require_open()
        if not (isinstance(run_id, str) and isinstance(name, str)):
            raise ArgumentError(
                f"A run's id and a signal's name are text, not {run_id!r}, {name!r}."
            )
        map_index = convert("map_index", map_index, at_least(-1))
        return await storage.signals.send(_id_of(dag), run_id, name, map_index, value)

    async def send(
        self, dag: DAG | str, run_id: str, name: str, value: Any = None, *, key: str | None = None
    ) -> bool:
        """Put a message into a run's inbox, for `ti.receive(name)`. Returns once it is stored.

        With a `key` it is safe to repeat, and returns false if it had been sent already.
        Raises `SignalTooLate` if the run has ended.
        """
        storage = self._internals.require_open()
        if not (isinstance(run_id, str) and isinstance(name, str) and isinstance(key, str | None)):
            raise ArgumentError("A run's id, and a message's name and key, are text.")
        return await storage.inboxes.send(_id_of(dag), run_id, name, value, key)

    async def update_asset(
        self,
        asset: Asset | str,
        extra: Mapping[str, Any] | None = None,
        *,
        partition_key: str | None = None,
    ) -> None:
        """Say that an asset has changed, as a task with that outlet would. It is stored first."""
        storage = self._internals.require_open()
        if not isinstance(asset, Asset | str):
            raise ArgumentError(f"Give an asset, or its name or URI, not {asset!r}.")
        asset = Asset.ref(name=asset) if isinstance(asset, str) else asset
        details = as_json_data(convert("extra", extra or {}, dict), ())
        part = None if partition_key is None else Partition(checked_partition_key(partition_key))
        now = storage.shared.unique_time()
        await storage.assets.announce(
            AssetUpdate(asset.name, asset.uri, now, details, partition=part)
        )

    async def enqueue(
        self,
        dag: DAG[Input] | str,
        *,
        input: Input | Mapping[str, Any] | None = None,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
        timeout: timedelta | float | None = None,
        labels: Mapping[str, str] | None = None,
        start_at: StartAt | None = None,
        tenant: str | None = None,
    ) -> Run:
        """Store a run without starting it, for whichever engine resumes that DAG's runs.

        With a DAG's id, it is that engine which checks the input, and fails the run if it must.
        """
        from asyncflow.store.graphs import unbound_dag

        storage = self._internals.require_open()
        own = dag if isinstance(dag, DAG) else unbound_dag(check_id("DAG id", dag))
        request = RunRequest(own, input, conf, run_id, logical_date, None, timeout)
        request.labels, request.start_at, request.tenant = labels, start_at, tenant
        return Run(await enqueue(storage, request, is_by_id=own is not dag))

    async def test_task(
        self,
        dag: DAG,
        task_id: str,
        *,
        like: Run | None = None,
        map_index: int | None = None,
        input: Any = None,
        conf: Mapping[str, Any] | None = None,
        logical_date: datetime | str | None = None,
        data_interval: DataInterval | None = None,
    ) -> Run:
        """Make one try of one task, whatever its upstreams, and store nothing of it.

        It sees the input, conf, logical date, resources, signals and XComs of the run `like`.
        """
        from asyncflow.engine.control.task_test import test_task

        storage = self._internals.require_open()
        date = logical_date or (like.logical_date if like else None)
        request = RunRequest(dag, input, conf, None, date, data_interval=data_interval)
        model = state_of(like) if like else None
        return Run(await test_task(storage, request, task_id, map_index, model))

    @property
    def store(self) -> Store:
        """For listing and pruning runs, and for stored Variables, Connections and pools."""
        if (store := self._internals.store) is None:
            raise StoreError("The engine has no store, or has not been opened.")
        return store

    @property
    def store_error(self) -> StoreError | None:
        """Why the store cannot be written, while that lasts. No try starts meanwhile."""
        return self._storage.error if self._storage else None

    async def join(self) -> None:
        """Wait until no run is active, or waits in the store to go on here."""
        if (storage := self._storage) is None:
            return
        await storage.resumed()
        while storage.unfinished() or await storage.await_more_runs():
            for run in [*map(Run, storage.unfinished())]:  # So that none is parked meanwhile.
                await state_of(run).until_settled()

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Call a quick, plain function with every event. Returns the function that unsubscribes."""
        if is_async(callback):
            raise ArgumentError("A subscriber is a plain function. Async code reads `events()`.")
        return self._internals.topics.events.add(callback)

    def subscribe_to_output(self, callback: Callable[[TryOutput], object]) -> Callable[[], None]:
        """The same for what tries print and log. It is called in the thread that wrote."""
        return self._internals.topics.output.add(callback)

    def events(self, buffer: int = 100_000) -> EventStream:
        """The events of all runs from now on. A reader that lags by `buffer` gets `FellBehind`."""
        stream = EventStream(self._internals.topics.events, buffer)
        self._streams.add(stream)
        if self._storage and not self._internals.is_open and self._internals.is_idle:
            stream.close()
        return stream


def internals_of(engine: Engine) -> Internals:
    return engine._internals  # noqa: SLF001


def _id_of(dag: DAG | str) -> str:
    if not isinstance(dag, DAG | str):
        raise ArgumentError(f"Give a DAG or its id, not {dag!r}.")
    return dag.dag_id if isinstance(dag, DAG) else dag


def _as_text(values: Mapping[str, Any] | None) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in (values or {}).items()}
