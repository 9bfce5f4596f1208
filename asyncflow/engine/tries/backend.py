"""The engine's side of `Backend`: what a try's code, or one of its callbacks, may ask for."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain
from queue import SimpleQueue
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec import Struct

from asyncflow.core.blocking import WouldBlock
from asyncflow.core.copying import copier_for, copy_for_use
from asyncflow.core.errors import (
    AirflowFailException,
    AirflowTaskTimeout,
    ArgumentError,
    AsyncflowError,
    InputError,
)
from asyncflow.core.states import FINISHED, RUNNING
from asyncflow.core.values import ATOMS
from asyncflow.engine.capacity import slots
from asyncflow.engine.capacity.subtasks import Subtasks
from asyncflow.engine.control.resources import loss_of
from asyncflow.engine.control.storage import Storage
from asyncflow.engine.state.phases import SUSPENDING
from asyncflow.engine.state.renewal import renewed
from asyncflow.engine.state.tries import RunningTry, Try, process_mark
from asyncflow.engine.tries.logs import PublishedLog
from asyncflow.executors.local import render_for_show, run_callbacks
from asyncflow.graph.inputs import validated
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.graph.task import Task
from asyncflow.runtime.backend import InstanceSummary, Source, current_try
from asyncflow.runtime.calls import Caught, caught, unwrap, without_blocking
from asyncflow.runtime.context import Context
from asyncflow.runtime.log import masked_result
from asyncflow.runtime.progress import as_json_data
from asyncflow.runtime.rendering import shown_values
from asyncflow.runtime.run_info import LOST, RunInfo
from asyncflow.runtime.secrets import secrets_within
from asyncflow.runtime.secrets.registry import SecretGroup, registry
from asyncflow.runtime.state import DurableShelf, Overlay, Shelf

if TYPE_CHECKING:
    from asyncflow.core.events import AssetUpdate
    from asyncflow.core.outcomes import Outcome
    from asyncflow.core.states import DagRunState
    from asyncflow.engine.control.watches import Watch
    from asyncflow.engine.program import Step
    from asyncflow.engine.state.instance import Instance
    from asyncflow.engine.state.journal import LogSource
    from asyncflow.engine.state.run import RunState
    from asyncflow.engine.state.shared import Shared
    from asyncflow.engine.tries.other_runs import LocalRuns
    from asyncflow.engine.tries.remote import Remote
    from asyncflow.executors.messages import Carried
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.guardian import Guardian
    from asyncflow.runtime.log import TryLog
    from asyncflow.runtime.vault import Vault
    from asyncflow.runtime.waiting import Clock

T = TypeVar("T")
_SHOWN_INDEXES = 1000
"""Past this, keeping rendered fields for a page alone would slow a wide fan by half."""


class LocalBackend(Struct, RunningTry, eq=False):
    """By itself it serves a callback, which may use the engine though its try has been stopped."""

    instance: Instance
    record: Try
    shared: Shared
    storage: Storage
    run: RunInfo
    """A clear may give the run a newer DAG. A try that is under way keeps its own."""
    step: Step
    claim: slots.Claim = ()
    holds_thread: bool = False
    subtasks: Subtasks | None = None
    watch: Watch | None = None
    remote: Remote | None = None
    carried: Carried | None = None
    """What its operator and its context have brought back from a worker."""
    depends_on_state: bool = False
    """A replay may read other values than it has: it has stored one, or used an asset's."""
    is_over: bool = False
    reported_state: DagRunState | None = None
    """The end that a DAG's callback is for. The run may have been cleared since."""
    _task: Task | None = None
    _context: Context | None = None

    __repr__ = object.__repr__  # Not all its fields, among which are secrets.

    @classmethod
    def of(cls, run: RunState, instance: Instance, record: Try) -> Self:
        storage: Any = run.storage
        return cls(instance, record, run.shared, storage, instance.graph.info, instance.step)

    @property
    def owner(self) -> RunState:
        """Code that a task has left running may still have its try, and must not keep its run."""
        if (run := self.instance.graph.run()) is None:
            raise AsyncflowError(f"The run {self.run.run_id} has ended, and this try with it.")
        return run

    @property
    def load(self) -> DAG:
        """A call runs code of its caller's load."""
        top: Any = self
        while (caller := top.instance.caller) and caller.attempt:
            top = caller.attempt
        dag: DAG = top.step.task.dag
        return dag

    def is_of(self, graph: object) -> bool:
        return self.instance.graph is graph

    @property
    def is_stopped(self) -> bool:
        return False

    def refuse_if_stopped(self) -> None:
        """A callback is never refused."""

    def suspend_with(self, shared: object) -> BaseException | None:
        if shared is not self.shared or self.owner.phase is not SUSPENDING:
            return None
        if self.instance.attempt is not self or not self.instance.open_try:
            return None
        self.instance.suspend(interrupt=True)
        return self.record.interruption or asyncio.CancelledError()

    def for_callbacks(self) -> LocalBackend:
        """One that is not refused though its try has been stopped."""
        return self

    def count_as_interrupted(self) -> None:
        """Only a try can be."""

    def cancel_subtasks(self) -> None:
        if self.subtasks:
            self.subtasks.cancel()

    async def call_back(self, callbacks: Any, *args: Any) -> None:
        token = current_try.set(self)
        await run_callbacks(callbacks, *args)
        current_try.reset(token)
        if self.record.log:
            self.record.log.flush()

    # What it is

    @property
    def number(self) -> int:
        return self.record.number

    @property
    def forgiven(self) -> int:
        return self.instance.forgiven

    @property
    def pauses(self) -> int:
        return self.record.pauses

    @property
    def task_id(self) -> str:
        return self.instance.node.task_id

    @property
    def map_index(self) -> int:
        return self.instance.map_index

    @property
    def is_stored(self) -> bool:
        return self.instance.graph.bus.journal is not None

    @property
    def keeps_rendered(self) -> bool:
        if self.instance.graph.bus.journal:
            return True
        return self.shared.topics.has_page and self.map_index < _SHOWN_INDEXES

    @property
    def process_mark(self) -> str:
        key = self.instance.graph.bus.key
        if not (key or self.step.executor or self.step.isolates_callbacks):
            return ""
        task_id = self.run.first_id(self.task_id)
        return process_mark(key, task_id, self.map_index, self.record.started)

    @property
    def guardian(self) -> Guardian | None:
        return self.shared.executors.guardian if self.is_stored else None

    @property
    def clock(self) -> Clock:
        return self.shared.clock

    @property
    def context(self) -> Context:
        if self._context is None:
            self._context = Context(self)
        return self._context

    @property
    def task(self) -> Task:
        if self._task is None:
            definition = self.step.task
            if definition.operator_class is not type(definition):
                # What its callbacks get, should its mapped operator fail to be built.
                self._task = Task.copy_for_try(definition, self.context)
            try:
                self._task = definition.copy_for_try(self.context)
                self.fill_in(self._task)
            except WouldBlock:
                self._task = None
                raise
        return self._task

    @property
    def own_task(self) -> Task:
        """Its copy of the operator if it has needed one, or else the DAG's."""
        return self._task or self.step.task

    @property
    def operator(self) -> Task | None:
        return self._task

    def use_callbacks(self, names: dict[str, list[str]]) -> None:
        self.record.callbacks = names
        self.shared.loop.call_soon_threadsafe(self.instance.save)  # They are due after a crash too.

    def use_timeout(self, seconds: float) -> None:
        """Only a try has one."""

    def add_outlets(self, outlets: list[Any]) -> None:
        """Only a try has any."""

    def inheriting(self, other: LocalBackend) -> Self:
        """With the code, the operator and the context that the other has."""
        self.run, self.step = other.run, other.step
        self._task, self.carried = other.operator, other.carried
        if other._context is not None:
            self.context.update(other.context.additions())
        if other.remote and other.carried and not other.operator:
            with suppress(Exception):
                other.remote.fill_in(self.task)
        return self

    def fill_in(self, task: Task) -> None:
        """Make a fresh copy of the operator look like the one that the try ran on."""
        record = self.record
        ran_elsewhere = self.step.executor or (
            record.is_restored and (record.interruption or record.ended)
        )
        if self.step.bare or (ran_elsewhere and record is self.instance.last_try):
            render_for_show(self.step, task, self.context)

    def describe(self) -> str:
        return f"`{self.task_id}` of {self.run.dag_id} {self.run.run_id}"

    def timed_out(self) -> AirflowTaskTimeout:
        return AirflowTaskTimeout(f"timed out after {self.step.timeout:g} s")

    # Its run

    def waited(self, across_tries: bool) -> float:
        now, record = self.shared.elapsed(), self.record
        if record.waiting_since is None:
            record.waiting_since = now - (self.instance.graph.bus.now() - record.started)
        since, earlier = record.waiting_since, record.previous
        while across_tries and earlier and earlier.number > self.instance.cleared_at:
            since = since if earlier.waiting_since is None else earlier.waiting_since
            earlier = earlier.previous
        return now - since

    def mapped_items(self) -> Sequence[Any] | None:
        return self.instance.mapped_items

    def identity(self) -> tuple[str, int | str]:
        return self.run.first_id(self.task_id), self.instance.identity()

    def own_item(self) -> Any:
        return self.instance.own_item()

    def summary(self) -> InstanceSummary:
        """A callback sees how its try ended, even if the instance has been changed since."""
        record = self.record
        state = self.instance.state if record.state is RUNNING else record.state
        times = record.started, record.ended
        return InstanceSummary(self.task_id, self.map_index, state, record.number, *times)

    def summaries(self) -> list[InstanceSummary]:
        return self.owner.graph.summaries()

    def run_state(self) -> DagRunState:
        return self.reported_state or self.instance.graph.bus.run_state

    def keep_rendered(self, values: Mapping[str, Any], sources: list[Source] | None = None) -> None:
        """A result as a source always means that of a first try, which no clear takes away."""
        above = (self.instance.graph[name] for _, kind, name in sources or () if kind == "result")
        if sources and all(e.state in FINISHED and e.cleared_at < e.try_number == 1 for e in above):
            self.record.sources = sources
        else:
            self.record.rendered = shown_values(values, self.run.secrets)

    def xcom_push(self, key: str, value: Any) -> None:
        record, dialect = self.record, self.run.dag.dialect
        data = copier = None
        if dialect.store_value:
            value = dialect.store_value(value)
        elif type(value) not in ATOMS:
            value = (copier := copier_for(value))(value)
        if journal := self.instance.graph.bus.journal:
            record.unsaved = record.unsaved or {}
            data, twin = journal.round_trip(key, value, record.unsaved)
            value, copier = twin, copier if twin is value else None
        xcoms, unsaved = record.xcoms, record.unsaved
        self.refuse_if_stopped()
        if self.is_over:
            raise AsyncflowError(f"The try of {self.describe()} is over, so it can push no XCom.")
        xcoms[key] = value
        if copier and key == RETURN_KEY:
            record.result = value, copier
        if data is not None and unsaved is not None:
            unsaved[key], record.has_new_xcoms = data, True
            if registry.holders and (held := secrets_within(data)):
                self._keep_secrets(held, is_sealed=False)  # A later reader may not know them.
            if key == RETURN_KEY:
                record.returned = masked_result(value, data, self.run.secrets)
        if dialect.pull_searches_all_tasks:
            self.instance.graph.note_push(key, self.task_id)

    def xcom_pull(
        self,
        task_id: str | None,
        key: str | None,
        dag_id: str | None = None,
        run_id: str | None = None,
        include_prior_dates: bool = False,
        indexes: Collection[int] | None = None,
    ) -> dict[int, Any]:
        self.refuse_if_stopped()
        run = self.instance.graph.run()
        if dag_id or run_id or include_prior_dates or run is None:
            history, info = self.storage.history, self.run
            dag_id = dag_id or info.dag_id
            earlier = history.ids_before(dag_id, info.logical_time) if include_prior_dates else ()
            pulls = (
                run.graph.pull(task_id, key, indexes)
                if run and (dag_id, each) == (info.dag_id, info.run_id)
                else history.pull(dag_id, each, task_id, key, indexes)
                for each in chain([run_id or info.run_id], earlier)
            )
            found = {i: self.with_own_classes(v) for i, v in next(filter(None, pulls), {}).items()}
        elif (found := run.graph.pull(task_id, key, indexes)) and run.graph.is_mixed:
            found = {index: self.with_own_classes(value) for index, value in found.items()}
        return {index: copy_for_use(value) for index, value in found.items()}

    def with_own_classes(self, value: T) -> T:
        """For a value that another load of a file may have made."""
        return renewed(value, self.load)

    def result_of(self, task_id: str) -> Any:
        graph = self.instance.graph
        source = graph.tasks[graph.plan.positions[task_id]]
        if source.node.feed:
            return copy_for_use(graph.for_reader(source.values(RETURN_KEY).get(-1)))
        if (last := source.last_try) is None or source.try_number <= source.cleared_at:
            return None
        if type(value := last.xcoms.get(RETURN_KEY)) in ATOMS:
            return value
        value, known = graph.for_reader(value) if graph.is_mixed else value, last.result
        return known[1](value) if known and known[0] is value else copy_for_use(value)

    def skip(self, task_ids: Iterable[str], reason: str) -> None:
        self.refuse_if_stopped()
        self.record.skips += ((list(task_ids), reason),)

    def resource(self, name: str) -> Any:
        own = self.owner.info.resources
        if own.get(name) is LOST:
            raise AirflowFailException(f"It needs {loss_of(name)}")
        if name not in own and name not in self.shared.resources:  # Only a called task gets here.
            raise AirflowFailException(f"It needs the resource `{name}`, which its run lacks.")
        return own[name] if name in own else self.shared.resources[name]

    def outcomes(self, task_id: str) -> list[Outcome[Any]]:
        self.refuse_if_stopped()
        return (graph := self.owner.graph).for_reader(graph[task_id].outcomes())

    def name_secrets(self, texts: frozenset[str]) -> None:
        # Those of Variables and Connections are masked already, and are not for the store.
        if self.is_stored and not texts <= self.run.named_secrets.texts:
            texts = texts.difference(*(group.texts for group in registry.lasting()))
        self._keep_secrets(texts, is_sealed=True)

    def _keep_secrets(self, texts: frozenset[str], *, is_sealed: bool) -> None:
        if not (fresh := texts - self.run.named_secrets.texts):
            return
        registry.add(SecretGroup(None, fresh), self.run.named_secrets)
        keep = partial(self.storage.keep_secrets, self.owner, fresh, is_sealed)
        if threading.get_ident() == self.shared.loop_thread:
            keep()
        elif self.shared.is_open:
            self.shared.loop.call_soon_threadsafe(keep)

    def emit(self, data: Any) -> None:
        self.refuse_if_stopped()
        if data is None:
            raise ArgumentError("ti.emit() needs something other than None.")
        data = as_json_data(data, self.run.secrets)

        if threading.get_ident() == self.shared.loop_thread:
            self._publish_progress(data)
        else:
            self.shared.loop.call_soon_threadsafe(self._publish_progress, data)

    def _publish_progress(self, data: Any) -> None:
        record, instance = self.record, self.instance
        if record.ended is None and not (record.interruption or instance.is_detached):
            instance.graph.bus.emit(instance, data)

    def can_pause(self) -> bool:
        return True

    # Only a try itself can do what follows.

    @property
    def can_call(self) -> bool:
        return False

    @property
    def streams(self) -> bool:
        return self.step.streams

    def call(
        self, factory: Any, args: Sequence[Any], kwargs: dict[str, Any], key: Any
    ) -> Coroutine[Any, Any, Any]:
        raise NotImplementedError

    async def put_item(self, item: Any) -> None:
        raise NotImplementedError

    async def sleep(self, seconds: float) -> None:
        raise NotImplementedError

    async def receive(self, name: str, model: type | None, timeout: float | None) -> list[Any]:
        raise NotImplementedError

    # Its signals

    async def receive_signal(self, *, is_last_call: bool) -> list[Any]:
        run, place = self.owner, (self.task_id, self.map_index)
        signals = self.storage.signals
        self.watch = signals.watch((self.run.dag_id, self.run.run_id, *place))
        if is_last_call:
            await signals.give_up(run, *place, self.number)
        found = await self.storage.read(partial(signals.value_for, run, *place))
        found = found and await without_blocking(self._own_copies, found)
        try:
            if model := self.step.task.signal_model:
                return [await without_blocking(validated, model, each, "signal") for each in found]
            return found
        except InputError as error:  # Its sender lacked the class.
            self.write_log("warning", f"A signal is dropped. {error}")
            await signals.drop(run, *place)
            return []

    def signal_sent(self, name: str, map_index: int) -> list[Any]:
        return self._own_copies(self.storage.signals.sent_to(self.owner, name, map_index))

    def _own_copies(self, values: list[Any]) -> list[Any]:
        return self.with_own_classes([*map(copy_for_use, values)])

    # Beyond its run

    @property
    def vault(self) -> Vault:
        self.refuse_if_stopped()
        return self.storage.vault

    @property
    def task_shelf(self) -> Shelf:
        return self._durably(self.vault.shelf) if self.is_stored else self.run.shelf

    @property
    def asset_shelf(self) -> Shelf:
        """A test of one task must not move a watermark that real runs go by."""
        shelf, self.depends_on_state = self.vault.shelf, True
        return Overlay(shelf, self.run.shelf) if self.owner.is_test else self._durably(shelf)

    def _durably(self, shelf: Shelf) -> Shelf:
        if not (journal := self.instance.graph.bus.journal):
            return shelf

        def wait() -> None:
            if threading.get_ident() != self.shared.loop_thread:
                self.on_loop(journal.settled())

        return DurableShelf(shelf, wait)

    @property
    def other_runs(self) -> LocalRuns:
        from asyncflow.engine.tries.other_runs import LocalRuns

        self.refuse_if_stopped()
        return LocalRuns(self.owner, self.step.task, self.replace_watch)

    def replace_watch(self, watch: Watch) -> None:
        old, self.watch = self.watch, watch
        if old:
            old.close()

    def previous_success(self) -> RunInfo | None:
        return self.storage.history.success_before(self.run)

    def asset_updates(self, keys: Collection[str]) -> list[AssetUpdate]:
        self.refuse_if_stopped()
        return self.storage.assets.since(keys, 0)

    # Its log

    @property
    def log_source(self) -> LogSource:
        if self.record is self.owner.callback:
            return self.owner.bus.key, "", -1, 0
        return self.owner.bus.key, self.task_id, self.map_index, self.number

    def write_log(self, level: str, text: str) -> bool:
        # Code that a finished task left running has become the host's. A stopped task's has not.
        if self.is_over and not (self.record.interruption and self.instance.graph.run()):
            return False
        (self.record.log or self._open_log()).write(level, text)
        return True

    def _open_log(self) -> TryLog:
        run, record = self.owner, self.record
        is_of_dag = record is run.callback
        place = ("", -1, 0) if is_of_dag else (self.step.task.task_id, self.map_index, self.number)
        with self.shared.lock:
            journal = run.bus.journal
            writer = journal.open_log(self.log_source) if journal else None
            record.log = record.log or PublishedLog(run, place, writer)
            return record.log

    # Its slots, threads and asyncio tasks

    async def await_slots(self, claim: slots.Claim) -> slots.Claim:
        if full := slots.take(claim):
            instance, urgency = self.instance, self.step.task.priority_weight
            lacking = [(limit, room) for limit, room in claim if limit.free < room]
            for limit, room in lacking:  # A store may yet grant one, and deny the next.
                limit.tell_when_full(room, instance)
            try:
                await self.owner.waiters.wait_for(claim, full, instance.node.weight, urgency)
            finally:
                for limit, _ in lacking:
                    limit.call_off(instance)
        return claim

    @asynccontextmanager
    async def standing_aside(self, *, wholly: bool) -> AsyncIterator[None]:
        self.claim, freed = slots.release_some(self.claim, lambda each: wholly or each[0].is_place)
        yield
        taken = await self.await_slots(freed)
        self.claim += taken

    def own_subtasks(self) -> Subtasks:
        if self.subtasks is None:
            self.subtasks = Subtasks()
        return self.subtasks

    def start_on_loop(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Caught]:
        task = self.shared.in_background(caught(coroutine), self.describe())
        task.add_done_callback(lambda _: coroutine.close())  # In case it never began.
        self.own_subtasks().track(task)
        return task

    async def in_thread(self, function: Callable[[], T], *, internal: bool = False) -> T:
        shared = self.shared
        # A try that has a thread and waits for another could wait for ever, so it takes no slot.
        claim = () if internal or self.holds_thread else shared.limits.thread
        if claim and (full := slots.take(claim)):
            await self.owner.waiters.wait_for(claim, full)
        try:
            began, job = perf_counter(), shared.threads.submit(function)
            try:
                await job.finished
            except asyncio.CancelledError:
                if not job.done:
                    job.finished = shared.loop.create_future()
                    self.own_subtasks().track(job.finished)
                raise
        finally:
            if claim:
                slots.release(claim)
        self.record.lag += perf_counter() - began - job.seconds
        result: T = job.result()
        return result

    async def off_loop(self, function: Callable[[], T]) -> T:
        return await self.shared.io_threads.run(function)

    def clean_up_later(self, function: Callable[[], object]) -> None:
        async def later() -> None:
            try:
                await asyncio.sleep(0)  # By then a downstream has begun.
            finally:
                with suppress(OSError):
                    function()

        self.shared.in_background(later(), "A clean-up")

    def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if threading.get_ident() == self.shared.loop_thread:
            coroutine.close()
            raise AsyncflowError("This call would block the loop. Await `aexecute` in its place.")
        reply: SimpleQueue[Callable[[], T]] = SimpleQueue()

        def start() -> None:
            task = self.start_on_loop(coroutine)
            task.add_done_callback(lambda _: reply.put(partial(unwrap, task)))
            if self.is_stopped:
                task.cancel()

        self.shared.loop.call_soon_threadsafe(start)
        return reply.get()()
