"""Having a stored run go on in this engine, once the engine has become its owner."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import RunNotFound, StoreError
from asyncflow.core.states import DagRunState
from asyncflow.core.values import Undecodable
from asyncflow.engine.program import Program
from asyncflow.engine.state.phases import EDITED, FOLLOWED, OWNED
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.stopping import Stop
from asyncflow.engine.stored import loading, renaming
from asyncflow.engine.stored.inputs import Checked, check_inputs, decode_inputs, info_of
from asyncflow.engine.stored.loading import Saved
from asyncflow.engine.subscribers import logger
from asyncflow.graph.dag import DAG
from asyncflow.graph.ids import UNBOUND, former_ids
from asyncflow.graph.loads import preferring
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store import queue, signals
from asyncflow.store.graphs import snapshot_of
from asyncflow.store.queue import Lane
from asyncflow.store.rows import RunRow

if TYPE_CHECKING:
    from asyncflow.engine.stored.claims import Load, Share
    from asyncflow.engine.stored.storage import DurableStorage

_AT_ONCE = 16


def _lane_of(row: RunRow) -> Lane:
    return Lane(row.dag_id, row.dag_version, row.tenant)


class Adoption:
    def __init__(self, storage: DurableStorage) -> None:
        self._storage, self._store = storage, storage.store

    async def begin_claimed(
        self,
        keys: list[int],
        shares: Mapping[Lane, Share],
        on_trouble: Callable[[Lane, int, str, Exception], None],
    ) -> Counter[Lane]:
        """One run's trouble must not keep the others back. Returns how many each lane had."""

        def read() -> list[tuple[RunRow, tuple[RunInfo, Checked] | None]]:
            return [
                (row, self._if_new(row, data, shares[_lane_of(row)].dag))
                for row, data in queue.with_inputs(self._store, keys)
                if row.owner == storage.owner
            ]

        async def go_on(row: RunRow, new: tuple[RunInfo, Checked] | None) -> None:
            dag, load, *_ = shares[lane := _lane_of(row)]
            load.newest = max(load.newest, row.id)
            left.remove(row.id)
            try:
                if not (new and self._begin_new(row, *new, load)):
                    async with storage.lock(row.dag_id, row.run_id):
                        await self.adopt(row.id, dag, {}, None, force=False, load=load)
            except RunNotFound:
                pass
            except Exception as error:
                if type(error) is not StoreError:  # Or else it is an outage.
                    on_trouble(lane, row.id, row.run_id, error)

        storage, left, term = self._storage, set(keys), self._storage.journal.term
        try:
            for share in shares.values() if keys else ():
                with suppress(Exception):  # It is raised again for each of its runs.
                    await storage.compiler.prepare(share.dag)
            found = await storage.read(read) if keys else []
            for row, new in found:
                if new and term == storage.journal.term:
                    await go_on(row, new)
            old = [row for row, _ in found if row.id in left]
            for start in range(0, len(old), _AT_ONCE):
                if storage.shared.is_open:
                    await asyncio.gather(*(go_on(r, None) for r in old[start : start + _AT_ONCE]))
        finally:
            for key in left:
                storage.owned.give_back(key)
        return Counter(_lane_of(row) for row, _ in found)

    def _if_new(self, row: RunRow, data: bytes | None, dag: DAG) -> tuple[RunInfo, Checked] | None:
        """One that has never begun has nothing more to be read. It blocks."""
        if row.events or row.version:
            return None
        # Whatever is wrong with it, adopting it will say.
        with preferring(dag), suppress(Exception):
            if not isinstance(inputs := decode_inputs(self._store, data), Undecodable):
                info = info_of(self._store, dag, row, inputs)
                checked = check_inputs(self._store, info, inputs)
                if checked.refusal or not loading.lack_of_input(info):
                    return info, checked
        return None

    def _begin_new(self, row: RunRow, info: RunInfo, checked: Checked, load: Load) -> bool:
        """False if someone here is looking at it, whose `Run` must become the real one."""
        storage = self._storage
        if storage.loaded(row.id) or storage.is_locked(row.dag_id, row.run_id):
            return False
        try:
            program = storage.compiler.program_for(info.dag, ())
        except BaseException:
            storage.owned.give_back(row.id)
            raise
        self._begin(storage.own_new(info, program, Context(), row.id), row, checked, load)
        return True

    async def adopt(
        self,
        key: int,
        dag: DAG,
        resources: Mapping[str, Any],
        context: Context | None,
        *,
        force: bool,
        load: Load | None = None,
    ) -> RunState:
        """If it cannot go on here, it is held or given up again."""
        storage, term = self._storage, self._storage.journal.term
        with preferring(dag):
            saved = await storage.owned.load_taken(key)
        if saved is None:
            return await storage.restore(await storage.load(key), FOLLOWED)
        row, known = saved.row, storage.loaded(key)

        def judge() -> tuple[RunInfo, Checked, dict[str, str]]:
            info = info_of(self._store, dag, row, saved.inputs)
            info.add_resources(resources)
            info.add_resources(known.info.resources if known else {})
            return info, check_inputs(self._store, info, saved.inputs), renaming.due(saved, dag)

        try:
            if row.ended is not None and row.owed is None:  # It ended as we were taking it.
                return await self._leave(saved, None)
            await storage.compiler.prepare(dag)
            with preferring(dag):
                info, checked, names = await storage.read(judge)
            program = storage.compiler.program_for(dag, info.resources)
            problem = (
                None if checked.refusal else await self._problem(saved, info, program, force, names)
            )
            if term != storage.journal.term:
                return await storage.restore(await storage.load(key), FOLLOWED)
            if problem and row.ended is None:
                logger.warning("The run %s of %s is held: %s.", row.run_id, dag.dag_id, problem)
                return await self._leave(saved, problem)
            if names and not problem:
                work = await storage.read(partial(renaming.work, self._store, row, names, info))
                await storage.call(work)
                return await self.adopt(key, dag, resources, context, force=force, load=load)
        except BaseException:
            storage.owned.give_back(key)
            raise
        run = await storage.restore(saved, OWNED, (info, program), context)
        storage.tracking[run].dag = dag
        if run.ownership is OWNED and row.ended is not None:
            run.resume_end()
        elif run.ownership is OWNED:
            self._begin(run, row, checked, load)
            storage.requests.begin(
                each for each in saved.requests if each[1:3] == (dag.dag_id, row.run_id)
            )
        return run

    async def _problem(
        self, saved: Saved, info: RunInfo, program: Program, force: bool, names: Mapping[str, str]
    ) -> str | None:
        renamed = renaming.applied(saved, names, info.dag) if names else saved
        return await self._storage.read(
            partial(loading.problem_with, renamed, info, program, force)
        )

    def _begin(self, run: RunState, row: RunRow, checked: Checked, load: Load | None) -> None:
        journal, dag = self._storage.journal, run.info.dag
        if snapshot_of(dag).hash != row.graph:
            journal.note_dag(row.id, dag)
        if row.graph == UNBOUND and (names := _other_names(dag)):
            journal.write(partial(signals.readdress, run=row.id, names=names))
        if checked.data:
            journal.note_inputs(row.id, checked.data)
        run.waiters.report_to(load)
        self._storage.begin(run)
        if row.stop:
            run.stop(Stop[row.stop], row.reason, is_resumed=True)
        elif checked.refusal:
            run.stop(Stop.KILL, checked.refusal, is_resumed=True)

    async def _leave(self, saved: Saved, held_for: str | None) -> RunState:
        storage, held = self._storage, DagRunState.HELD
        run = await storage.restore(saved, EDITED)
        if held_for and run.bus.journal and (saved.row.state, saved.row.reason) != (held, held_for):
            run.hold(held_for)
            storage.journal.update_run(run.bus.key, state=held, reason=held_for)
        await storage.release(run)
        return run


def _other_names(dag: DAG) -> dict[str, str]:
    """A signal that came before its run had a graph may have a short or an old name."""
    pairs = [
        (name, task.task_id)
        for task in (node.task for node in dag.plan.nodes if node.task.takes_signal)
        for name in {task.task_id.rpartition(".")[2], *former_ids(task)}
    ]
    uses = Counter(name for name, _ in pairs)
    return {name: whole for name, whole in pairs if uses[name] == 1 and name != whole}
