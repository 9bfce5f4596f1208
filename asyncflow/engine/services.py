"""The engine's side of `Backend`: what a running try may ask for."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.errors import AirflowTaskTimeout, AsyncflowError
from asyncflow.core.events import LogEntry
from asyncflow.core.values import ATOMS, isolate
from asyncflow.engine.work import Work
from asyncflow.runtime.backend import InstanceSummary
from asyncflow.runtime.context import Context
from asyncflow.runtime.log import TryLog

if TYPE_CHECKING:
    from asyncflow.core.states import DagRunState
    from asyncflow.engine.attempt import Attempt
    from asyncflow.engine.instance import Instance
    from asyncflow.graph.task import Task
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.runtime.vault import Vault


class TryOutput(NamedTuple):
    """A log entry, and the try that wrote it."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    entry: LogEntry


class Services(Work):
    __slots__ = (
        "_context",
        "_task",
        "deadline",
        "ended",
        "instance",
        "is_over",
        "log",
        "number",
        "previous",
        "skips",
        "started",
        "xcoms",
    )

    instance: Instance
    previous: Attempt | None
    number: int
    started: float
    ended: float | None
    deadline: float | None
    is_over: bool
    xcoms: dict[str, Any]
    skips: tuple[tuple[list[str], str], ...]
    log: TryLog | None
    _task: Task | None
    _context: Context | None

    def describe(self) -> str:
        return f"`{self.instance.node.task_id}` of {self.flow.info.dag_id} {self.flow.info.run_id}"

    def timed_out(self) -> AirflowTaskTimeout:
        return AirflowTaskTimeout(f"timed out after {self.instance.step.timeout:g} s")

    def _refuse_if_stopped(self) -> None:
        if self.interruption:
            raise type(self.interruption)(*self.interruption.args)
        if self.deadline and monotonic() > self.deadline:  # The loop is too busy to have said so.
            raise self.timed_out()

    @property
    def task(self) -> Task:
        if self._task is None:
            self._task = self.instance.node.task.copy_for_try()
        return self._task

    @property
    def context(self) -> Context:
        if self._context is None:
            self._context = Context(self)
        return self._context

    @property
    def run(self) -> RunInfo:
        return self.flow.info

    @property
    def vault(self) -> Vault:
        self._refuse_if_stopped()
        return self.flow.host.vault

    def summary(self) -> InstanceSummary:
        instance = self.instance
        return InstanceSummary(
            instance.node.task_id,
            instance.map_index,
            instance.state,
            self.number,
            self.started,
            self.ended,
        )

    def run_state(self) -> DagRunState:
        return self.flow.bus.run_state

    def previous_success(self) -> RunInfo | None:
        return self.flow.previous_success

    def xcom_push(self, key: str, value: Any) -> None:
        flow = self.flow
        if type(value) not in ATOMS or type(value) is bytes:
            value = flow.dialect.store_value(value)
        xcoms = self.xcoms
        self._refuse_if_stopped()
        if self.is_over:
            raise AsyncflowError(f"The try of {self.describe()} is over, so it can push no XCom.")
        xcoms[key] = value
        if flow.dialect.pull_searches_all_tasks:
            flow.pushers.setdefault(key, []).append(self.instance)

    def xcom_pull(
        self,
        task_id: str | None,
        key: str,
        dag_id: str | None = None,
        run_id: str | None = None,
        include_prior_dates: bool = False,
    ) -> dict[int, Any]:
        self._refuse_if_stopped()
        flow = self.flow
        flows = [flow]
        if dag_id or run_id or include_prior_dates:
            runs = flow.host.runs
            dag_id = dag_id or flow.info.dag_id
            other = runs.get(dag_id, run_id or flow.info.run_id)
            flows = [other] if other else []
            if include_prior_dates:
                flows += runs.before(dag_id, flow.info.logical_time)
        found = next(filter(None, (source.pull(task_id, key) for source in flows)), {})
        return {index: isolate(value) for index, value in found.items()}

    def skip(self, task_ids: Iterable[str], reason: str) -> None:
        self._refuse_if_stopped()
        self.skips += ((list(task_ids), reason),)

    def resource(self, name: str) -> Any:
        return self.flow.host.resources[name]

    def open_log(self) -> TryLog:
        with self.flow.host.lock:
            if self.log is None:
                info, instance = self.flow.info, self.instance
                source = (
                    info.dag_id,
                    info.run_id,
                    instance.node.task_id,
                    instance.map_index,
                    self.number,
                )
                self.log = TryLog(info.secrets, partial(self.flow.host.on_output, source))
            return self.log

    def write_log(self, level: str, text: str) -> bool:
        # Code that a finished task left running has become the host's. A stopped task's has not.
        if self.is_over and not self.interruption:
            return False
        (self.log or self.open_log()).write(level, text)
        return True
