"""`Storage` for an engine with a store: creating runs, adopting them, and following others'.

A run has one owner at a time, who alone writes it. Any other run is followed: its state is filled
from the store and never starts. A followed run is adopted in place, so a `Run` goes on working.
"""

from __future__ import annotations

import asyncio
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
from asyncflow.engine.capacity.slots import Claim
from asyncflow.engine.control.requests import Request
from asyncflow.engine.control.storage import Condition, Setup, Storage, starters_context
from asyncflow.engine.program import Program
from asyncflow.engine.state.journal import LogSource
from asyncflow.engine.state.phases import FOLLOWED, OWNED, Ownership
from asyncflow.engine.state.run import Reader, RunState
from asyncflow.engine.state.saved import InstanceSnapshot
from asyncflow.engine.state.snapshot import restore
from asyncflow.engine.state.stopping import STOPPED_BY_PARENT, Stop
from asyncflow.engine.state.tries import Try
from asyncflow.engine.stored import loading
from asyncflow.engine.stored.adoption import Adoption
from asyncflow.engine.stored.assets import StoredAssetLog
from asyncflow.engine.stored.cache import StoredCache
from asyncflow.engine.stored.claims import Claims
from asyncflow.engine.stored.deadlines import StoredDeadlines
from asyncflow.engine.stored.history import StoredHistory
from asyncflow.engine.stored.inboxes import StoredInboxes
from asyncflow.engine.stored.inputs import info_of, pack_inputs
from asyncflow.engine.stored.intake import Intake
from asyncflow.engine.stored.journal import Handlers, StoreJournal
from asyncflow.engine.stored.loading import Saved
from asyncflow.engine.stored.logs import read_log
from asyncflow.engine.stored.monitor import Monitor
from asyncflow.engine.stored.orphans import Orphans
from asyncflow.engine.stored.owning import OwnedRuns
from asyncflow.engine.stored.parking import Parking
from asyncflow.engine.stored.refusals import answer_for
from asyncflow.engine.stored.requests import Requests
from asyncflow.engine.stored.retention import keep_pruning
from asyncflow.engine.stored.secrets import keep_secrets
from asyncflow.engine.stored.signals import StoredSignals
from asyncflow.engine.stored.start_order import StartOrder
from asyncflow.engine.stored.versions import Versions
from asyncflow.graph.dag import DAG
from asyncflow.graph.ids import UNBOUND
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store import queue, streams, survey, writes
from asyncflow.store.database import Connection
from asyncflow.store.graphs import Shape, outline_of, read_shape, snapshot_of
from asyncflow.store.store import Store
from asyncflow.store.vault import StoredVault
from asyncflow.store.writer import Work

T = TypeVar("T")


class Options(NamedTuple):
    """As `Engine` describes them."""

    lease: float
    resumes: bool
    history: int
    keep_runs: float | None
    runs_tasks: bool


@dataclass
class Tracking:
    """What the engine notes about a stored run that it has in memory."""

    dag: DAG | None = None
    """The DAG under which it adopts the run, should that have no owner."""
    stamp: int = -1
    """That of the row from which it was last restored."""
    outline: str = ""
    """The hash of its graph, while it has only that and no code."""
    child_cancels: tuple[asyncio.Task[None], ...] = ()
    """Its own cancel waits for them, or a command would close its engine before they end."""


class DurableStorage(Storage):
    store: Store
    signals: StoredSignals
    inboxes: StoredInboxes
    assets: StoredAssetLog
    deadlines: StoredDeadlines

    def __init__(
        self,
        setup: Setup,
        settings: tuple[Mapping[str, str], Mapping[str, str]],
        location: str | PathLike[str],
        options: Options,
    ) -> None:
        """It blocks, so it is for a thread."""
        shared = setup.shared
        self.store = store = Store(location)
        if store.database.is_shared and options.resumes:
            store.require_key()
        writer = store.database.writer(shared.loop, options.lease)
        writer.on_renewal = shared.executors.guardian.allow_until
        self.owner, self.options = writer.owner, options
        super().__init__(setup, StoredHistory(store, setup.catalog))
        self.monitor, self.requests, self.owned = Monitor(self), Requests(self), OwnedRuns(self)
        self.versions = Versions(
            self.catalog, store, self.read, self.owner, resumes=options.resumes
        )
        self.claims, self.adoption = Claims(self), Adoption(self)
        self.intake, self.parking = Intake(self, store, self.claims.wake), Parking(self)
        self.start_order = StartOrder(shared, self.claims)
        on_news = self.monitor.on_change, self.monitor.on_reconnect, self.monitor.on_enqueued
        handlers = Handlers(*on_news, self.owned.let_go, partial(answer_for, self))
        self.journal, self._orphans = StoreJournal(shared, store, writer, handlers), Orphans(shared)
        self.signals = StoredSignals(self, self.journal)
        self.inboxes, self.cache = StoredInboxes(self), StoredCache(self, self.journal)
        self.assets = StoredAssetLog(self, self.journal)
        self.deadlines = StoredDeadlines(self, store)
        on_change = partial(shared.topics.store_changes.notify, None)
        self.vault = StoredVault(store, *settings, self.journal.submit, on_change)
        self._runs: WeakValueDictionary[int, RunState] = WeakValueDictionary()
        self.tracking: WeakKeyDictionary[RunState, Tracking] = WeakKeyDictionary()
        self.followed: WeakValueDictionary[int, RunState] = WeakValueDictionary()
        """The unfinished ones among those that it does not own, which are kept up to date."""
        self._outlines: WeakValueDictionary[tuple[str, str], DAG] = WeakValueDictionary()
        self._last_outline: DAG | None = None
        self._abandoned: set[RunState] = set()
        """Those that it let go of for want of a lease, and has yet to see to their end."""

    async def open(self) -> None:
        self.shared.limits.share_through(self.journal.leases.limit)
        self.journal.start()
        await self.monitor.start()
        self.claims.start()
        if self.options.resumes and not self.shared.clock.skips:
            self.shared.in_background(self.parking.keep_up())
        if self.options.resumes:
            self.shared.in_background(self.deadlines.keep_looking())
        if (seconds := self.options.keep_runs) is not None:
            self.shared.in_background(keep_pruning(self, self.store, seconds))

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

    async def take_in_enqueued(self) -> None:
        await self.intake.drain()

    async def refresh(self) -> None:
        await self.monitor.look_at_settings()

    def on_new_dags(self) -> None:
        self.monitor.retry_unrunnable()
        self.deadlines.on_new_dags()

    async def resumed(self) -> None:
        await self.claims.has_resumed.wait()

    async def await_more_runs(self) -> bool:
        changed, dag_ids = self.monitor.changed, list(self.catalog.dags)
        if not (self.options.resumes and dag_ids and self.shared.is_open):
            return False
        await self.journal.settled()
        has_parked = await self.read(partial(queue.has_parked, self.store, dag_ids))
        await self.claims.catch_up()
        if has_parked and not self.active:
            with suppress(TimeoutError):  # A timer wakes a run with no news from outside.
                await asyncio.wait_for(changed.wait(), 1)
        return has_parked or bool(self.active)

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
        if run in self.tracking and (children := self.tracking[run].child_cancels):
            await asyncio.wait(children)

    def cancel_child(self, run: RunState, dag_id: str, run_id: str) -> None:
        """The mark shares a commit with the parent's change, so whoever adopts it stops it."""

        async def cancel() -> None:
            with suppress(AsyncflowError):  # The mark stands.
                if child := await self.look_up(dag_id, run_id, None):
                    await self.cancel(child, STOPPED_BY_PARENT)

        stop = Stop.CANCEL.name, STOPPED_BY_PARENT
        self.journal.write(partial(writes.stop_run, name=(dag_id, run_id), stop=stop))
        cancelling = self.shared.in_background(cancel(), f"The cancel of {run_id}")
        self.tracking[run].child_cancels += (cancelling,)

    def keep_secrets(self, run: RunState, texts: frozenset[str], is_sealed: bool) -> None:
        if run.bus.journal and self.shared.is_open:
            keep_secrets(self.journal, run, texts, is_sealed)

    async def release(self, run: RunState) -> None:
        await self.owned.release(run)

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
        graph = None if info.dag.version == UNBOUND else snapshot_of(info.dag)
        pack = partial(pack_inputs, self.store, info, is_unchecked=graph is None)
        new = writes.NewRun(info, owner, graph, await without_blocking(pack, fallback=self.read))
        work: Work = new if condition is None else lambda db: new(db) if condition(db) else None
        new.gives_way = self.store.database.is_shared
        key: int | None = await self.journal.call(work)
        if key is None and await self.intake.drain():
            new.gives_way = False
            key = await self.journal.call(work)
        return key

    async def enqueue(self, info: RunInfo) -> RunState | None:
        """Its state is made here, as it would be read from the store."""
        changed = self.monitor.changed
        if (key := await self.shared.shielded(self._insert(info, None, None))) is None:
            return None
        self.claims.wake()
        hash, data = (UNBOUND, b"") if info.dag.version == UNBOUND else snapshot_of(info.dag)
        if data and (hash, info.dag_id) not in self._outlines:
            await self.read(lambda: self._outline(hash, read_shape(data)))
        if run := self._runs.get(key):
            return run
        if self.is_locked(info.dag_id, info.run_id):
            return await self.find(info.dag_id, info.run_id)
        outline = self._outlines.get((hash, info.dag_id)) if data else info.dag
        if outline is None:
            return await self.find(info.dag_id, info.run_id)
        info.dag = outline
        run = self._new_state(info, Program.of(outline.plan, None), Context(), key, FOLLOWED)
        run.bus.catch_up([], DagRunState.QUEUED, info.delay_reason or writes.NOT_TAKEN)
        self.tracking[run] = Tracking(None, 0, hash)
        self.follow(run)
        if changed.is_set():  # An engine may have taken it already.
            self.monitor.look_again()
        return run

    async def create(
        self, info: RunInfo, program: Program, condition: Condition | None
    ) -> RunState | None:
        async def create() -> RunState | None:
            try:
                async with self.lock(info.dag_id, info.run_id):
                    if (key := await self._insert(info, self.owner, condition)) is None:
                        return None
                    self.begin(run := self.own_new(info, program, context, key))
                    return run
            finally:
                backlog.change(info.tenant, -1)

        context, backlog = starters_context(), self.shared.gate.backlog
        backlog.change(info.tenant, 1)
        return await self.shared.shielded(create())

    def own_new(self, info: RunInfo, program: Program, context: Context, key: int) -> RunState:
        run = self._new_state(info, program, context, key, OWNED)
        self.tracking[run] = Tracking(info.dag)
        run.keep_in(self.journal)
        self.owned.add(run)
        return run

    def begin(self, run: RunState) -> None:
        run.begin()
        if not self.shared.is_open:
            run.suspend()

    async def await_turn(self, run: RunState, claim: Claim) -> Claim:
        if (claim := await super().await_turn(run, claim)) and run.bus.key and not run.started:
            await self.start_order.wait(run, claim[0][0])
        return claim

    # Finding and adopting runs

    async def find(self, dag_id: str, run_id: str) -> RunState | None:
        if run := self.history.get(dag_id, run_id):
            return run
        if not self.claims.has_resumed.is_set():
            await self.monitor.resume_first(dag_id, run_id)
        run = await self.shared.shielded(self.look_up(dag_id, run_id, None))
        if run is None and await self.intake.drain():
            return await self.shared.shielded(self.look_up(dag_id, run_id, None))
        return run

    async def find_children(self, run: RunState) -> None:
        if not self.shared.is_open:
            return
        stored = await self.read(partial(survey.children_of, self.store, run.bus.key))
        known = {(child.info.dag_id, child.info.run_id) for child in run.children}
        for names in stored:
            if names not in known and (child := await self.find(*names)):
                await child.until_swept()
                run.add_child(child)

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
            own = dag and may_go_on and await self.versions.of(dag, row)
            if own and await self.owned.take(row):
                return await self.adoption.adopt(row.id, own, resources or {}, context, force=False)
            run = self._runs.get(row.id)
            if run is None or (
                self.tracking[run].stamp != row.stamp
                and (row.ended is None or run.info.ended != row.ended)
            ):
                run = await self.restore(await self.load(row.id), FOLLOWED)
            self.tracking[run].dag = dag or self.tracking[run].dag
            return run

    async def resume(self, run: RunState, dag: DAG | None) -> None:
        """Only a hold that someone has had the chance to see is overruled."""

        async def resume(dag: DAG, context: Context) -> None:
            async with self.lock(*place):
                self.tracking[run].dag = dag
                row = await self.read(partial(self.store.find_run, *place))
                if row and row.ended is None and await self.owned.take(row):
                    await self.adoption.adopt(
                        row.id, dag, {}, context, force=row.state == DagRunState.HELD
                    )

        place = run.info.dag_id, run.info.run_id
        if run.bus.key:
            dag = (
                dag
                or await self.current_code(run)
                or await self.read(partial(self.catalog.find, place[0]))
            )
            await self.shared.shielded(resume(dag, starters_context()))

    async def current_code(self, run: RunState) -> DAG | None:
        return await self.versions.current(run.info, self.tracking[run].dag)

    async def code_if_any(self, run: RunState) -> DAG | None:
        if not run.bus.key:
            return await super().code_if_any(run)
        with suppress(DagNotFound):
            return await self.current_code(run)
        return None

    async def load(self, key: int) -> Saved:
        saved = await self.read(partial(loading.load, self.shared, self.store, key, self.owner))
        if saved is None:
            raise RunNotFound("The run has been pruned.")
        return saved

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
            try:
                code = await self.shared.io_threads.run(partial(self._outlined, saved))
            except BaseException:
                if ownership is not FOLLOWED:
                    self.owned.give_back(row.id)
                raise
        info, program = code
        if run is None:
            starter = self.owned.starter_of(row.id)
            run = self._new_state(info, program, starter, row.id, FOLLOWED)
            self.tracking[run] = Tracking()
        info.add_resources(run.info.resources)
        if ownership is not FOLLOWED and term == self.journal.term:
            run.take_over(ownership, self.journal, context)
            self.owned.add(run)
        tracking = self.tracking[run]
        tracking.stamp, tracking.outline = row.stamp, "" if ownership is OWNED else row.graph
        await run.perform(restore(run, saved.snapshot, info, program))
        self.follow(run)
        return run

    def _outlined(self, saved: Saved) -> tuple[RunInfo, Program]:
        outline = self._outline(saved.row.graph, saved.shape)
        (info := info_of(self.store, outline, saved.row, saved.inputs)).find_secrets()
        return info, Program.of(outline.plan, None)

    def _outline(self, hash: str, shape: Shape) -> DAG:
        """Runs with one graph share it. It is for a thread."""
        outline = self._outlines.get(name := (hash, shape.dag_id)) or outline_of(shape)
        Program.of(outline.plan, None)
        self._outlines[name] = self._last_outline = outline
        return outline

    # Following runs

    def follow(self, run: RunState) -> None:
        """Keep it up to date from now on, if it is another's and unfinished."""
        if run.ownership is FOLLOWED and run.info.ended is None:
            if run.bus.key not in self.followed:  # It may have changed while it was being read.
                self.monitor.look_again()
            self.followed[run.bus.key] = run
        else:
            self.followed.pop(run.bus.key, None)
        if run.ownership is not FOLLOWED or run.is_settled:
            self._abandoned.discard(run)

    def follow_parked(self, run: RunState) -> None:
        self.tracking[run] = Tracking()
        self.follow(run)

    def follow_abandoned(self, run: RunState) -> None:
        self.tracking[run].stamp = -1
        self._abandoned.add(run)
        self.follow(run)

    def unfollow(self, run: RunState) -> None:
        self.followed.pop(run.bus.key, None)
        self._abandoned.discard(run)
