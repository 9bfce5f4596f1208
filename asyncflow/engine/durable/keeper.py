"""Whose run is whose: creating stored runs, adopting them, and mirroring those of others.

A run has one owner at a time, who alone writes it. For any other run the engine has a mirror: a
flow that is filled from the store and never starts. A mirror becomes the real thing in place, so
a `Run` goes on working when its run is adopted.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from asyncflow.core.errors import RunNotFound
from asyncflow.core.states import DagRunState
from asyncflow.engine.durable import restoring
from asyncflow.engine.durable.assets import StoredAssetLog
from asyncflow.engine.durable.inputs import info_of, pack_inputs
from asyncflow.engine.durable.journal import Journal
from asyncflow.engine.durable.lookout import Lookout
from asyncflow.engine.durable.requests import Requests
from asyncflow.engine.durable.restoring import Saved
from asyncflow.engine.durable.signals import StoredSignals
from asyncflow.engine.flow import Flow
from asyncflow.engine.leaving import abandon, suspend
from asyncflow.engine.program import Program
from asyncflow.engine.stopping import Stop
from asyncflow.engine.subscribers import logger
from asyncflow.graph.dag import DAG
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store import writes
from asyncflow.store.database import Connection
from asyncflow.store.graphs import outline_of, snapshot_of
from asyncflow.store.rows import RunRow
from asyncflow.store.store import Store

if TYPE_CHECKING:
    from asyncflow.engine.host import Host

T = TypeVar("T")
Condition = Callable[[Connection], bool]
"""It is asked in the commit that would make a run."""


class Keeper:
    def __init__(self, host: Host, store: Store, resumes: bool, lease: float) -> None:
        self.host = host
        self.store = store
        self.lookout = Lookout(self, resumes)
        self.requests = Requests(self)
        self.signals = StoredSignals(self)
        self.assets = StoredAssetLog(self)
        self.journal = Journal(store, lease, self.lookout.on_change, self._let_go)
        self.owner = self.journal.writer.owner
        self._flows: WeakValueDictionary[int, Flow] = WeakValueDictionary()
        self.mirrors: WeakValueDictionary[int, Flow] = WeakValueDictionary()
        """Those of unfinished runs, which are kept up to date."""
        self._owned: set[Flow] = set()
        """Until it is on disk that they have been given up."""
        self.abandoned: set[Flow] = set()
        """Those that it let go of for want of a lease, and has yet to see to their end."""
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def open(self) -> None:
        self.host.limits.make_shared = self.journal.leases.limit
        if self.store.database.is_shared:
            self.journal.on_doubt()  # Its first commit takes its lease.
        await self.lookout.look()

    async def close(self) -> None:
        self.lookout.on_change()
        try:
            await self.journal.close(max(self.host.cleanup_timeout, 1))
        finally:
            for flow in list(self.mirrors.values()):
                flow.is_suspended = flow.bus.run_state is not DagRunState.HELD
                flow.retire()
            self.abandoned.clear()
            self.store.close()

    def shielded(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """A run that is ours must be started or given up, even if its caller is cancelled."""
        task = self.host.in_background(coroutine, "A write to the store")
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return asyncio.shield(task)

    def lock(self, dag_id: str, run_id: str) -> asyncio.Lock:
        """Held while a run is read, or changes hands."""
        return self._locks.setdefault((dag_id, run_id), asyncio.Lock())

    def update(self, key: int, **columns: Any) -> None:
        self.journal.write(partial(writes.update_run, run=key, **columns))

    def _insertion(
        self, info: RunInfo, owner: str | None, condition: Condition | None
    ) -> Callable[[Connection], int | None]:
        graph, inputs = snapshot_of(info.dag), pack_inputs(self.store, info)

        def insert(db: Connection) -> int | None:
            if condition and not condition(db):
                return None
            writes.put_graph(db, *graph)
            return writes.add_run(db, info, owner, graph.hash, inputs)

        return insert

    async def enqueue(self, info: RunInfo) -> bool:
        key = await self.journal.call(self._insertion(info, None, None))
        self.lookout.on_change()
        return key is not None

    async def create(
        self, info: RunInfo, program: Program, condition: Condition | None
    ) -> Flow | None:
        """Returns once the run is on disk, or `None` if its id is taken or `condition` fails."""
        try:
            insert = self._insertion(info, self.owner, condition)
            async with self.lock(info.dag_id, info.run_id):
                if (key := await self.journal.call(insert)) is None:
                    return None
                flow = self._flows[key] = Flow(self.host, info, program)
                flow.key, flow.claimant = key, info.dag
                self.own(flow)
                self._begin(flow)
                return flow
        finally:
            self.host.gate.queued.discard(info)

    def own(self, flow: Flow) -> None:
        flow.bus.journal, flow.bus.settled = self.journal, self.journal.settled
        self.mirrors.pop(flow.key, None)
        self._owned.add(flow)
        self.abandoned.discard(flow)

    def _let_go(self, is_lost: bool) -> None:
        """Each becomes a mirror, and is adopted again like any run whose engine has crashed."""
        for flow in list(self._owned):
            if is_lost or not (flow.is_ending or flow.is_passive):
                self._owned.discard(flow)
                abandon(flow)
                self.abandoned.add(flow)
                self.mirrors[flow.key] = flow
        self.host.lapses.notify(None)

    def _begin(self, flow: Flow) -> None:
        flow.begin()
        if not self.host.is_open:
            suspend(flow)

    async def give_up(self, flow: Flow) -> None:
        """Leave the run to whoever wants it, with all that it did on disk."""
        if flow not in self._owned:
            return
        flow.bus.journal = None
        self.journal.note_release(flow)
        if flow.info.ended is None:
            self.mirrors[flow.key] = flow
        try:
            await self.journal.committed()
        finally:
            if not flow.bus.journal:
                self._owned.discard(flow)

    async def find(
        self,
        dag_id: str,
        run_id: str,
        dag: DAG | None = None,
        resources: Mapping[str, Any] | None = None,
    ) -> Flow | None:
        """With a `dag`, an unfinished run is adopted now, or as soon as its owner is gone.

        With `resources` a held one is judged anew, as those may be all that it lacks.
        """
        if flow := self.host.runs.get(dag_id, run_id):
            return flow
        await self.lookout.await_reach()
        if self.store.find_run(dag_id, run_id) is None:
            return None
        async with self.lock(dag_id, run_id):
            if flow := self.host.runs.get(dag_id, run_id):
                return flow
            if (row := self.store.find_run(dag_id, run_id)) is None:
                return None
            flow = self._flows.get(row.id)
            may_go_on = row.can_go_on or (resources and row.ended is None)
            if dag and may_go_on and await self.take(row):
                return await self._adopt(row.id, dag, resources or {}, force=False)
            if flow is None or (
                flow.version != row.stamp and (row.ended is None or flow.info.ended != row.ended)
            ):
                flow = await self._mirror(row.id)
            flow.claimant = dag or flow.claimant
            return flow

    async def take(self, row: RunRow) -> bool:
        if self.store.is_alive(row.owner):
            return False

        def take(db: Connection) -> bool:
            is_free = row.owner is None or self.store.database.oust(db, row.owner)
            return is_free and writes.take_run(db, row.id, self.owner, row.owner)

        return await self.journal.call(take)

    async def read_own(self, key: int) -> Saved | None:
        """A run that has just been taken. `None` if the lease has been lost since."""
        term, saved = self.journal.term, None
        try:
            found = await self.read(key)
            saved = found if (term, found.row.owner) == (self.journal.term, self.owner) else None
        finally:
            if saved is None:
                self._release(key)
        return saved

    def _release(self, key: int) -> None:
        self.journal.write(partial(writes.release_run, run=key, owner=self.owner))

    async def read(self, key: int) -> Saved:
        read = partial(restoring.read, self.store, key, self.owner)
        if (saved := await self.host.in_thread(read)) is None:
            raise RunNotFound("The run has been pruned.")
        return saved

    def fill(self, saved: Saved, dag: DAG | None) -> Flow:
        """Without a `dag` the flow gets the stored graph, and cannot run."""
        row, flow = saved.row, self._flows.get(saved.row.id)
        if dag is None:
            is_current = flow and flow.is_passive and flow.graph == row.graph
            outline = flow.info.dag if flow and is_current else outline_of(saved.shape)
        info = info_of(dag or outline, row, saved.inputs)
        if flow:
            info.add_resources(flow.info.resources)
        program = self.host.program_of(dag) if dag else Program.of(outline.plan, None)
        if flow is None:
            flow = self._flows[row.id] = Flow(self.host, info, program)
        flow.reset(info, program, is_passive=dag is None)
        flow.key, flow.version, flow.graph = row.id, row.stamp, row.graph
        flow.started, info.ended = row.started, row.ended
        restoring.restore(flow, saved)
        return flow

    async def _mirror(self, key: int) -> Flow:
        flow = self.fill(await self.read(key), None)
        flow.replay()
        del flow.bus.history[flow.bus.saved :]  # Only its owner numbers its events.
        self.settle_mirror(flow)
        return flow

    def settle_mirror(self, flow: Flow) -> None:
        if flow.info.ended is not None or flow.bus.run_state is DagRunState.HELD:
            flow.ended.set()
            self.abandoned.discard(flow)
        if flow.info.ended is None:
            self.mirrors[flow.key] = flow
        else:
            self.mirrors.pop(flow.key, None)

    async def _adopt(self, key: int, dag: DAG, resources: Mapping[str, Any], force: bool) -> Flow:
        """The run is ours already. If it cannot go on here, it is held or given up again."""
        if (saved := await self.read_own(key)) is None:
            return await self._mirror(key)
        try:
            if saved.row.ended is not None:  # It ended as we were taking it.
                return await self._leave(saved)
            info, program = info_of(dag, saved.row, saved.inputs), self.host.program_of(dag)
            info.add_resources(resources)
            info.add_resources(known.info.resources if (known := self._flows.get(key)) else {})
            self.host.check_needs(dag, program, info.resources)
            problem = restoring.lack(saved, info, program)
            if problem := problem or (None if force else restoring.objection(saved, dag)):
                logger.warning(
                    "The run %s of %s is held: %s.", saved.row.run_id, dag.dag_id, problem
                )
                return await self._leave(saved, problem)
            flow, graph = self.fill(saved, dag), snapshot_of(dag)
            flow.claimant = dag
            flow.info.add_resources(resources)
        except BaseException:
            self._release(key)
            raise
        self.own(flow)
        if graph.hash != saved.row.graph:
            self.journal.write(partial(writes.put_graph, hash=graph.hash, data=graph.data))
            self.update(key, graph=graph.hash)
        flow.replay()
        self._begin(flow)
        if saved.row.stop:
            flow.stop(Stop[saved.row.stop], saved.row.reason, is_resumed=True)
        self.requests.serve()
        return flow

    async def _leave(self, saved: Saved, held_for: str | None = None) -> Flow:
        flow = self.fill(saved, None)
        self.own(flow)
        flow.replay()
        if held_for and (flow.bus.run_state, flow.bus.run_reason) != (DagRunState.HELD, held_for):
            flow.bus.publish_run(DagRunState.HELD, held_for)
            self.journal.note_events(flow)
            self.update(flow.key, state=DagRunState.HELD, reason=held_for)
        await self.give_up(flow)
        self.settle_mirror(flow)
        return flow

    async def resume(self, flow: Flow, dag: DAG) -> None:
        """Only a hold that someone has had the chance to see is overruled."""
        async with self.lock(flow.info.dag_id, flow.info.run_id):
            flow.claimant = dag
            for row in self.store.runs("id = ? AND ended IS NULL", flow.key):
                if await self.take(row):
                    await self._adopt(row.id, dag, {}, force=row.state == DagRunState.HELD)
