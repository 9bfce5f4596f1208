"""Signals through a store, from any process."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import InputError, RunNotFound, TaskNotFound
from asyncflow.engine.control.signals import (
    Signals,
    addressee,
    refuse_if_unfit,
    require_index,
    too_late,
    waiters_in,
)
from asyncflow.engine.state.run import RunState
from asyncflow.engine.stored.journal import Owner, StoreJournal
from asyncflow.graph.ids import UNBOUND, check_id
from asyncflow.graph.inputs import has_secret, refuse_by_schema, schema_of
from asyncflow.runtime.questions import Question
from asyncflow.store import signals

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage


class StoredSignals(Signals):
    def __init__(self, storage: DurableStorage, journal: StoreJournal) -> None:
        super().__init__(storage.history)
        self._storage, self._journal, self._store = storage, journal, journal.store
        self.last_seen = signals.last_id(self._store)

    async def look_for_new(self) -> None:
        new = await self._storage.read(partial(signals.after, self._store, self.last_seen))
        for number, dag_id, run_id, task_id, index in new:
            self.last_seen = max(number, self.last_seen)
            self.wake((dag_id, run_id, task_id, index))

    async def send(self, dag_id: str, run_id: str, name: str, index: int, value: Any) -> bool:
        def prepare() -> tuple[str | None, bytes]:
            task_id, schema = self._addressee(dag_id, run_id, name, index, value)
            return task_id, codec.encode_for_others(value, is_secret=has_secret(schema))[0]

        async def keep() -> str | int:
            place = task_id, index
            answer = await self._journal.call(
                lambda db: signals.add(db, dag_id, run_id, place, data, known is None)
            )
            self.wake((dag_id, run_id, *place))
            storage.monitor.on_change()
            return answer

        storage, codec = self._storage, self._store.codec
        try:
            known, data = await storage.read(prepare)
        except RunNotFound:
            if not await storage.intake.drain():
                raise
            known, data = await storage.read(prepare)
        except (TaskNotFound, InputError):  # A deploy may have changed its DAG.
            if not await storage.parking.wake(dag_id, run_id):
                raise
            known, data = await storage.read(prepare)
        task_id = known or name
        storage.shared.require_open()
        if (answer := await storage.shared.shielded(keep())) == "again":
            return await self.send(dag_id, run_id, name, index, value)
        if isinstance(answer, int):
            require_index(task_id, index, answer)
        if answer == "no run":
            raise RunNotFound("The run has been pruned.")
        if answer == "too late":
            raise too_late(task_id, run_id)
        return answer == "kept"

    def _addressee(
        self, dag_id: str, run_id: str, name: str, index: int, value: Any
    ) -> tuple[str | None, dict[str, Any] | None]:
        """The task, once the run has a graph, and its schema. It refuses a misfit, and blocks."""
        if run := self._history.get(dag_id, run_id):
            task_id = addressee(dag_id, waiters_in(run), name, index)
            refuse_if_unfit(run.info.dag, task_id, value)
            model = run.info.dag.task_dict[task_id].signal_model
            return task_id, schema_of(model) if model else None
        if (shape := self._store.shape_of(dag_id, run_id)).version == UNBOUND:
            check_id("signal's name", name)
            return None, None
        takers = {task.task_id: task for task in shape.tasks if "takes_signal" in task.flags}
        waiters = {each: task.mapped_over is not None for each, task in takers.items()}
        task_id = addressee(dag_id, waiters, name, index)
        dag = self._storage.catalog.version(dag_id, shape.version)
        if dag and task_id in dag.task_dict:
            refuse_if_unfit(dag, task_id, value)
        elif schema := takers[task_id].signal_schema:
            refuse_by_schema(schema, value, "signal")
        return task_id, takers[task_id].signal_schema

    async def give_up(self, run: RunState, task_id: str, index: int, try_number: int) -> None:
        if run.bus.journal:
            key = run.bus.key, task_id, index
            self._journal.write(
                partial(signals.give_up, key=key, try_number=try_number), Owner(*key, try_number)
            )
            await self._journal.committed()

    async def drop(self, run: RunState, task_id: str, index: int) -> None:
        await super().drop(run, task_id, index)
        await self._journal.call(partial(signals.drop, key=(run.bus.key, task_id, index)))

    async def make_room_for_answer(self, run: RunState, question: Question) -> None:
        key, number = (run.bus.key, question.task_id, question.map_index), question.try_number
        await self._journal.call(
            lambda db: signals.drop_answer_before(db, self._store, key, number)
        )

    def value_for(self, run: RunState, task_id: str, index: int) -> list[Any]:
        if run.is_test:
            return super().value_for(run, task_id, index)
        return signals.value_at(self._store, (run.bus.key, task_id, index))

    def all_sent(self, run: RunState) -> Mapping[tuple[str, int], Any]:
        return signals.values_of(self._store, run.bus.key)
