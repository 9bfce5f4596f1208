"""Cancelling, clearing and marking a stored run, whoever has it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from asyncflow.core.errors import AsyncflowError, RunNotFound
from asyncflow.engine import operations
from asyncflow.engine.operations import Cancel, Request
from asyncflow.engine.stopping import Stop
from asyncflow.engine.subscribers import logger
from asyncflow.store import writes
from asyncflow.store.rows import RunRow

if TYPE_CHECKING:
    from asyncflow.engine.durable.keeper import Keeper
    from asyncflow.engine.flow import Flow


class Requests:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._serving: set[int] = set()

    async def carry_out(self, flow: Flow, request: Request) -> None:
        """Have a run's owner do it, or else do it here and leave the run for its DAG's engine."""
        keeper, dag_id, run_id = self._keeper, flow.info.dag_id, flow.info.run_id
        active = keeper.host.runs.active
        while True:
            term = keeper.journal.term
            if flow.bus.journal and flow in active:
                if await operations.apply(flow, request):
                    await keeper.journal.committed()
                    if term == keeper.journal.term:
                        return None
                continue
            async with keeper.lock(dag_id, run_id):
                if flow in active:  # It is being given up, or has been adopted meanwhile.
                    if not flow.bus.journal:
                        await flow.ended.wait()
                    continue
                if (row := keeper.store.find_run(dag_id, run_id)) is None:
                    raise RunNotFound("The run has been pruned.")
                if await keeper.take(row):
                    await self._do_here(flow, request)
                    if term == keeper.journal.term:
                        break
                    continue
            if await self._ask_owner(row, request):
                break
        await keeper.find(dag_id, run_id, flow.claimant or keeper.lookout.own_dag(dag_id))
        return keeper.host.watchlist.look_in(keeper.store)

    async def _do_here(self, flow: Flow, request: Request) -> None:
        keeper = self._keeper
        if (saved := await keeper.read_own(flow.key)) is None:
            return
        keeper.own(flow)
        try:
            row = saved.row
            keeper.fill(saved, None)
            flow.replay()
            has_dag = flow.claimant or keeper.lookout.own_dag(row.dag_id)
            if isinstance(request, Cancel) and has_dag and row.can_go_on:
                # Adopting it will run its teardowns.
                keeper.update(row.id, stop=Stop.CANCEL.name, reason=request.reason)
            else:
                await operations.apply(flow, request)
        finally:
            await keeper.give_up(flow)
            keeper.settle_mirror(flow)

    async def _ask_owner(self, row: RunRow, request: Request) -> bool:
        """Returns false if the owner left without doing it."""
        keeper, store, journal = self._keeper, self._keeper.store, self._keeper.journal
        data = operations.encode(request)
        number = await journal.call(partial(writes.add_request, run=row.id, request=data))
        while store.query("SELECT 1 FROM requests WHERE id = ?", number):
            now = store.find_run(row.dag_id, row.run_id)
            if now is None or now.owner == keeper.owner or not store.is_alive(now.owner):
                return not await journal.call(partial(writes.drop_request, request=number))
            await keeper.lookout.changed.wait()
        return True

    def serve(self) -> None:
        """Begin on what others have asked of our runs."""
        keeper = self._keeper
        ours = (
            "SELECT q.id, r.dag_id, r.run_id, q.request FROM requests q "
            "JOIN runs r ON r.id = q.run WHERE r.owner = ? ORDER BY q.id"
        )
        for number, dag_id, run_id, data in keeper.store.query(ours, keeper.owner):
            flow = keeper.host.runs.get(dag_id, run_id)
            if flow and number not in self._serving:
                self._serving.add(number)
                keeper.host.in_background(self._serve(number, flow, operations.decode(data)))

    async def _serve(self, number: int, flow: Flow, request: Request) -> None:
        try:
            is_done = await operations.apply(flow, request)
        except AsyncflowError as error:  # The asker checked it against a state that has passed.
            logger.warning("A request for %s was not carried out: %s", flow.info.run_id, error)
            is_done = True
        if is_done:
            self._keeper.journal.write(partial(writes.drop_request, request=number))
            await self._keeper.journal.committed()
        self._serving.discard(number)
