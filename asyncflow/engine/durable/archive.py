"""What a try may ask of other runs, answered from the store unless the run is active here."""

from __future__ import annotations

from collections.abc import Collection
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from asyncflow.core.states import FINISHED, RUNNING, TaskInstanceState
from asyncflow.engine.durable.inputs import info_of, unpack_inputs
from asyncflow.engine.durable.restoring import xcoms_of
from asyncflow.engine.registry import Listed, Registry
from asyncflow.graph.dag import DAG
from asyncflow.runtime.backend import InstanceSummary
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store.graphs import outline_of
from asyncflow.store.rows import TryRow
from asyncflow.store.store import Store

if TYPE_CHECKING:
    from collections.abc import Iterator

    from asyncflow.engine.host import Host

COUNT_UNFINISHED = "SELECT count(*) FROM runs WHERE dag_id = ? AND ended IS NULL"


class Archive(Registry):
    _keeps_last = False

    def __init__(self, host: Host, store: Store) -> None:
        super().__init__(host, history=0)  # Another process may change a run once it has ended.
        self._store = store

    def info_of(self, dag: DAG, run_id: str) -> RunInfo | None:
        if known := super().info_of(dag, run_id):
            return known
        row = self._store.find_run(dag.dag_id, run_id)
        return row and info_of(dag, row, unpack_inputs(self._store, row))

    def run_id_at(self, dag_id: str, logical_time: float) -> str | None:
        rows = self._store.runs(
            "dag_id = ? AND logical_time = ? ORDER BY id DESC LIMIT 1", dag_id, logical_time
        )
        return rows[0].run_id if rows else None

    def all_of(self, dag_id: str) -> list[RunInfo]:
        if not (rows := self._store.runs("dag_id = ?", dag_id)):
            return []
        dag = self._host.dags.get(dag_id) or self._host.dags_run.get(dag_id)
        dag = dag or outline_of(self._store.shape_of(dag_id, rows[-1].run_id))
        return [info_of(dag, row, unpack_inputs(self._store, row)) for row in rows]

    def newest(self, dag_id: str, state: str | None, offset: int, limit: int) -> list[Listed]:
        sql = (
            f"SELECT {', '.join(Listed._fields)} FROM runs WHERE dag_id = ? "
            "AND state = coalesce(?, state) ORDER BY id DESC LIMIT ? OFFSET ?"
        )
        return [Listed(*row) for row in self._store.query(sql, dag_id, state, limit, offset)]

    def dag_ids(self) -> list[str]:
        return self._store.dag_ids()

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

    def ids_before(self, dag_id: str, logical_time: float) -> Iterator[str]:
        where = "dag_id = ? AND logical_time < ? ORDER BY logical_time DESC, id DESC LIMIT 100"
        while rows := self._store.runs(where, dag_id, logical_time):
            yield from (row.run_id for row in rows)
            logical_time = rows[-1].logical_time

    def previous(self, info: RunInfo, *, any_type: bool) -> tuple[float, str] | None:
        where = "dag_id = ? AND logical_time < ? AND (? OR run_type != 'manual')"
        order = "ORDER BY logical_time DESC LIMIT 1"
        rows = self._store.runs(f"{where} {order}", info.dag_id, info.logical_time, any_type)
        return (rows[0].logical_time, rows[0].run_id) if rows else None

    def is_overtaken(self, info: RunInfo) -> bool:
        where = "dag_id = ? AND ended IS NULL AND state = 'running' AND logical_time > ? LIMIT 1"
        return bool(self._store.runs(where, info.dag_id, info.logical_time))

    def count_unfinished(self, dag_id: str) -> int:
        return int(self._store.query(COUNT_UNFINISHED, dag_id)[0][0])

    def failures_in_a_row(self, dag_id: str, most: int) -> list[float]:
        latest = self._store.runs("dag_id = ? ORDER BY id DESC LIMIT ?", dag_id, most)
        return [row.ended or 0 for row in takewhile(lambda row: row.state == "failed", latest)]

    def success_before(self, info: RunInfo) -> RunInfo | None:
        where = "dag_id = ? AND logical_time < ? AND state = 'success'"
        for row in self._store.runs(
            f"{where} ORDER BY logical_time DESC LIMIT 1", info.dag_id, info.logical_time
        ):
            return info_of(info.dag, row, unpack_inputs(self._store, row))
        return None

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
        key: str,
        indexes: Collection[int] | None,
    ) -> dict[int, Any]:
        if self.get(dag_id, run_id) or (row := self._store.find_run(dag_id, run_id)) is None:
            return super().pull(dag_id, run_id, task_id, key, indexes)
        latest_first = (
            "SELECT task_id FROM tries WHERE run = ? AND xcoms IS NOT NULL "
            "GROUP BY task_id ORDER BY max(changed) DESC"
        )
        for (name,) in [(task_id,)] if task_id else self._store.query(latest_first, row.id):
            rows = (
                each for each in self._instances(row.id, name)[0] if each.number > each.cleared_at
            )
            wanted = (each for each in rows if indexes is None or each.map_index in indexes)
            if values := {
                each.map_index: xcoms[key] for each in wanted if key in (xcoms := xcoms_of(each))
            }:
                return values
        return {}

    def _instances(self, run: int, task_id: str) -> tuple[list[TryRow], int]:
        """Their rows, and how many instances there are."""
        rows = self._store.instances(run, task_id)
        if rows and rows[0].size:
            return rows[1:], rows[0].size
        return [row for row in rows[:1] if row.map_index < 0], 1
