"""What the runs of one open engine share."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Coroutine, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from asyncflow.core.events import Event, LogEntry
from asyncflow.engine.registry import Registry
from asyncflow.engine.services import TryOutput
from asyncflow.engine.slots import Claim, Limit
from asyncflow.engine.subscribers import Subscribers
from asyncflow.executors.threads import ThreadPool
from asyncflow.runtime.vault import Vault

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG

T = TypeVar("T")


class Host:
    loop: asyncio.AbstractEventLoop
    loop_thread: int
    threads: ThreadPool

    def __init__(
        self,
        *,
        resources: Mapping[str, Any],
        vault: Vault,
        threads: int,
        subprocesses: int,
        history: int,
        cleanup_timeout: float,
        delays: bool,
    ) -> None:
        self.resources = dict(resources)
        self.vault = vault
        self.cleanup_timeout = cleanup_timeout
        self.delays = delays
        self.runs = Registry(history)
        self.events: Subscribers[Event] = Subscribers()
        self.output: Subscribers[TryOutput] = Subscribers()
        self.thread_claim: Claim = ((Limit(f"the engine's {threads} threads", threads), 1),)
        self.process_claim: Claim = (
            (Limit(f"the engine's {subprocesses} subprocesses", subprocesses), 1),
        )
        self.background: dict[asyncio.Task[Any], str | None] = {}
        """Tasks beside the instances' own. Those that run a user's code have a description."""
        self.lock = threading.Lock()
        self._dag_limits: dict[str, Limit] = {}

    def open(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.loop_thread = threading.get_ident()
        self.threads = ThreadPool(self.loop)

    def in_background(
        self, coroutine: Coroutine[Any, Any, T], description: str | None = None
    ) -> asyncio.Task[T]:
        task = asyncio.Task(coroutine, loop=self.loop)
        self.background[task] = description
        task.add_done_callback(self.background.pop)
        return task

    def active_tasks_claim(self, dag: DAG) -> Claim:
        if dag.max_active_tasks is None:
            return ()
        limit = Limit(f"max_active_tasks ({dag.max_active_tasks})", dag.max_active_tasks)
        if dag.dialect.active_tasks_span_runs:
            shared = self._dag_limits.setdefault(dag.dag_id, limit)
            shared.resize(limit.name, limit.size)
            limit = shared
        return ((limit, 1),)

    def on_output(self, source: tuple[str, str, str, int, int], entry: LogEntry) -> None:
        if self.output.callbacks:
            self.output.notify(TryOutput(*source, entry))
