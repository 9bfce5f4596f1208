"""The engine: it opens, starts runs, and closes."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from time import time_ns
from typing import Any, Self
from weakref import WeakSet

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError, DefinitionError, EngineClosed
from asyncflow.core.events import Event
from asyncflow.core.values import isolate
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.flow import Flow
from asyncflow.engine.host import Host
from asyncflow.engine.program import Program
from asyncflow.engine.run import Run
from asyncflow.engine.services import TryOutput
from asyncflow.engine.shutdown import shut_down
from asyncflow.engine.subscribers import EventStream
from asyncflow.graph.arguments import at_least, convert
from asyncflow.graph.dag import DAG
from asyncflow.runtime import capture
from asyncflow.runtime.calls import is_async
from asyncflow.runtime.connections import mask_environment
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.vault import PROCESS_VAULT, Vault

_RUN_ID = re.compile(r"[A-Za-z0-9_.~:+-]{1,250}")


class Engine:
    """Runs DAGs on the caller's event loop. Use it as `async with Engine() as engine`.

    resources: objects for parameters whose default is `Resource()`, by name.
    variables, connections: by name, beside those in the environment. A Connection is a URI, or
        a dict of its fields.
    threads, subprocesses: how many `def` tasks, and how many commands, run at once.
    history: how many ended runs are remembered.
    grace_period: seconds that running tries get to finish when the engine closes.
    cleanup_timeout: seconds that a cancelled task gets to clean up.
    delays: if false, retries do not wait.
    """

    def __init__(
        self,
        *,
        resources: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
        connections: Mapping[str, str | Mapping[str, Any]] | None = None,
        threads: int = 32,
        subprocesses: int = 32,
        history: int = 1000,
        grace_period: float = 5.0,
        cleanup_timeout: float = 5.0,
        delays: bool = True,
    ) -> None:
        self._host = Host(
            resources=resources or {},
            vault=Vault(_as_text(variables), _as_text(connections), PROCESS_VAULT),
            threads=convert("threads", threads, at_least(1)),
            subprocesses=convert("subprocesses", subprocesses, at_least(1)),
            history=convert("history", history, at_least(0)),
            cleanup_timeout=cleanup_timeout,
            delays=delays,
        )
        self._grace_period = grace_period
        self._streams: WeakSet[EventStream] = WeakSet()
        self._was_opened = self._is_open = False
        self._last_microsecond = 0

    async def __aenter__(self) -> Self:
        if self._was_opened:
            raise EngineClosed("An Engine opens only once. Make a new one.")
        self._host.open()
        mask_environment()
        capture.install()
        self._was_opened = self._is_open = True
        return self

    async def __aexit__(self, *error: object) -> None:
        self._is_open = False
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
        return Run(self._find(dag, run_id) or self._begin(dag, conf, run_id, logical_date))

    async def run(
        self,
        dag: DAG,
        *,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
    ) -> Run:
        """Start a run, and return when it has ended. Cancelling this cancels the run it began."""
        known = self._find(dag, run_id)
        flow = known or self._begin(dag, conf, run_id, logical_date)
        try:
            await flow.ended.wait()
        except asyncio.CancelledError:
            if self._is_open and not known:
                flow.cancel("the run was cancelled")
            raise
        return Run(flow)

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
        if self._was_opened and not self._is_open and not self._host.runs.active:
            stream.close()
        return stream

    def _find(self, dag: DAG, run_id: str | None) -> Flow | None:
        if not self._is_open:
            raise EngineClosed("Runs start only inside the engine's `async with` block.")
        if not isinstance(dag, DAG):
            hint = " A @dag function must be called." if callable(dag) else ""
            raise ArgumentError(f"Only a DAG can be run, not {dag!r}.{hint}")
        if run_id is None:
            return None
        if not isinstance(run_id, str) or not _RUN_ID.fullmatch(run_id):
            raise ArgumentError(f"The run id {run_id!r} does not match {_RUN_ID.pattern}.")
        return self._host.runs.get(dag.dag_id, run_id)

    def _begin(
        self,
        dag: DAG,
        conf: Mapping[str, Any] | None,
        run_id: str | None,
        logical_date: datetime | str | None,
    ) -> Flow:
        if not isinstance(conf, Mapping | None):
            raise ArgumentError(f"A run's conf is a dict, not {type(conf).__name__}.")
        values = isolate(dict(conf)) if conf else {}
        if dag.params:
            dag.params.resolve(values)
        date = convert("logical_date", logical_date, to_utc)
        self._check_needs(dag)
        # No two runs share a microsecond, so no two share a generated id.
        self._last_microsecond = max(time_ns() // 1000, self._last_microsecond + 1)
        created = self._last_microsecond / 1e6
        run_id = run_id or f"manual__{datetime.fromtimestamp(created, UTC).isoformat()}"
        flow = Flow(self._host, RunInfo(dag, run_id, values, created, date))
        flow.begin()
        return flow

    def _check_needs(self, dag: DAG) -> None:
        program, resources = Program.of(dag.plan), self._host.resources
        for name in program.resources.keys() - resources.keys():
            task_id = program.resources[name].task_id
            raise DefinitionError(
                f"`{task_id}` needs the resource `{name}`, which is not in "
                f"Engine(resources=...).{did_you_mean(name, resources)}",
                dag.ids.locations[task_id],
            )
        if (task := program.looks_back) and self._host.runs.of(dag.dag_id):
            raise DefinitionError(
                f"`{task.task_id}` has depends_on_past or wait_for_downstream, which are supported "
                "only in an engine's first run of a DAG.",
                dag.ids.locations[task.task_id],
            )


def _as_text(values: Mapping[str, Any] | None) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in (values or {}).items()}
