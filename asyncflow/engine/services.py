"""The engine's side of `Backend`: what a running try may ask for."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import chain
from time import monotonic, time
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.errors import (
    AirflowFailException,
    AirflowTaskTimeout,
    ArgumentError,
    AsyncflowError,
)
from asyncflow.core.events import AssetUpdate, LogEntry
from asyncflow.core.values import ATOMS, copy_for_use
from asyncflow.engine import slots
from asyncflow.engine.other_runs import RunsOfHost
from asyncflow.engine.resources import loss_of
from asyncflow.engine.work import Work
from asyncflow.executors.local import render_for_show
from asyncflow.graph.task import Task
from asyncflow.operators.mapped import MappedOperator
from asyncflow.runtime.backend import InstanceSummary
from asyncflow.runtime.context import Context
from asyncflow.runtime.log import TryLog
from asyncflow.runtime.progress import as_json_data
from asyncflow.runtime.rendering import shown_values
from asyncflow.runtime.run_info import LOST

if TYPE_CHECKING:
    from asyncflow.core.outcomes import Outcome
    from asyncflow.core.states import DagRunState
    from asyncflow.engine.attempt import Attempt
    from asyncflow.engine.durable.logs import LogSaver, Source
    from asyncflow.engine.instance import Instance
    from asyncflow.engine.remote import Remote
    from asyncflow.engine.watches import Watch
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.runtime.state import Shelf
    from asyncflow.runtime.vault import Vault
    from asyncflow.runtime.waiting import Clock


_SHOWN_INDEXES = 1000
"""Past this, keeping rendered fields for a page alone would slow a wide fan by half."""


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
        "claim",
        "deadline",
        "ended",
        "instance",
        "is_over",
        "log",
        "log_saver",
        "number",
        "pauses",
        "previous",
        "remote",
        "rendered",
        "skips",
        "started",
        "unsaved",
        "waiting_since",
        "watch",
        "xcoms",
    )

    instance: Instance
    claim: slots.Claim
    previous: Attempt | None
    number: int
    pauses: int
    started: float
    waiting_since: float | None
    """By the host's `elapsed`, from when it first asked."""
    watch: Watch | None
    ended: float | None
    deadline: float | None
    is_over: bool
    xcoms: dict[str, Any]
    skips: tuple[tuple[list[str], str], ...]
    unsaved: dict[str, bytes] | None
    """Its XComs, encoded, until the store has them for good."""
    rendered: dict[str, str] | None
    remote: Remote | None
    log: TryLog | None
    log_saver: LogSaver | None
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
    def task_id(self) -> str:
        return self.instance.node.task_id

    @property
    def map_index(self) -> int:
        return self.instance.map_index

    @property
    def task(self) -> Task:
        if self._task is None:
            definition = self.instance.node.task
            if isinstance(definition, MappedOperator):
                # What its callbacks get, should its operator fail to be built.
                self._task = Task.copy_for_try(definition, self.context)
            self._task = definition.copy_for_try(self.context)
            if self.remote and (attributes := self.remote.attributes()):
                vars(self._task).update(attributes)
            elif self.remote or self.instance.step.is_bare:
                render_for_show(self.instance.step, self._task, self.context)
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

    @property
    def task_shelf(self) -> Shelf:
        return self.vault.shelf if self.is_stored else self.run.shelf

    @property
    def is_stored(self) -> bool:
        return self.flow.bus.journal is not None

    @property
    def process_mark(self) -> str:
        if not (self.flow.key or self.remote):
            return ""
        return f"{self.flow.key}/{self.task_id}/{self.map_index}/{self.started!r}"

    @property
    def log_source(self) -> Source:
        if self is self.flow.callback:
            return self.flow.callback_log_source
        return self.flow.key, self.task_id, self.map_index, self.number

    @property
    def keeps_rendered(self) -> bool:
        return self.is_stored or (self.flow.host.has_page and self.map_index < _SHOWN_INDEXES)

    def keep_rendered(self, values: Mapping[str, Any]) -> None:
        self.rendered = shown_values(values)

    @property
    def clock(self) -> Clock:
        return self.flow.host.clock

    @property
    def other_runs(self) -> RunsOfHost:
        self._refuse_if_stopped()
        return RunsOfHost(self)

    def waited(self, across_tries: bool) -> float:
        now = self.flow.host.elapsed()
        if self.waiting_since is None:
            self.waiting_since = now - (time() - self.started)
        since, earlier = self.waiting_since, self.previous
        while across_tries and earlier and earlier.number > self.instance.cleared_at:
            since = since if earlier.waiting_since is None else earlier.waiting_since
            earlier = earlier.previous
        return now - since

    def mapped_items(self) -> Sequence[Any] | None:
        return self.instance.mapped_items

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

    def summaries(self) -> list[InstanceSummary]:
        return self.flow.summaries()

    def run_state(self) -> DagRunState:
        return self.flow.bus.run_state

    def previous_success(self) -> RunInfo | None:
        return self.flow.host.runs.success_before(self.flow.info)

    def xcom_push(self, key: str, value: Any) -> None:
        flow = self.flow
        if type(value) not in ATOMS or type(value) is bytes:
            value = flow.dialect.store_value(value)
        data = None
        if flow.bus.journal:
            self.unsaved = self.unsaved or {}
            data, value = flow.bus.journal.round_trip(key, value, self.unsaved)
        xcoms, unsaved = self.xcoms, self.unsaved
        self._refuse_if_stopped()
        if self.is_over:
            raise AsyncflowError(f"The try of {self.describe()} is over, so it can push no XCom.")
        xcoms[key] = value
        if data is not None and unsaved is not None:
            unsaved[key] = data
        if flow.dialect.pull_searches_all_tasks:
            flow.pushers.setdefault(key, []).append(self.instance)

    def forget_xcoms(self) -> None:
        self.xcoms = {}
        self.unsaved = None if self.unsaved is None else {}

    def xcom_pull(
        self,
        task_id: str | None,
        key: str,
        dag_id: str | None = None,
        run_id: str | None = None,
        include_prior_dates: bool = False,
        indexes: Collection[int] | None = None,
    ) -> dict[int, Any]:
        self._refuse_if_stopped()
        flow = self.flow
        if dag_id or run_id or include_prior_dates or not flow.instances:
            runs, dag_id = flow.host.runs, dag_id or flow.info.dag_id
            earlier = runs.ids_before(dag_id, flow.info.logical_time) if include_prior_dates else ()
            run_ids = chain([run_id or flow.info.run_id], earlier)
            pulls = (runs.pull(dag_id, each, task_id, key, indexes) for each in run_ids)
            found = next(filter(None, pulls), {})
        else:
            found = flow.pull(task_id, key, indexes)
        return {index: copy_for_use(value) for index, value in found.items()}

    @asynccontextmanager
    async def standing_aside(self) -> AsyncIterator[None]:
        claim, self.claim = self.claim, ()
        slots.release(claim)
        yield
        self.claim = await self.instance.await_slots(claim)

    def skip(self, task_ids: Iterable[str], reason: str) -> None:
        self._refuse_if_stopped()
        self.skips += ((list(task_ids), reason),)

    def resource(self, name: str) -> Any:
        own = self.flow.info.resources
        if own.get(name) is LOST:
            raise AirflowFailException(f"It needs {loss_of(name)}")
        return own[name] if name in own else self.flow.host.resources[name]

    def outcomes(self, task_id: str) -> list[Outcome[Any]]:
        self._refuse_if_stopped()
        self.flow.info.dag.get_task(task_id)
        return self.flow.instance_of(task_id).outcomes()

    def asset_updates(self, keys: Collection[str]) -> list[AssetUpdate]:
        self._refuse_if_stopped()
        return self.flow.host.assets.since(keys, 0)

    def emit(self, data: Any) -> None:
        self._refuse_if_stopped()
        flow = self.flow
        if data is None:
            raise ArgumentError("ti.emit() needs something other than None.")
        data = as_json_data(data, flow.info.secrets)

        def publish() -> None:
            if self.ended is None and not (self.interruption or self.instance.is_detached):
                flow.bus.emit(self.instance, data)

        if threading.get_ident() == flow.host.loop_thread:
            publish()
        else:
            flow.loop.call_soon_threadsafe(publish)

    async def receive_signal(self, *, is_last_call: bool) -> list[Any]:
        return await self.flow.host.signals.receive(self, is_last_call)

    def signal_sent(self, name: str, map_index: int) -> list[Any]:
        return self.flow.host.signals.sent(self.flow, name, map_index)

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
                if journal := self.flow.bus.journal:
                    from asyncflow.engine.durable.logs import LogSaver

                    self.log_saver = LogSaver(journal, self.log_source)
                self.log = TryLog(info.secrets, partial(self._on_entry, source))
            return self.log

    def _on_entry(self, source: tuple[str, str, str, int, int], entry: LogEntry) -> None:
        if self.log_saver:
            self.log_saver.add(entry)
        self.flow.host.on_output(source, entry)

    def flush_log(self) -> None:
        if self.log:
            self.log.flush()
            if self.log_saver:
                self.log_saver.catch_up(self.log)

    def write_log(self, level: str, text: str) -> bool:
        # Code that a finished task left running has become the host's. A stopped task's has not.
        if self.is_over and not self.interruption:
            return False
        (self.log or self.open_log()).write(level, text)
        return True
