"""What the runs of one open engine share, and how a new one begins."""

from __future__ import annotations

import asyncio
import re
import threading
from collections.abc import Callable, Coroutine, Mapping
from datetime import UTC, datetime
from time import time_ns
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import (
    ArgumentError,
    AsyncflowError,
    DagNotFound,
    DefinitionError,
    EngineClosed,
)
from asyncflow.core.events import Event, LogEntry
from asyncflow.core.states import SKIPPED, SUCCESS
from asyncflow.core.values import isolate
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.flow import Flow
from asyncflow.engine.limits import Limits
from asyncflow.engine.program import Program
from asyncflow.engine.registry import Registry
from asyncflow.engine.services import TryOutput
from asyncflow.engine.subscribers import Subscribers
from asyncflow.engine.watches import Watchlist
from asyncflow.executors.threads import ThreadPool
from asyncflow.graph.arguments import convert
from asyncflow.graph.dag import DAG
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.vault import Vault
from asyncflow.runtime.waiting import Clock

if TYPE_CHECKING:
    from asyncflow.engine.durable.keeper import Keeper
    from asyncflow.engine.operations import Request
    from asyncflow.graph.timetables import DataInterval

T = TypeVar("T")
_RUN_ID = re.compile(r"[A-Za-z0-9_.~:+-]{1,250}")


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
        history: int,
        cleanup_timeout: float,
        delays: bool,
    ) -> None:
        self.dags = dags
        self.resources = dict(resources)
        self.vault = vault
        self.limits = limits
        self.cleanup_timeout = cleanup_timeout
        self.delays = delays
        self.clock = Clock()
        self.sends_alerts = True
        self.is_open = False
        self.runs = Registry(history)
        self.keeper: Keeper | None = None
        self._dags_run: WeakValueDictionary[str, DAG] = WeakValueDictionary()
        self.events: Subscribers[Event] = Subscribers()
        self.output: Subscribers[TryOutput] = Subscribers()
        self.watchlist = Watchlist(self)
        self.background: dict[asyncio.Task[Any], str | None] = {}
        """Tasks beside the instances' own. Those that run a user's code have a description."""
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
            if runs := self.runs.of(dag_id):
                return runs[-1].info.dag
            if dag := self._dags_run.get(dag_id):
                return dag
            if isinstance(missing, DagNotFound):  # It knows why, such as a file that is broken.
                raise
        raise DagNotFound(
            f"There is no DAG `{dag_id}` in Engine(dags=...), or beside the file that the command "
            f"runs.{did_you_mean(dag_id, self.dags)}"
        )

    def require_open(self) -> None:
        if not self.is_open:
            raise EngineClosed("Runs start and change only inside the engine's `async with` block.")

    async def start(
        self,
        dag: DAG,
        conf: Mapping[str, Any] | None,
        run_id: str | None,
        logical_date: datetime | str | None,
        data_interval: DataInterval | None = None,
    ) -> tuple[Flow, bool]:
        """The run of that id, and whether it is new."""
        self.require_open()
        if not isinstance(dag, DAG):
            hint = " A @dag function must be called." if callable(dag) else ""
            raise ArgumentError(f"Only a DAG can be run, not {dag!r}.{hint}")
        if run_id is not None and not (isinstance(run_id, str) and _RUN_ID.fullmatch(run_id)):
            raise ArgumentError(f"The run id {run_id!r} does not match {_RUN_ID.pattern}.")
        while True:  # Another process may take the id between the two steps.
            if run_id and (flow := await self.find(dag.dag_id, run_id, dag)):
                return flow, False
            info, program = self.prepare(dag, conf, run_id, logical_date, data_interval)
            if self.keeper is None:
                flow = Flow(self, info, program)
                flow.begin()
                return flow, True
            self._dags_run[dag.dag_id] = dag
            if flow := await self.keeper.shielded(self.keeper.create(info, program)):
                return flow, True

    async def find(self, dag_id: str, run_id: str, dag: DAG | None = None) -> Flow | None:
        """With a `dag`, a stored run that has no owner is resumed."""
        if self.keeper:
            return await self.keeper.shielded(self.keeper.find(dag_id, run_id, dag))
        return self.runs.get(dag_id, run_id)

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

    def prepare(
        self,
        dag: DAG,
        conf: Mapping[str, Any] | None,
        run_id: str | None,
        logical_date: datetime | str | None,
        data_interval: DataInterval | None = None,
    ) -> tuple[RunInfo, Program]:
        if conf is not None and not isinstance(conf, Mapping):
            raise ArgumentError(f"A run's conf is a dict, not {type(conf).__name__}.")
        values = isolate(dict(conf)) if conf else {}
        if dag.params:
            dag.params.resolve(values)
        date = None if logical_date is None else convert("logical_date", logical_date, to_utc)
        program = self.program_of(dag)
        self.check_needs(dag, program)
        # No two runs share a microsecond, so no two share a generated id.
        self._last_microsecond = max(time_ns() // 1000, self._last_microsecond + 1)
        created = self._last_microsecond / 1e6
        run_id = run_id or f"manual__{datetime.fromtimestamp(created, UTC).isoformat()}"
        info = RunInfo(dag, run_id, values, created, date, data_interval)
        if task := program.looks_back:
            self._check_the_past(info, task.task_id)
        return info, program

    def program_of(self, dag: DAG) -> Program:
        return Program.of(dag.plan)

    def check_needs(self, dag: DAG, program: Program) -> None:
        self.limits.check_pools(dag, program)
        for name in program.resources.keys() - self.resources.keys():
            task_id = program.resources[name].task_id
            raise DefinitionError(
                f"`{task_id}` needs the resource `{name}`, which is not in "
                f"Engine(resources=...).{did_you_mean(name, self.resources)}",
                dag.ids.locations[task_id],
            )

    def _check_the_past(self, info: RunInfo, task_id: str) -> None:
        """A run cannot wait for the one before it, so it starts only if it need not."""
        dag = info.dag
        if (last := next(self.runs.ids_before(dag.dag_id, info.logical_time), None)) is None:
            return
        if any(
            self.runs.states(dag.dag_id, last, name) - {SUCCESS, SKIPPED} for name in dag.task_dict
        ):
            raise DefinitionError(
                f"`{task_id}` has depends_on_past or wait_for_downstream, so a run starts only "
                f"once all tasks of the run before it, {last}, have succeeded or been skipped.",
                dag.ids.locations[task_id],
            )
