"""The engine: it opens, starts runs, and closes."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Self
from weakref import WeakSet

from asyncflow.core.errors import ArgumentError, EngineClosed
from asyncflow.core.events import Event
from asyncflow.engine.host import Host
from asyncflow.engine.limits import Limits
from asyncflow.engine.run import Run
from asyncflow.engine.services import TryOutput
from asyncflow.engine.shutdown import shut_down
from asyncflow.engine.subscribers import EventStream
from asyncflow.graph.arguments import at_least, convert, pool_sizes, seconds
from asyncflow.graph.dag import DAG
from asyncflow.runtime import capture
from asyncflow.runtime.calls import is_async
from asyncflow.runtime.connections import mask_environment
from asyncflow.runtime.vault import PROCESS_VAULT, Vault


class Engine:
    """Runs DAGs on the caller's event loop. Use it as `async with Engine() as engine`.

    dags: the DAGs that tasks may start or look at by id, as a list or a mapping.
    resources: objects for parameters whose default is `Resource()`, by name.
    variables, connections: by name, beside those in the environment. A Connection is a URI, or
        a dict of its fields.
    threads, subprocesses: how many `def` tasks, and how many commands, run at once.
    pools: the number of slots in each pool, by name.
    history: how many ended runs are remembered.
    grace_period: seconds that running tries get to finish when the engine closes.
    cleanup_timeout: seconds that a cancelled task gets to clean up.
    delays: if false, retries do not wait.
    """

    def __init__(
        self,
        *,
        dags: Mapping[str, DAG] | Iterable[DAG] = (),
        resources: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        connections: Mapping[str, str | Mapping[str, Any]] | None = None,
        threads: int = 32,
        subprocesses: int = 32,
        pools: Mapping[str, int] | None = None,
        history: int = 1000,
        grace_period: float = 5.0,
        cleanup_timeout: float = 5.0,
        delays: bool = True,
    ) -> None:
        self._host = Host(
            dags=dags if isinstance(dags, Mapping) else {dag.dag_id: dag for dag in dags},
            resources=resources or {},
            vault=Vault(_as_text(variables), _as_text(connections), PROCESS_VAULT),
            limits=Limits(
                convert("threads", threads, at_least(1)),
                convert("subprocesses", subprocesses, at_least(1)),
                convert("pools", pools or {}, pool_sizes),
            ),
            history=convert("history", history, at_least(0)),
            cleanup_timeout=convert("cleanup_timeout", cleanup_timeout, seconds),
            delays=delays,
        )
        self._grace_period = convert("grace_period", grace_period, seconds)
        self._streams: WeakSet[EventStream] = WeakSet()
        self._was_opened = False

    async def __aenter__(self) -> Self:
        if self._was_opened:
            raise EngineClosed("An Engine opens only once. Make a new one.")
        self._host.open()
        mask_environment()
        capture.install()
        self._was_opened = True
        return self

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
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
    ) -> Run:
        """Start a run and return at once. The id of a run that the engine knows gives that run."""
        return Run(
            self._host.find_run(dag, run_id) or self._host.begin(dag, conf, run_id, logical_date)
        )

    async def run(
        self,
        dag: DAG,
        *,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
    ) -> Run:
        """Start a run, and return when it has ended. Cancelling this cancels the run it began."""
        known = self._host.find_run(dag, run_id)
        flow = known or self._host.begin(dag, conf, run_id, logical_date)
        try:
            await flow.ended.wait()
        except asyncio.CancelledError:
            if self._host.is_open and not known:
                flow.cancel("the run was cancelled")
            raise
        return Run(flow)

    async def join(self) -> None:
        """Wait until no run is active, such as those that tasks have started."""
        while self._host.runs.active:
            for flow in list(self._host.runs.active):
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


def _as_text(values: Mapping[str, Any] | None) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in (values or {}).items()}
