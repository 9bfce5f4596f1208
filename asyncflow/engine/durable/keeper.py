"""Whose run is whose: creating stored runs, adopting them, and mirroring those of others.

A run has one owner at a time, who alone writes it. For any other run the engine has a mirror: a
flow that is filled from the store and never starts. A mirror becomes the real thing in place, so
a `Run` goes on working when its run is adopted.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from asyncflow.core.errors import AsyncflowError, RunNotFound, StoreError
from asyncflow.core.states import DagRunState
from asyncflow.engine import operations
from asyncflow.engine.durable import restoring
from asyncflow.engine.durable.journal import Journal
from asyncflow.engine.durable.restoring import Saved
from asyncflow.engine.flow import Flow
from asyncflow.engine.program import Program
from asyncflow.engine.stopping import Stop
from asyncflow.engine.subscribers import logger
from asyncflow.graph.dag import DAG
from asyncflow.graph.timetables import DataInterval
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store import writes
from asyncflow.store.graphs import outline_of, snapshot_of
from asyncflow.store.rows import RunRow, storable
from asyncflow.store.store import Store

if TYPE_CHECKING:
    from asyncflow.engine.host import Host

T = TypeVar("T")


class Keeper:
    def __init__(self, host: Host, store: Store, resumes: bool) -> None:
        self.host = host
        self.store = store
        self.journal = Journal(store, self._on_change)
        self._resumes = resumes
        self._flows: WeakValueDictionary[int, Flow] = WeakValueDictionary()
        self._mirrors: WeakValueDictionary[int, Flow] = WeakValueDictionary()
        """Those of unfinished runs, which are kept up to date."""
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._unrunnable: set[int] = set()
        self._serving: set[int] = set()
        self._changed = asyncio.Event()
        self._round: asyncio.Task[None] | None = None
        self._is_stale = False

    async def open(self) -> None:
        self.host.limits.make_shared = self.journal.leases.limit
        self.host.limits.adopt_stored_pools(self.store.pool_sizes())
        await self._adopt_orphans()

    async def close(self) -> None:
        try:
            await self.journal.close(max(self.host.cleanup_timeout, 1))
        finally:
            for flow in list(self._mirrors.values()):
                flow.is_suspended = flow.bus.run_state is not DagRunState.HELD
                flow.retire()
            self.store.close()

    def shielded(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """A run that is ours must be started or given up, even if its caller is cancelled."""
        task = self.host.in_background(coroutine, "A write to the store")
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return asyncio.shield(task)

    def _lock(self, name: object) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    async def create(self, info: RunInfo, program: Program) -> Flow | None:
        """Returns once the run is on disk, or `None` if its id is taken."""
        owner, graph = self.journal.writer.owner, snapshot_of(info.dag)
        interval = list(info.data_interval) if info.has_own_interval else None
        inputs = self.store.pack([info.conf, interval], is_secret=bool(info.conf and info.secrets))
        # A resumed run must see the same conf as this one.
        info.conf = self.store.unpack(inputs)[0] if info.conf else {}
        row = RunRow(
            0,
            info.dag_id,
            info.run_id,
            "queued",
            "",
            owner,
            0,
            info.logical_time,
            info.created,
            None,
            None,
            None,
            graph.hash,
            inputs,
        )

        def insert(db: Connection) -> int | None:
            writes.put_graph(db, *graph)
            return writes.add_run(db, row)

        async with self._lock((info.dag_id, info.run_id)):
            if (key := await self.journal.call(insert)) is None:
                return None
            flow = self._flows[key] = Flow(self.host, info, program)
            flow.key, flow.claimant = key, info.dag
            self._own(flow)
            self._begin(flow)
            return flow

    def _own(self, flow: Flow) -> None:
        flow.bus.journal = self.journal
        self._mirrors.pop(flow.key, None)

    def _begin(self, flow: Flow) -> None:
        flow.begin()
        if not self.host.is_open:
            flow.suspend()

    def save_run(self, flow: Flow) -> None:
        stop, bus = flow.stopper and flow.stopper.how, flow.bus
        columns: dict[str, Any] = {
            "state": bus.run_state,
            "reason": storable(
                flow.halted if stop and flow.halted and not bus.run_has_ended else bus.run_reason
            ),
            "started": flow.started,
            "ended": flow.info.ended,
            "stop": stop.name if stop else None,
        }
        self.journal.write(partial(writes.update_run, run=flow.key, **columns))

    async def give_up(self, flow: Flow) -> None:
        """Leave the run to whoever wants it, with all that it did on disk."""
        flow.bus.journal = None
        self.journal.write(partial(writes.update_run, run=flow.key, owner=None))
        if flow.info.ended is None:
            self._mirrors[flow.key] = flow
        await self.journal.committed()

    async def find(self, dag_id: str, run_id: str, dag: DAG | None = None) -> Flow | None:
        """With a `dag`, an unfinished run is adopted now, or as soon as its owner is gone."""
        if flow := self.host.runs.get(dag_id, run_id):
            return flow
        if self.store.find_run(dag_id, run_id) is None:
            return None
        async with self._lock((dag_id, run_id)):
            if flow := self.host.runs.get(dag_id, run_id):
                return flow
            if (row := self.store.find_run(dag_id, run_id)) is None:
                return None
            flow = self._flows.get(row.id)
            if (
                dag
                and row.ended is None
                and row.state != DagRunState.HELD
                and await self._take(row)
            ):
                return await self._adopt(row.id, dag, force=False)
            if flow is None or (
                flow.version != row.version and (row.ended is None or flow.info.ended != row.ended)
            ):
                flow = await self._mirror(row.id)
            flow.claimant = dag or flow.claimant
            return flow

    async def _take(self, row: RunRow) -> bool:
        if self.store.is_alive(row.owner):
            return False
        take = partial(
            writes.take_run, run=row.id, owner=self.journal.writer.owner, from_owner=row.owner
        )
        return await self.journal.call(take)

    async def _read(self, key: int) -> Saved:
        read = partial(restoring.read, self.store, key, self.journal.writer.owner)
        if (saved := await self.host.in_thread(read)) is None:
            raise RunNotFound("The run has been pruned.")
        return saved

    def _fill(self, saved: Saved, dag: DAG | None) -> Flow:
        """Without a `dag` the flow gets the stored graph, and cannot run."""
        row, flow = saved.row, self._flows.get(saved.row.id)
        if dag is None:
            is_current = flow and flow.is_passive and flow.graph == row.graph
            outline = flow.info.dag if flow and is_current else outline_of(saved.shape)
        conf, interval = saved.inputs if isinstance(saved.inputs, list) else ({}, None)
        info = RunInfo(
            dag or outline,
            row.run_id,
            conf,
            row.created,
            None,
            interval and DataInterval(*interval),
        )
        info.logical_time = row.logical_time
        program = self.host.program_of(dag) if dag else Program.of(outline.plan)
        if flow is None:
            flow = self._flows[row.id] = Flow(self.host, info, program)
        flow.reset(info, program, is_passive=dag is None)
        flow.key, flow.version, flow.graph, flow.started, info.ended = (
            row.id,
            row.version,
            row.graph,
            row.started,
            row.ended,
        )
        restoring.restore(flow, saved)
        return flow

    async def _mirror(self, key: int) -> Flow:
        flow = self._fill(await self._read(key), None)
        flow.replay()
        self._settle_mirror(flow)
        return flow

    def _settle_mirror(self, flow: Flow) -> None:
        if flow.info.ended is not None or flow.bus.run_state is DagRunState.HELD:
            flow.ended.set()
        if flow.info.ended is None:
            self._mirrors[flow.key] = flow
        else:
            self._mirrors.pop(flow.key, None)

    async def _adopt(self, key: int, dag: DAG, force: bool) -> Flow:
        """The run is ours already. If it cannot go on here, it is held or given up again."""
        try:
            saved = await self._read(key)
            if saved.row.ended is not None:  # It ended as we were taking it.
                return await self._leave(saved)
            self.host.check_needs(dag, self.host.program_of(dag))
            problem = None if force else restoring.objection(saved, dag)
            if not isinstance(saved.inputs, list):
                problem = f"its conf cannot be read: {saved.inputs.problem}"
            if problem:
                logger.warning(
                    "The run %s of %s is held: %s.", saved.row.run_id, dag.dag_id, problem
                )
                row = saved.row._replace(state=DagRunState.HELD, reason=problem)
                self.journal.write(
                    partial(writes.update_run, run=key, state=row.state, reason=problem)
                )
                return await self._leave(saved._replace(row=row))
            flow, graph = self._fill(saved, dag), snapshot_of(dag)
            flow.claimant = dag
        except BaseException:
            self.journal.write(partial(writes.update_run, run=key, owner=None))
            raise
        self._own(flow)
        if graph.hash != saved.row.graph:
            self.journal.write(partial(writes.put_graph, hash=graph.hash, data=graph.data))
            self.journal.write(partial(writes.update_run, run=key, graph=graph.hash))
        flow.replay()
        self._begin(flow)
        if saved.row.stop:
            flow.stop(Stop[saved.row.stop], saved.row.reason, is_resumed=True)
        return flow

    async def _leave(self, saved: Saved) -> Flow:
        flow = self._fill(saved, None)
        flow.replay()
        await self.give_up(flow)
        self._settle_mirror(flow)
        return flow

    async def resume(self, flow: Flow, dag: DAG) -> None:
        """Adopt it even if it is held. If it has a live owner, wait to inherit it."""
        async with self._lock((flow.info.dag_id, flow.info.run_id)):
            flow.claimant = dag
            for row in self.store.runs("id = ? AND ended IS NULL", flow.key):
                if await self._take(row):
                    await self._adopt(row.id, dag, force=True)

    async def operate(self, flow: Flow, request: operations.Request) -> None:
        """Have a run's owner do it, or else do it here and leave the run for its DAG's engine."""
        info = flow.info
        while True:
            if flow.bus.journal and flow in self.host.runs.active:
                if await operations.apply(flow, request):
                    return await self.journal.committed()
                continue
            async with self._lock((info.dag_id, info.run_id)):
                if flow in self.host.runs.active:
                    await flow.ended.wait()
                    continue
                if (row := self.store.find_run(info.dag_id, info.run_id)) is None:
                    raise RunNotFound("The run has been pruned.")
                if await self._take(row):
                    await self._operate_unowned(flow, request)
                    break
            if await self._ask_owner(row, request):
                break
        await self.find(info.dag_id, info.run_id, flow.claimant or self._own_dag(info.dag_id))
        self.host.watchlist.look_in(self.store)
        return None

    async def _operate_unowned(self, flow: Flow, request: operations.Request) -> None:
        try:
            saved = await self._read(flow.key)
            self._fill(saved, None)
            self._own(flow)
            flow.replay()
            has_teardowns = (
                flow.claimant or self._own_dag(flow.info.dag_id)
            ) and saved.row.state != DagRunState.HELD
            if isinstance(request, operations.Cancel) and saved.row.ended is None and has_teardowns:
                self.journal.write(
                    partial(
                        writes.update_run,
                        run=flow.key,
                        stop=Stop.CANCEL.name,
                        reason=request.reason,
                    )
                )
            else:
                await operations.apply(flow, request)
        finally:
            await self.give_up(flow)
            self._settle_mirror(flow)

    async def _ask_owner(self, row: RunRow, request: operations.Request) -> bool:
        """Returns false if the owner left without doing it."""
        number = await self.journal.call(
            partial(writes.add_request, run=row.id, request=operations.encode(request))
        )
        while True:
            changed = self._changed
            if not self.store.query("SELECT 1 FROM requests WHERE id = ?", number):
                return True
            now = self.store.find_run(row.dag_id, row.run_id)
            if (
                now is None
                or not self.store.is_alive(now.owner)
                or now.owner == self.journal.writer.owner
            ):
                return not await self.journal.call(partial(writes.drop_request, request=number))
            await changed.wait()

    def _own_dag(self, dag_id: str) -> DAG | None:
        dags = self.host.dags
        return dags[dag_id] if self._resumes and dag_id in dags else None

    def _on_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        self.journal.leases.on_outside_change()
        self._is_stale = True
        if self.host.is_open and (self._round is None or self._round.done()):
            self._round = self.host.in_background(self._catch_up())

    async def _catch_up(self) -> None:
        while self._is_stale and self.host.is_open:
            self._is_stale, began = False, self.host.loop.time()
            try:
                self.host.limits.adopt_stored_pools(self.store.pool_sizes())
                self.host.watchlist.look_in(self.store)
                self._serve_requests()
                await self._adopt_orphans()
                for flow in list(self._mirrors.values()):
                    with suppress(RunNotFound):
                        await self._try_to_find(
                            flow.key, flow.info.dag_id, flow.info.run_id, flow.claimant
                        )
            except StoreError:
                self._is_stale = True
            await asyncio.sleep(
                min(self.host.loop.time() - began, 1) * 3 + 0.01
            )  # A quarter of our time at most.

    async def _adopt_orphans(self) -> None:
        if not (self._resumes and self.host.dags):
            return
        where = "ended IS NULL AND state != 'held' AND (owner IS NULL OR owner != ?)"
        alive: dict[str | None, bool] = {}
        for key, dag_id, run_id, owner in sorted(
            self.store.query(  # ORDER BY would make SQLite scan.
                f"SELECT id, dag_id, run_id, owner FROM runs WHERE {where}",
                self.journal.writer.owner,
            )
        ):
            if owner not in alive:
                alive[owner] = self.store.is_alive(owner)
            if not alive[owner] and (dag := self._own_dag(dag_id)):
                await self._try_to_find(key, dag_id, run_id, dag)

    async def _try_to_find(self, key: int, dag_id: str, run_id: str, dag: DAG | None) -> None:
        try:
            await self.shielded(self.find(dag_id, run_id, None if key in self._unrunnable else dag))
        except (StoreError, RunNotFound):
            raise
        except AsyncflowError as error:
            self._unrunnable.add(key)
            logger.warning("The run %s of %s cannot be resumed here: %s", run_id, dag_id, error)

    def _serve_requests(self) -> None:
        ours = (
            "SELECT q.id, q.run, q.request FROM requests q JOIN runs r ON r.id = q.run "
            "WHERE r.owner = ? ORDER BY q.id"
        )
        for number, key, data in self.store.query(ours, self.journal.writer.owner):
            flow = self._flows.get(key)
            if flow and flow in self.host.runs.active and number not in self._serving:
                self._serving.add(number)
                self.host.in_background(self._serve(number, flow, operations.decode(data)))

    async def _serve(self, number: int, flow: Flow, request: operations.Request) -> None:
        try:
            is_done = await operations.apply(flow, request)
        except AsyncflowError as error:  # The asker checked it against a state that has passed.
            logger.warning("A request for %s was not carried out: %s", flow.info.run_id, error)
            is_done = True
        if is_done:
            self.journal.write(partial(writes.drop_request, request=number))
            await self.journal.committed()
        self._serving.discard(number)
