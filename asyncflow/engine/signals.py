"""Signals: a value from outside a run, for the one task instance that waits for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import RunNotFound, SignalTooLate, TaskNotFound
from asyncflow.core.states import FINISHED
from asyncflow.core.values import copy_for_use
from asyncflow.core.wording import did_you_mean, listing
from asyncflow.engine.watches import Watch

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.host import Host
    from asyncflow.engine.services import Services

Address = tuple[str, str, str, int]
"""The ids of a DAG, a run and a task, and a map index."""


class Signals:
    """Those of runs in memory, which keep their own."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._watches: dict[Address, Watch] = {}

    async def send(self, dag_id: str, run_id: str, name: str, index: int, value: Any) -> bool:
        if (flow := self._host.runs.get(dag_id, run_id)) is None:
            raise RunNotFound(f"The DAG `{dag_id}` has no run {run_id}.")
        task_id = addressee(dag_id, _waiters_in(flow), name, index)
        if (task_id, index) in flow.signals:
            return False
        task = flow.instance_of(task_id)
        require_index(task_id, index, len(task.mapped_items or ()))
        if task.at(index).state in FINISHED or flow.is_ending:
            raise too_late(task_id, run_id)
        flow.signals[task_id, index] = flow.dialect.store_value(value)
        self._wake((dag_id, run_id, task_id, index))
        return True

    async def receive(self, attempt: Services, is_last_call: bool) -> list[Any]:
        info = attempt.run
        address = info.dag_id, info.run_id, attempt.task_id, attempt.map_index

        def remove(watch: Watch) -> None:
            if self._watches.get(address) is watch:
                del self._watches[address]

        attempt.watch = self._watches[address] = Watch(remove)
        return [copy_for_use(value) for value in await self._look(attempt, is_last_call)]

    async def _look(self, attempt: Services, is_last_call: bool) -> list[Any]:
        return self._kept(attempt.flow, attempt.task_id, attempt.map_index)

    def sent(self, flow: Flow, name: str, index: int) -> list[Any]:
        """Its value, if it has come, whatever became of the task that waited for it."""
        task_id = addressee(flow.info.dag_id, _waiters_in(flow), name, index)
        return [copy_for_use(value) for value in self._kept(flow, task_id, index)]

    def _kept(self, flow: Flow, task_id: str, index: int) -> list[Any]:
        return [flow.signals[task_id, index]] if (task_id, index) in flow.signals else []

    def _wake(self, address: Address) -> None:
        if watch := self._watches.get(address):
            watch.fire()


def _waiters_in(flow: Flow) -> dict[str, bool]:
    return {n.task_id: bool(n.expansion) for n in flow.plan.nodes if n.task.takes_signal}


def addressee(dag_id: str, waiters: Mapping[str, bool], name: str, index: int) -> str:
    """`waiters` says for each whether it is mapped. A group's prefix may be left out."""
    found = [name] if name in waiters else [each for each in waiters if each.endswith(f".{name}")]
    if len(found) != 1:
        hint = did_you_mean(name, waiters) or f" It waits for {listing(waiters, 10) or 'none'}."
        raise TaskNotFound(f"The DAG `{dag_id}` does not wait for a signal `{name}`.{hint}")
    if waiters[found[0]] != (index >= 0):
        need = "needs a map index" if index < 0 else "is not mapped, so it takes no map index"
        raise TaskNotFound(f"The signal `{name}` {need}.")
    return found[0]


def require_index(task_id: str, index: int, size: int) -> None:
    if 0 < size <= index:
        raise TaskNotFound(f"`{task_id}` has the map indexes 0 to {size - 1}, and not {index}.")


def too_late(task_id: str, run_id: str) -> SignalTooLate:
    return SignalTooLate(f"`{task_id}` of the run {run_id} has ended without its signal.")
