"""The engine: it opens, starts runs, and closes."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakSet

from asyncflow.core.errors import (
    ArgumentError,
    DefinitionError,
    EngineClosed,
    RunConflict,
    RunNotFound,
    StoreError,
)
from asyncflow.core.events import AssetUpdate, Event, Partition
from asyncflow.engine.executors import Executors, listening_address
from asyncflow.engine.host import Host
from asyncflow.engine.limits import Limits
from asyncflow.engine.run import Run
from asyncflow.engine.services import TryOutput
from asyncflow.engine.shutdown import shut_down
from asyncflow.engine.starting import RunRequest, prepare, run_info_for, start
from asyncflow.engine.subscribers import EventStream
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
from asyncflow.graph.options import executor_name
from asyncflow.graph.scope import is_checking
from asyncflow.runtime import capture
from asyncflow.runtime.assets import checked_partition_key
from asyncflow.runtime.calls import is_async
from asyncflow.runtime.progress import as_json_data
from asyncflow.runtime.variables import mask_environment
from asyncflow.runtime.vault import PROCESS_VAULT, Vault

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.store.store import Store


class Engine:
    """Runs DAGs on the caller's event loop. Use it as `async with Engine() as engine`.

    dags: the DAGs that tasks may start or look at by id, as a list or a mapping.
    store: the path of a SQLite file, or a postgresql:// URL, in which runs outlast the process.
    resume: whether the stored, unfinished runs of `dags` go on here.
    lease: seconds of silence after which it is taken for dead, on PostgreSQL and on Dask.
    resources: objects for parameters whose default is `Resource()`, by name.
    variables, connections: by name, beside those in the environment. A Connection is a URI, or
        a dict of its fields.
    threads, subprocesses: how many `def` tasks, and how many commands, run at once.
    executor: "local", "process" or "dask", for the tasks and DAGs that name none.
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
        lease: float = 30.0,
        resources: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        connections: Mapping[str, str | Mapping[str, Any]] | None = None,
        threads: int = 32,
        subprocesses: int = 32,
        executor: str = "local",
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
        self._store_path, self._resumes = store, resume
        self._lease = convert("lease", lease, positive_seconds)
        self._settings = _as_text(variables), _as_text(connections)
        processes = convert("processes", processes, optional(at_least(1))) or os.cpu_count() or 1
        self._host = Host(
            dags=dags if isinstance(dags, Mapping) else {dag.dag_id: dag for dag in dags},
            resources=resources or {},
            vault=Vault(*self._settings, PROCESS_VAULT),
            limits=Limits(
                convert("threads", threads, at_least(1)),
                convert("subprocesses", subprocesses, at_least(1)),
                processes,
                convert("pools", pools or {}, pool_sizes),
            ),
            executors=Executors(
                convert("executor", executor, executor_name),
                processes,
                dask,
                convert("dask_listen", dask_listen, optional(listening_address)),
                self._lease,
            ),
            history=convert("history", history, at_least(0)),
            max_queued_runs=convert("max_queued_runs", max_queued_runs, at_least(1)),
            cleanup_timeout=convert("cleanup_timeout", cleanup_timeout, seconds),
            delays=delays,
        )
        self._grace_period = convert("grace_period", grace_period, seconds)
        self._streams: WeakSet[EventStream] = WeakSet()
        self._was_opened = False

    async def __aenter__(self) -> Self:
        if self._was_opened:
            raise EngineClosed("An Engine opens only once. Make a new one.")
        if is_checking.get():
            raise DefinitionError(
                'The file starts a run as it loads. Put that under `if __name__ == "__main__":`.'
            )
        self._host.open()
        mask_environment()
        capture.install()
        self._was_opened = True
        if self._store_path is not None:
            try:
                await self._open_store(self._store_path)
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def _open_store(self, path: str | os.PathLike[str]) -> None:
        from asyncflow.engine.durable.archive import Archive
        from asyncflow.engine.durable.keeper import Keeper
        from asyncflow.engine.durable.vault import StoredVault
        from asyncflow.store.store import Store

        host = self._host
        store = await host.in_thread(partial(Store, path))
        if store.database.is_shared and self._resumes:
            await host.in_thread(store.require_key)
        host.runs = Archive(host, store)
        host.keeper = Keeper(host, store, self._resumes, self._lease)
        host.vault = StoredVault(store, *self._settings, host.keeper.journal)
        host.vault.on_change = partial(host.store_changes.notify, None)
        host.signals, host.assets = host.keeper.signals, host.keeper.assets
        await host.keeper.open()

    async def __aexit__(self, *error: object) -> None:
        self._host.is_open = False
        try:
            await shut_down(self._host, self._grace_period)
        finally:
            self._host.threads.close()
            capture.uninstall()
            for stream in list(self._streams):
                stream.close()

    async def start(
        self,
        dag: DAG,
        *,
        input: Any = None,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
        resources: Mapping[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> Run:
        """Start a run, and return as soon as it is stored.

        input: an instance of the DAG's model, or a dict of its fields.
        run_id: that of a known run gives that run, or `RunConflict` if it was asked for otherwise.
        resources: for this run alone, over the engine's. They are never stored.
        timeout: from now, after which the run is cancelled.
        """
        request = RunRequest(dag, input, conf, run_id, logical_date, resources, timeout)
        flow, _ = await start(self._host, request)
        return Run(flow)

    async def run(
        self,
        dag: DAG,
        *,
        input: Any = None,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
        resources: Mapping[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> Run:
        """Like `start`, but return when it has ended. Cancelling this cancels the run it began."""
        host = self._host
        request = RunRequest(dag, input, conf, run_id, logical_date, resources, timeout)

        def cancel(flow: Flow, is_new: bool) -> None:
            if host.is_open and is_new:
                flow.cancel("the run was cancelled")

        def cancel_once_stored(storing: asyncio.Task[tuple[Flow, bool]]) -> None:
            if not storing.cancelled() and not storing.exception():
                cancel(*storing.result())

        if host.keeper and host.is_open:
            storing = host.in_background(start(host, request))
            try:
                flow, is_new = await asyncio.shield(storing)
            except asyncio.CancelledError:
                storing.add_done_callback(cancel_once_stored)
                raise
        else:
            flow, is_new = await start(host, request)
        try:
            await flow.wait()
        except asyncio.CancelledError:
            cancel(flow, is_new)
            raise
        return Run(flow)

    async def get_run(self, dag: DAG | str, run_id: str) -> Run:
        """A run that the engine or its store knows. Looking at it does not resume it."""
        self._host.require_open()
        if (flow := await self._host.find(_id_of(dag), run_id)) is None:
            raise RunNotFound(f"The DAG `{_id_of(dag)}` has no run {run_id}.")
        return Run(flow)

    async def signal(
        self, dag: DAG | str, run_id: str, name: str, value: Any = None, *, map_index: int = -1
    ) -> bool:
        """Hand `value` to a run's `wait_for_signal(name)`, now or when that begins to wait.

        Returns once it is stored: true, or false if that signal had been sent already.
        Raises `SignalTooLate` if the task has ended without one.
        """
        self._host.require_open()
        if not (isinstance(run_id, str) and isinstance(name, str)):
            raise ArgumentError(
                f"A run's id and a signal's name are text, not {run_id!r}, {name!r}."
            )
        map_index = convert("map_index", map_index, at_least(-1))
        return await self._host.signals.send(_id_of(dag), run_id, name, map_index, value)

    async def update_asset(
        self,
        asset: Asset | str,
        extra: Mapping[str, Any] | None = None,
        *,
        partition_key: str | None = None,
    ) -> None:
        """Say that an asset has changed, as a task with that outlet would. It is stored first."""
        host = self._host
        host.require_open()
        if not isinstance(asset, Asset | str):
            raise ArgumentError(f"Give an asset, or its name or URI, not {asset!r}.")
        asset = Asset.ref(name=asset) if isinstance(asset, str) else asset
        details = as_json_data(convert("extra", extra or {}, dict), ())
        part = None if partition_key is None else Partition(checked_partition_key(partition_key))
        update = AssetUpdate(asset.name, asset.uri, host.unique_time(), details, partition=part)
        await host.assets.announce(update)

    async def enqueue(
        self,
        dag: DAG,
        *,
        input: Any = None,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
    ) -> Run:
        """Store a new run without starting it, for whichever engine resumes that DAG's runs."""
        host = self._host
        host.require_open()
        if (keeper := host.keeper) is None:
            raise StoreError("Only a store can hold a run for another engine.")
        info = run_info_for(host, RunRequest(dag, input, conf, run_id, logical_date))
        if not await keeper.shielded(keeper.enqueue(info)):
            raise RunConflict(f"The run {info.run_id} of `{dag.dag_id}` exists.")
        return await self.get_run(dag, info.run_id)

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
    ) -> Run:
        """Make one try of one task, whatever its upstreams, and store nothing of it.

        It sees the input, the conf, the logical date and the other tasks' XComs of the run `like`.
        """
        from asyncflow.engine.rehearsal import Rehearsal

        self._host.require_open()
        conf = like.conf if like and conf is None else conf
        input = like.input if like and input is None else input
        date = logical_date or (like.logical_date if like else None)
        info, program = prepare(self._host, RunRequest(dag, input, conf, None, date))
        flow = Rehearsal(
            self._host, info, program, task_id, map_index, like._flow if like else None
        )
        flow.begin()
        await flow.wait()
        return Run(flow)

    @property
    def store(self) -> Store:
        """For listing and pruning runs, and for stored Variables, Connections and pools."""
        if self._host.keeper is None:
            raise StoreError("The engine has no store, or has not been opened.")
        return self._host.keeper.store

    @property
    def store_error(self) -> StoreError | None:
        """Why the store cannot be written, while that lasts. No try starts meanwhile."""
        return self._host.keeper.journal.error if self._host.keeper else None

    async def join(self) -> None:
        """Wait until no run is active, such as those that tasks have started."""
        host = self._host
        while flows := [*host.runs.active, *(host.keeper.abandoned if host.keeper else ())]:
            for flow in flows:
                await flow.ended.wait()

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Call a quick, plain function with every event. Returns the function that unsubscribes."""
        if is_async(callback):
            raise ArgumentError("A subscriber is a plain function. Async code reads `events()`.")
        return self._host.events.add(callback)

    def subscribe_to_output(self, callback: Callable[[TryOutput], object]) -> Callable[[], None]:
        """The same for what tries print and log. It is called in the thread that wrote."""
        return self._host.output.add(callback)

    def events(self, buffer: int = 100_000) -> EventStream:
        """The events of all runs from now on. A reader that lags by `buffer` gets `FellBehind`."""
        stream = EventStream(self._host.events, buffer)
        self._streams.add(stream)
        if self._was_opened and not self._host.is_open and not self._host.runs.active:
            stream.close()
        return stream


def _id_of(dag: DAG | str) -> str:
    if not isinstance(dag, DAG | str):
        raise ArgumentError(f"Give a DAG or its id, not {dag!r}.")
    return dag.dag_id if isinstance(dag, DAG) else dag


def _as_text(values: Mapping[str, Any] | None) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in (values or {}).items()}
