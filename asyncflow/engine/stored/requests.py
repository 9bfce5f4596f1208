"""Cancelling, clearing and marking a stored run, whoever has it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import json

from asyncflow.core.errors import AsyncflowError, DagNotFound, RunNotFound, StoreError, TaskNotFound
from asyncflow.core.states import DagRunState
from asyncflow.core.wording import describe
from asyncflow.engine.control.operations import apply
from asyncflow.engine.control.requests import Cancel, Request, Rerun
from asyncflow.engine.state.phases import EDITED, OWNED
from asyncflow.engine.state.run import Hold, RunState
from asyncflow.engine.state.stopping import Stop
from asyncflow.graph.ids import UNBOUND
from asyncflow.store import history, writes
from asyncflow.store.rows import RunRow, storable
from asyncflow.store.writer import Work

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage

_PATIENCE = 1.0
"""Seconds between looks at whether the store has failed, while a cancel is not on disk."""


class Requests:
    def __init__(self, storage: DurableStorage) -> None:
        self._storage, self._store = storage, storage.store
        self._serving: set[int] = set()
        self._served: set[int] = set()
        """A look at the store that began before one was done may still report it."""

    async def carry_out(self, run: RunState, request: Request) -> None:
        """The run may change hands at any moment, so it tries until one way has worked."""
        if not run.bus.key:  # A test of one task, which is not stored.
            await apply(run, request)
            return
        is_done = False
        while not is_done:
            way = self._on_active if run in self._storage.active else self._on_stored
            is_done = await way(run, request)

    async def cancel(self, run: RunState, reason: str) -> None:
        """If this raises, the cancel is still carried out should the store come back."""
        outage: StoreError | None = None

        async def keep() -> None:
            if is_here:
                await run.until_swept()
                await journal.committed()
                if run.bus.history is history:  # Or else it was dropped with the lease.
                    return
            while await is_refused_by_outage():
                await asyncio.sleep(_PATIENCE)
            if is_here and run.bus.run_state is DagRunState.SUCCESS:
                raise StoreError(f"The run {run.info.run_id} ended before its cancel was stored.")

        async def is_refused_by_outage() -> bool:
            nonlocal outage
            try:
                await self.carry_out(run, Cancel(reason))
            except StoreError as error:
                if type(error) is not StoreError or not run.shared.is_open:
                    raise
                outage = error
                return True
            return False

        journal, history = self._storage.journal, run.bus.history
        if is_here := run in self._storage.active:
            run.cancel(reason)
        elif run.info.ended is not None:
            return
        else:
            run.shared.require_open()
        keeping = run.shared.shielded(keep())
        try:
            while not (await asyncio.wait([keeping], timeout=_PATIENCE))[0]:
                if journal.is_failing or outage:
                    cause = journal.error or outage or "The store does not answer."
                    raise StoreError(f"The cancel of {run.info.run_id} is not on disk. {cause}")
        finally:
            keeping.cancel()
        if keeping.cancelled():
            raise StoreError(
                f"The engine closed before the cancel of {run.info.run_id} was stored."
            )
        keeping.result()

    async def _on_active(self, run: RunState, request: Request) -> bool:
        journal, term = self._storage.journal, self._storage.journal.term
        if run.ownership is not OWNED:  # It is being given up.
            await run.until_inactive()
            return False
        if not await apply(run, request):
            return False
        await journal.committed()
        return term == journal.term

    async def _on_stored(self, run: RunState, request: Request) -> bool:
        """Have its owner do it, or else do it here and leave the run for its DAG's engine."""
        storage, place = self._storage, (run.info.dag_id, run.info.run_id)
        term = storage.journal.term
        find_code = storage.current_code if isinstance(request, Rerun) else storage.code_if_any
        dag = await find_code(run)
        async with storage.lock(*place):
            if run in storage.active:  # It has been adopted meanwhile.
                return False
            if (row := await storage.read(partial(self._store.find_run, *place))) is None:
                raise RunNotFound("The run has been pruned.")
            # Another engine may run the teardowns and callbacks of one that has begun.
            is_left = row.started and not (dag or row.owner or row.ended)
            has_dag = await storage.versions.is_offered(row) if is_left else dag is not None
            if is_taken := await storage.owned.take(row):
                is_done = await self._do_here(run, request, has_dag)
                if not is_done or term != storage.journal.term:
                    return False
        if not (is_taken or await self._ask_owner(row, request)):
            return False
        is_for_another = is_left and has_dag and row.can_go_on and isinstance(request, Cancel)
        if is_for_another and not await self._await_adoption(row):
            return False
        await storage.look_up(*place, dag)
        await storage.monitor.look_at_watched()
        return True

    async def _await_adoption(self, row: RunRow) -> bool:
        """False if the engines that had its DAG have left, or lost its file, before that."""
        storage = self._storage
        while storage.shared.is_open:
            changed = storage.monitor.changed
            now = await storage.read(partial(self._store.find_run, row.dag_id, row.run_id))
            if now is None or now.owner or now.ended or now.state == DagRunState.HELD:
                break
            if not await storage.versions.is_offered(row):
                return False
            await changed.wait()
        return True

    async def _do_here(self, run: RunState, request: Request, has_dag: bool) -> bool:
        storage = self._storage
        if (saved := await storage.owned.load_taken(run.bus.key)) is None:
            return False
        try:
            await storage.restore(saved, EDITED)
            if run.ownership is not EDITED:
                return False
            if isinstance(request, Rerun) and saved.row.graph == UNBOUND:
                run.requeue(writes.NOT_TAKEN)
                return True
            if isinstance(request, Cancel) and has_dag and saved.row.can_go_on:
                # Adopting it will run its teardowns.
                stop = Stop.CANCEL.name
                storage.journal.update_run(run.bus.key, stop=stop, reason=request.reason)
                return True
            return await apply(run, request)
        finally:
            await storage.release(run)

    async def _ask_owner(self, row: RunRow, request: Request) -> bool:
        """Returns false if the owner left without doing it."""
        storage, store = self._storage, self._store

        def is_owner_there() -> bool:
            now = store.find_run(row.dag_id, row.run_id)
            return now is not None and now.owner != storage.owner and store.is_alive(now.owner)

        data = json.encode(request)
        number = await storage.call(partial(writes.add_request, run=row.id, request=data))
        drop = partial(writes.drop_request, request=number)
        while True:
            changed = storage.monitor.changed
            if refusal := await storage.read(partial(history.answer_to, store, number)):
                storage.write(drop)
                raise _as_error(refusal)
            if refusal is not None:
                return True
            if not await storage.read(is_owner_there):
                return not await storage.call(drop)
            await changed.wait()

    def serve(self, waiting: list[tuple[int, str, str, bytes]]) -> None:
        """Given all that others have asked of our runs, and that the store still has."""
        self._served &= {number for number, *_ in waiting}
        self.begin(waiting)

    def begin(self, waiting: Iterable[tuple[int, str, str, bytes]]) -> None:
        for number, dag_id, run_id, data in waiting:
            run = self._storage.history.get(dag_id, run_id)
            if run and number not in self._serving and number not in self._served:
                self._serving.add(number)
                self._storage.shared.in_background(self._serve(number, run, data, run.keep()))

    async def _serve(self, number: int, run: RunState, data: bytes, _: Hold) -> None:
        journal, term = self._storage.journal, self._storage.journal.term
        answer: Work = partial(writes.drop_request, request=number)
        try:
            is_done = await apply(run, json.decode(data, type=Request))
        except Exception as error:
            answer = partial(writes.refuse_request, request=number, refusal=_as_refusal(error))
            is_done = self._storage.shared.is_open
        if is_done and term == journal.term:
            journal.write(answer)
            await journal.committed()
            self._served.update([number] if term == journal.term else ())
        self._serving.discard(number)


def _as_refusal(error: Exception) -> str:
    text = str(error) if isinstance(error, AsyncflowError) else describe(error)
    return json.encode([type(error).__name__, storable(text)]).decode()


def _as_error(refusal: str) -> AsyncflowError:
    name, text = json.decode(refusal)
    return {kind.__name__: kind for kind in (TaskNotFound, DagNotFound)}.get(name, AsyncflowError)(
        text
    )
