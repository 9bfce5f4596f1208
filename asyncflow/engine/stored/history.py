"""`History` for a store. Only a run that is active here is answered for from memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from asyncflow.core.states import FINISHED, RUNNING, SUCCESS, TaskInstanceState
from asyncflow.engine.control.catalog import Catalog
from asyncflow.engine.control.history import History, Listed
from asyncflow.engine.state.contents import Contents
from asyncflow.engine.state.run import RunState
from asyncflow.engine.stored.inputs import info_of, read_inputs
from asyncflow.engine.stored.loading import xcoms_of
from asyncflow.graph.dag import DAG
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.backend import InstanceSummary
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store import history, streams
from asyncflow.store.graphs import outline_of
from asyncflow.store.rows import RunRow, TryRow
from asyncflow.store.store import Store


class StoredHistory(History):
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        self._active: dict[tuple[str, str], RunState] = {}

    def add(self, run: RunState) -> None:
        self._active[run.info.dag_id, run.info.run_id] = run

    def note_end(self, run: RunState) -> None:
        del self._active[run.info.dag_id, run.info.run_id]

    def get(self, dag_id: str, run_id: str) -> RunState | None:
        return self._active.get((dag_id, run_id))

    def _info(self, dag: DAG, row: RunRow) -> RunInfo:
        return info_of(self._store, dag, row, read_inputs(self._store, row))

    def dag_ids(self) -> list[str]:
        return self._store.dag_ids()

    def info_of(self, dag: DAG, run_id: str) -> RunInfo | None:
        if run := self.get(dag.dag_id, run_id):
            return run.info
        row = self._store.find_run(dag.dag_id, run_id)
        return row and self._info(dag, row)

    def all_of(self, dag_id: str) -> list[RunInfo]:
        if not (rows := history.runs_of(self._store, dag_id)):
            return []
        dag = self._catalog.get(dag_id) or outline_of(self._store.shape_of(dag_id, rows[-1].run_id))
        return [self._info(dag, row) for row in rows]

    def newest(self, dag_id: str, state: str | None, offset: int, limit: int) -> list[Listed]:
        return [Listed(*row) for row in history.newest(self._store, dag_id, state, offset, limit)]

    def run_id_at(self, dag_id: str, logical_time: float) -> str | None:
        return next(
            (row.run_id for row in history.runs_at(self._store, dag_id, logical_time)), None
        )

    def ids_before(self, dag_id: str, logical_time: float) -> Iterator[str]:
        while rows := history.runs_before(self._store, dag_id, logical_time, 100):
            yield from (row.run_id for row in rows)
            logical_time = rows[-1].logical_time

    def previous(self, info: RunInfo, *, any_type: bool) -> tuple[float, str] | None:
        rows = history.runs_before(self._store, info.dag_id, info.logical_time, 1, manual=any_type)
        return (rows[0].logical_time, rows[0].run_id) if rows else None

    def success_before(self, info: RunInfo) -> RunInfo | None:
        rows = history.runs_before(self._store, info.dag_id, info.logical_time, 1, state="success")
        return self._info(info.dag, rows[0]) if rows else None

    def is_overtaken(self, info: RunInfo) -> bool:
        here = (run for run in list(self._active.values()) if run.info.dag_id == info.dag_id)
        return history.is_running_after(self._store, info.dag_id, info.logical_time) or any(
            run.started and run.info.logical_time > info.logical_time for run in here
        )

    def logical_times(self, dag_id: str, since: float) -> set[float]:
        return history.logical_times(self._store, dag_id, since)

    def count_unfinished(self, dag_id: str) -> int:
        return history.count_unfinished(self._store, dag_id)

    def failures_in_a_row(self, dag_id: str, most: int) -> list[float]:
        latest = self.newest(dag_id, None, 0, most)
        return [run.ended or 0 for run in takewhile(lambda run: run.state == "failed", latest)]

    def summaries(self, dag_id: str, run_id: str) -> list[InstanceSummary]:
        if self.get(dag_id, run_id) or (row := self._store.find_run(dag_id, run_id)) is None:
            return super().summaries(dag_id, run_id)
        found = []
        for name in (task.task_id for task in self._store.shape_of(dag_id, run_id).tasks):
            found += [
                InstanceSummary(
                    name,
                    r.map_index,
                    TaskInstanceState(r.state) if r.state else None,
                    r.number,
                    r.started,
                    r.ended,
                )
                for r in self._instances(row.id, name)[0]
            ] or [InstanceSummary(name, -1, None, 0, None, None)]
        return found

    def states(self, dag_id: str, run_id: str, task_id: str | None) -> set[str | None]:
        if self.get(dag_id, run_id) or (row := self._store.find_run(dag_id, run_id)) is None:
            return super().states(dag_id, run_id, task_id)
        if task_id is None:
            return {row.state}
        rows, size = self._instances(row.id, task_id)
        if not rows and size == 1:
            tasks = self._store.shape_of(dag_id, run_id).tasks
            return {None for task in tasks if task.task_id == task_id}
        states: set[str | None] = {
            each.state for each in rows if each.state in FINISHED or size == 1
        }
        is_done = sum(each.state in FINISHED for each in rows) == size
        return states if is_done or size == 1 else states | {RUNNING}

    def pull(
        self,
        dag_id: str,
        run_id: str,
        task_id: str | None,
        key: str | None,
        indexes: Collection[int] | None,
    ) -> dict[int, Any]:
        if self.get(dag_id, run_id) or (row := self._store.find_run(dag_id, run_id)) is None:
            return super().pull(dag_id, run_id, task_id, key, indexes)
        for name in [task_id] if task_id else history.pushers(self._store, row.id):
            rows = (
                each for each in self._instances(row.id, name)[0] if each.number > each.cleared_at
            )
            if name == task_id and key == RETURN_KEY and (items := self._items(row, name)):
                return {-1: items} if indexes is None or -1 in indexes else {}
            wanted = (each for each in rows if indexes is None or each.map_index in indexes)
            if values := {
                each.map_index: xcoms[found]
                for each in wanted
                if (xcoms := xcoms_of(self._store, each))
                and (found := next(reversed(xcoms)) if key is None else key) in xcoms
            }:
                return values
        return {}

    def _items(self, row: RunRow, task_id: str) -> list[Any]:
        """Those of a stream that has succeeded."""
        store = self._store
        size = store.database.read(partial(streams.size_of, run=row.id, feed=task_id))
        own = self._instances(row.id, task_id)[0] if size else []
        if [(each.map_index, each.state) for each in own] != [(-1, SUCCESS)]:
            return []
        return list(Contents(partial(streams.items, store, row.id, task_id)).items(range(size)))

    def _instances(self, run: int, task_id: str) -> tuple[list[TryRow], int]:
        """Their rows, and how many instances there are."""
        rows = self._store.instances(run, task_id)
        if rows and rows[0].size:
            return rows[1:], rows[0].size
        return [row for row in rows[:1] if row.map_index < 0], 1
