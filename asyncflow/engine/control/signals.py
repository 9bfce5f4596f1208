"""Signals: a value from outside a run, for the one task instance that waits for it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncflow.core.copying import isolate
from asyncflow.core.errors import RunNotFound, SignalTooLate, TaskNotFound
from asyncflow.core.states import FINISHED
from asyncflow.core.wording import did_you_mean, listing
from asyncflow.engine.control.history import History
from asyncflow.engine.control.watches import Watch
from asyncflow.engine.state.phases import GOING, IDLE
from asyncflow.engine.state.renewal import renewed
from asyncflow.engine.state.run import RunState
from asyncflow.graph.inputs import validated
from asyncflow.runtime.calls import without_blocking

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.questions import Question

Address = tuple[str, str, str, int]
"""The ids of a DAG, a run and a task, and a map index."""


class Signals:
    """Those of runs in memory, which keep their own."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._watches: dict[Address, Watch] = {}

    async def send(self, dag_id: str, run_id: str, name: str, index: int, value: Any) -> bool:
        if (run := self._history.get(dag_id, run_id)) is None:
            raise RunNotFound(f"The DAG `{dag_id}` has no run {run_id}.")
        task_id = addressee(dag_id, waiters_in(run), name, index)
        if (task_id, index) not in run.signals:
            keep, threads = run.info.dag.dialect.store_value or isolate, run.shared.io_threads
            check = partial(refuse_if_unfit, run.info.dag, task_id, value)
            await without_blocking(check, fallback=threads.run)
            value = await without_blocking(keep, value, fallback=threads.run)
            await run.until_swept()
        if (task_id, index) in run.signals:
            return False
        task = run.graph[task_id]
        require_index(task_id, index, len(task.mapped_items or ()))
        if task.at(index).state in FINISHED or run.phase not in (*GOING, IDLE):
            raise too_late(task_id, run_id)
        run.signals[task_id, index] = value
        self.wake((dag_id, run_id, task_id, index))
        return True

    def watch(self, address: Address) -> Watch:
        def remove(watch: Watch) -> None:
            if self._watches.get(address) is watch:
                del self._watches[address]

        watch = self._watches[address] = Watch(remove)
        return watch

    def wake(self, address: Address) -> None:
        if watch := self._watches.get(address):
            watch.fire()

    async def give_up(self, run: RunState, task_id: str, index: int, try_number: int) -> None:
        """A try is about to look for the last time, so a later signal must be told so."""

    async def drop(self, run: RunState, task_id: str, index: int) -> None:
        run.signals.pop((task_id, index), None)

    async def make_room_for_answer(self, run: RunState, question: Question) -> None:
        """Drop the answer that an earlier try got."""
        from asyncflow.runtime.questions import answers_try

        key = question.task_id, question.map_index
        if not answers_try(run.signals.get(key), question.try_number):
            run.signals.pop(key, None)

    # With a store, what follows blocks.

    def sent_to(self, run: RunState, name: str, index: int) -> list[Any]:
        """Its value, if it has come, whatever became of the task that waited for it."""
        return self.value_for(run, addressee(run.info.dag_id, waiters_in(run), name, index), index)

    def value_for(self, run: RunState, task_id: str, index: int) -> list[Any]:
        """In a list, and not yet copied."""
        return [run.signals[task_id, index]] if (task_id, index) in run.signals else []

    def all_sent(self, run: RunState) -> Mapping[tuple[str, int], Any]:
        return run.signals


def refuse_if_unfit(dag: DAG, task_id: str, value: Any) -> None:
    if model := dag.task_dict[task_id].signal_model:
        validated(model, renewed(value, dag), "signal")


def waiters_in(run: RunState) -> dict[str, bool]:
    return {n.task_id: bool(n.expansion) for n in run.graph.plan.nodes if n.task.takes_signal}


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
