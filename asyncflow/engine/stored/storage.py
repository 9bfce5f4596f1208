"""`Storage` for an engine with a store: creating runs, adopting them, and following others'.

A run has one owner at a time, who alone writes it. Any other run is followed: its state is filled
from the store and never starts. A followed run is adopted in place, so a `Run` goes on working.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Container, Iterator, Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from asyncflow.core.errors import AsyncflowError, DagNotFound, RunNotFound, StoreError
from asyncflow.core.events import LogEntry
from asyncflow.core.states import DagRunState
from asyncflow.engine.control.catalog import Catalog
from asyncflow.engine.control.compiler import Rewrite
from asyncflow.engine.control.requests import Request
from asyncflow.engine.control.storage import STOPPED_BY_PARENT, Condition, Storage, starters_context
from asyncflow.engine.program import Program
from asyncflow.engine.state.journal import LogSource
from asyncflow.engine.state.phases import EDITED, ENDING, FOLLOWED, OWNED, Ownership
from asyncflow.engine.state.run import Reader, RunState
from asyncflow.engine.state.saved import InstanceSnapshot
from asyncflow.engine.state.shared import Shared
from asyncflow.engine.state.snapshot import restore
from asyncflow.engine.state.stopping import Stop
from asyncflow.engine.state.tries import Try
from asyncflow.engine.stored import loading
from asyncflow.engine.stored.assets import StoredAssetLog
from asyncflow.engine.stored.cache import StoredCache
from asyncflow.engine.stored.history import StoredHistory
from asyncflow.engine.stored.inboxes import StoredInboxes
from asyncflow.engine.stored.inputs import info_of, pack_inputs
from asyncflow.engine.stored.journal import Handlers, StoreJournal
from asyncflow.engine.stored.loading import Saved
from asyncflow.engine.stored.logs import read_log
from asyncflow.engine.stored.monitor import Monitor
from asyncflow.engine.stored.orphans import Orphans
from asyncflow.engine.stored.refusals import answer_for
from asyncflow.engine.stored.requests import Requests
from asyncflow.engine.stored.retention import keep_pruning
from asyncflow.engine.stored.signals import StoredSignals
from asyncflow.engine.subscribers import logger
from asyncflow.graph.dag import DAG
from asyncflow.graph.source import FileEnvironment
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store import streams, writes
from asyncflow.store.database import Connection
from asyncflow.store.graphs import outline_of, snapshot_of
from asyncflow.store.rows import RunRow
from asyncflow.store.store import Store
from asyncflow.store.vault import StoredVault

T = TypeVar("T")


class Options(NamedTuple):
    """As `Engine` describes them."""

    lease: float
    resumes: bool
    history: int
    keep_runs: float | None


@dataclass
class Tracking:
    """What the engine notes about a stored run that it has in memory."""

    dag: DAG | None = None
    """The DAG under which it adopts the run, should that have no owner."""
    stamp: int = -1
    """That of the row from which it was last restored."""
    outline: str = ""
    """The hash of its graph, while it has only that and no code."""


class DurableStorage(Storage):
    store: Store
    signals: StoredSignals
    inboxes: StoredInboxes
    assets: StoredAssetLog

    def __init__(
        self,
        shared: Shared,
        catalog: Catalog,
        rewrite: Rewrite | None,
        settings: tuple[Mapping[str, str], Mapping[str, str]],
        location: str | PathLike[str],
        options: Options,
    ) -> None:
        """It blocks, so it is for a thread."""
        self.store = store = Store(location)
        if store.database.is_shared and options.resumes:
            store.require_key()
        writer = store.database.writer(shared.loop, options.lease)
        writer.on_renewal = shared.executors.guardian.allow_until
        self.owner, self.options = writer.owner, options
        super().__init__(shared, catalog, rewrite, StoredHistory(store, catalog))
        self.monitor, self.requests = Monitor(self), Requests(self)
        on_news = self.monitor.on_change, self.monitor.on_reconnect
        handlers = Handlers(*on_news, self._let_go, partial(answer_for, self))
        self.journal, self._orphans = StoreJournal(shared, store, writer, handlers), Orphans(shared)
        self.signals = StoredSignals(self, self.journal)
        self.inboxes, self.cache = StoredInboxes(self), StoredCache(self)
        self.assets = StoredAssetLog(self, self.journal)
        on_change = partial(shared.topics.store_changes.notify, None)
        self.vault = StoredVault(store, *settings, self.journal.submit, on_change)
        self._runs: WeakValueDictionary[int, RunState] = WeakValueDictionary()
        self.tracking: WeakKeyDictionary[RunState, Tracking] = WeakKeyDictionary()
        self.followed: WeakValueDictionary[int, RunState] = WeakValueDictionary()
        """The unfinished ones among those that it does not own, which are kept up to date."""
        self._owned: set[RunState] = set()
        """Until it is on disk that they have been given up."""
        self._abandoned: set[RunState] = set()
        """Those that it let go of for want of a lease, and has yet to see to their end."""
        self._starters: OrderedDict[int, Context] = OrderedDict()
        """For the latest runs that it has let go of, should one be cleared."""

    async def open(self) -> None:
        self.shared.limits.share_through(self.journal.leases.limit)
        self.journal.start()
        await self.monitor.start()
        if (seconds := self.options.keep_runs) is not None:
            self.shared.in_background(keep_pruning(self, seconds))

    async def close(self, timeout: float) -> None:
        self.monitor.on_change()
        try:
            await self.journal.close(timeout)
        finally:
            for run in list(self.followed.values()):
                run.settle(is_closing=True)
            self._abandoned.clear()
            await self.shared.threads.run(self.store.close)

    @property
    def error(self) -> StoreError | None:
        return self.journal.error

    async def read(self, query: Callable[[], T]) -> T:
        await self.monitor.await_reach()
        return await self.shared.io_threads.run(query)

    async def call(self, work: Callable[[Connection], T]) -> T:
        return await self.journal.call(work)

    def write(self, work: Callable[[Connection], object]) -> None:
        self.journal.write(work)

    async def settled(self) -> None:
        await self.journal.settled()
        await self.assets.look_for_new()

    async def refresh(self) -> None:
        await self.monitor.look_at_settings()

    def on_new_dags(self) -> None:
        self.monitor.on_new_dags()

    async def resumed(self) -> None:
        await self.monitor.has_resumed.wait()

    async def marks_of_orphans(self) -> Container[str]:
        return await self._orphans.marks()

    def loaded(self, key: int) -> RunState | None:
        return self._runs.get(key)

    def unfinished(self) -> list[RunState]:
        return [*self.active, *self._abandoned]

    def item_reader(self, run: RunState, feed: str) -> Reader[Any] | None:
        return partial(streams.items, self.store, run.bus.key, feed)

    def instance_reader(self, run: RunState, task_id: str) -> Reader[InstanceSnapshot]:
        names = run.info.dag_id, run.info.run_id
        return partial(loading.read_instances, self.store, run.bus.key, names, task_id)

    def _new_state(
        self, info: RunInfo, program: Program, context: Context, key: int, ownership: Ownership
    ) -> RunState:
        run = self._runs[key] = RunState(self, info, program, context, key, ownership)
        run.bus.read_stored = partial(streams.events, self.store, key, (info.dag_id, info.run_id))
        return run

    def outline_hash(self, run: RunState) -> str | None:
        return self.tracking[run].outline or None if run.bus.key else None

    async def request(self, run: RunState, request: Request) -> None:
        await self.shared.shielded(self.requests.carry_out(run, request))

    async def cancel(self, run: RunState, reason: str) -> None:
        await (self.requests.cancel if run.bus.key else super().cancel)(run, reason)

    def cancel_child(self, dag_id: str, run_id: str) -> None:
        """The mark shares a commit with the parent's change, so whoever adopts it stops it."""

        async def cancel() -> None:
            with suppress(AsyncflowError):  # The mark stands.
                if child := await self.look_up(dag_id, run_id, None):
                    await self.cancel(child, STOPPED_BY_PARENT)

        stop = Stop.CANCEL.name, STOPPED_BY_PARENT
        self.journal.write(partial(writes.stop_run, name=(dag_id, run_id), stop=stop))
        self.shared.in_background(cancel(), f"The cancel of {run_id}")

    # Logs

    def whole_log(self, source: LogSource, record: Try | None) -> list[LogEntry]:
        if source[0] and (record is None or record.is_restored):
            return self.store.whole_log(source)
        return super().whole_log(source, record)

    def log_backwards(
        self, source: LogSource, record: Try, before: int
    ) -> Iterator[tuple[int, LogEntry]]:
        if source[0]:
            return self.store.log_backwards(source, before)
        return super().log_backwards(source, record, before)

    def read_log(
        self, source: LogSource, record: Try, *, follow: bool = False
    ) -> AsyncIterator[list[LogEntry]]:
        if source[0]:
            return read_log(self, self.store, source, follow)
        return super().read_log(source, record, follow=follow)

    # New runs

    async def _insert(
        self, info: RunInfo, owner: str | None, condition: Condition | None
    ) -> int | None:
        graph = snapshot_of(info.dag)
        inputs = await without_blocking(pack_inputs, self.store, info, fallback=self.read)
        new = writes.NewRun(info, owner, graph, inputs)
        if condition is None:
            return await self.journal.call(new)
        return await self.journal.call(lambda db: new(db) if condition(db) else None)

    async def enqueue(self, info: RunInfo) -> bool:
        key = await self.shared.shielded(self._insert(info, None, None))
        self.monitor.on_change()
        return key is not None

    async def create(
        self, info: RunInfo, program: Program, condition: Condition | None
    ) -> RunState | None:
        async def create() -> RunState | None:
            try:
                async with self.lock(info.dag_id, info.run_id):
                    if (key := await self._insert(info, self.owner, condition)) is None:
                        return None
                    run = self._new_state(info, program, context, key, OWNED)
                    self.tracking[run] = Tracking(info.dag)
                    run.keep_in(self.journal)
                    self._owned.add(run)
                    self._begin(run)
                    return run
            finally:
                queued.discard(info)

        context, queued = starters_context(), self.shared.gate.queued
        queued.add(info)
        return await self.shared.shielded(create())

    def _begin(self, run: RunState) -> None:
        run.begin()
        if not self.shared.is_open:
            run.suspend()

    # Finding and adopting runs

    async def find(self, dag_id: str, run_id: str) -> RunState | None:
        if run := self.history.get(dag_id, run_id):
            return run
        await self.monitor.resume_first(dag_id, run_id)
        return await self.shared.shielded(self.look_up(dag_id, run_id, None))

    async def join(self, dag: DAG, run_id: str, resources: Mapping[str, Any]) -> RunState | None:
        finding = self.look_up(dag.dag_id, run_id, dag, resources, starters_context())
        if (run := await self.shared.shielded(finding)) and resources:
            run.info.add_resources(resources)
        return run

    async def look_up(
        self,
        dag_id: str,
        run_id: str,
        dag: DAG | None,
        resources: Mapping[str, Any] | None = None,
        context: Context | None = None,
    ) -> RunState | None:
        """With a `dag`, an unfinished run is adopted now, or as soon as its owner is gone.

        With `resources` a held one is judged anew, as those may be all that it lacks.
        """
        if run := self.history.get(dag_id, run_id):
            return run
        async with self.lock(dag_id, run_id):
            if run := self.history.get(dag_id, run_id):
                return run
            if (row := await self.read(partial(self.store.find_run, dag_id, run_id))) is None:
                return None
            may_go_on = row.can_go_on or (resources and row.ended is None)
            if dag and may_go_on and await self.take(row):
                return await self._adopt(row.id, dag, resources or {}, context, force=False)
            run = self._runs.get(row.id)
            if run is None or (
                self.tracking[run].stamp != row.stamp
                and (row.ended is None or run.info.ended != row.ended)
            ):
                run = await self.restore(await self._load(row.id), FOLLOWED)
            self.tracking[run].dag = dag or self.tracking[run].dag
            return run

    async def resume(self, run: RunState, dag: DAG | None) -> None:
        """Only a hold that someone has had the chance to see is overruled."""

        async def resume(dag: DAG, context: Context) -> None:
            async with self.lock(*place):
                self.tracking[run].dag = dag
                row = await self.read(partial(self.store.find_run, *place))
                if row and row.ended is None and await self.take(row):
                    await self._adopt(row.id, dag, {}, context, force=row.state == DagRunState.HELD)

        place = run.info.dag_id, run.info.run_id
        if run.bus.key:
            dag = (
                dag
                or await self.code_for(run)
                or await self.read(partial(self.catalog.find, place[0]))
            )
            await self.shared.shielded(resume(dag, starters_context()))

    def own_dag(self, dag_id: str) -> DAG | None:
        """The DAG, if this engine resumes its runs unasked."""
        return self.catalog.dags.get(dag_id) if self.options.resumes else None

    async def code_for(self, run: RunState) -> DAG | None:
        """The DAG, as it is now, under which this engine would adopt the run."""
        if not (self.tracking[run].dag or self.own_dag(run.info.dag_id)):
            await self.catalog.refresh(run.info.dag_id)
        if dag := self.tracking[run].dag or self.own_dag(run.info.dag_id):
            return await self.catalog.current(dag)
        self.catalog.refuse_if_missing(run.info.dag_id, run.info.dag.fileloc)
        return None

    async def code_if_any(self, run: RunState) -> DAG | None:
        with suppress(DagNotFound):
            return await self.code_for(run)
        return None

    async def take(self, row: RunRow) -> bool:
        if row.owner is not None and await self.read(partial(self.store.is_alive, row.owner)):
            return False

        def take(db: Connection) -> bool:
            is_free = row.owner is None or self.store.database.oust(db, row.owner)
            return is_free and writes.take_run(db, row.id, self.owner, row.owner)

        return await self.journal.call(take)

    async def _load(self, key: int) -> Saved:
        saved = await self.read(partial(loading.load, self.shared, self.store, key, self.owner))
        if saved is None:
            raise RunNotFound("The run has been pruned.")
        return saved

    async def load_taken(self, key: int) -> Saved | None:
        """A run that has just been taken. `None` if the lease has been lost since."""
        term, saved = self.journal.term, None
        try:
            found = await self._load(key)
            saved = found if (term, found.row.owner) == (self.journal.term, self.owner) else None
        finally:
            if saved is None:
                self._give_back(key)
        return saved

    def _give_back(self, key: int) -> None:
        self.journal.write(partial(writes.release_run, run=key, owner=self.owner))

    async def restore(
        self,
        saved: Saved,
        ownership: Ownership,
        code: tuple[RunInfo, Program] | None = None,
        context: Context | None = None,
    ) -> RunState:
        """Without `code` the run gets the outline of its stored graph, and cannot run."""
        row, term = saved.row, self.journal.term
        run = self._runs.get(row.id)
        if code is None:
            known = run.info.dag if run and self.tracking[run].outline == row.graph else None
            try:
                code = await self.shared.io_threads.run(
                    partial(_outlined, self.store, saved, known)
                )
            except BaseException:
                if ownership is not FOLLOWED:
                    self._give_back(row.id)
                raise
        info, program = code
        if run is None:
            starter = self._starters.get(row.id) or Context()
            run = self._new_state(info, program, starter, row.id, FOLLOWED)
            self.tracking[run] = Tracking()
        info.add_resources(run.info.resources)
        if ownership is not FOLLOWED and term == self.journal.term:
            run.take_over(ownership, self.journal, context)
            self._owned.add(run)
        tracking = self.tracking[run]
        tracking.stamp, tracking.outline = row.stamp, "" if ownership is OWNED else row.graph
        await run.perform(restore(run, saved.snapshot, info, program))
        self._follow(run)
        return run

    def _follow(self, run: RunState) -> None:
        if run.ownership is FOLLOWED and run.info.ended is None:
            self.followed[run.bus.key] = run
        else:
            self.followed.pop(run.bus.key, None)
        if run.ownership is not FOLLOWED or run.ended.is_set():
            self._abandoned.discard(run)

    async def _adopt(
        self,
        key: int,
        dag: DAG,
        resources: Mapping[str, Any],
        context: Context | None,
        *,
        force: bool,
    ) -> RunState:
        """The run is ours already. If it cannot go on here, it is held or given up again."""
        term = self.journal.term
        with FileEnvironment.preferring(dag.environment):
            saved = await self.load_taken(key)
        if saved is None:
            return await self.restore(await self._load(key), FOLLOWED)
        row = saved.row
        try:
            if row.ended is not None and row.owed is None:  # It ended as we were taking it.
                return await self._leave(saved, None)
            await self.compiler.prepare(dag)
            info = await self.read(partial(info_of, self.store, dag, row, saved.inputs))
            info.add_resources(resources)
            info.add_resources(known.info.resources if (known := self._runs.get(key)) else {})
            program = self.compiler.program_for(dag, info.resources)
            problem = await self.read(partial(loading.problem_with, saved, info, program, force))
            if term != self.journal.term:
                return await self.restore(await self._load(key), FOLLOWED)
            if problem and row.ended is None:
                logger.warning("The run %s of %s is held: %s.", row.run_id, dag.dag_id, problem)
                return await self._leave(saved, problem)
        except BaseException:
            self._give_back(key)
            raise
        run = await self.restore(saved, OWNED, (info, program), context)
        self.tracking[run].dag = dag
        if run.ownership is OWNED and row.ended is not None:
            run.resume_end()
        elif run.ownership is OWNED:
            if snapshot_of(dag).hash != row.graph:
                self.journal.note_dag(key, dag)
            self._begin(run)
            if row.stop:
                run.stop(Stop[row.stop], row.reason, is_resumed=True)
            self.requests.begin(
                each for each in saved.requests if each[1:3] == (dag.dag_id, row.run_id)
            )
        return run

    async def _leave(self, saved: Saved, held_for: str | None) -> RunState:
        run, held = await self.restore(saved, EDITED), DagRunState.HELD
        if held_for and run.bus.journal and (saved.row.state, saved.row.reason) != (held, held_for):
            run.hold(held_for)
            self.journal.update_run(run.bus.key, state=held, reason=held_for)
        await self.release(run)
        return run

    # Letting go of runs

    async def release(self, run: RunState) -> None:
        if run.ownership is FOLLOWED:
            return
        was_edited = run.ownership is EDITED
        self.journal.note_release(run.bus)
        run.follow()
        if run.context:
            self._starters[run.bus.key] = run.context
            if len(self._starters) > self.options.history:
                self._starters.popitem(last=False)
        try:
            await self.journal.committed()
        finally:
            if run.ownership is FOLLOWED:
                self._owned.discard(run)
        if was_edited:
            run.settle()
        self._follow(run)

    def _let_go(self, is_lost: bool) -> None:
        """Each is followed, and is adopted again like any run whose engine has crashed."""
        for run in list(self._owned):
            run.finish_sweeps()
            if is_lost or (run.ownership is OWNED and run.phase is not ENDING):
                self.abandon(run)
        self.shared.topics.lapses.notify(None)

    def abandon(self, run: RunState) -> None:
        self._owned.discard(run)
        if run.bus.journal:
            for instance in run.graph.everyone():
                instance.postpone_unbegun_try()
            self.journal.note_release(run.bus)
            self.journal.gather()
        run.abandon()
        self.tracking[run].stamp = -1
        self._abandoned.add(run)
        self._follow(run)

    def unfollow(self, run: RunState) -> None:
        self.followed.pop(run.bus.key, None)
        self._abandoned.discard(run)


def _outlined(store: Store, saved: Saved, outline: DAG | None) -> tuple[RunInfo, Program]:
    outline = outline or outline_of(saved.shape)
    return info_of(store, outline, saved.row, saved.inputs), Program.of(outline.plan, None)
