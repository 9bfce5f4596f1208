"""Runs across all DAGs, as the page lists and counts them. With a store, each method blocks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import dropwhile, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import json

from asyncflow.core.states import FOR_PEOPLE
from asyncflow.engine.control.history import History
from asyncflow.engine.state.reasons import awaits_people
from asyncflow.engine.state.run import RunState
from asyncflow.store import survey

if TYPE_CHECKING:
    from asyncflow.store.store import Store


class Ids(NamedTuple):
    dag_id: str
    run_id: str


class Found(NamedTuple):
    dag_id: str
    run_id: str
    run_type: str
    state: str
    reason: str
    logical_time: float
    created: float
    ended: float | None
    tenant: str | None
    labels: Mapping[str, str]


class Waiting(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    since: float
    reason: str


def _found(run: RunState) -> Found:
    info, bus = run.info, run.bus
    times = info.logical_time, info.created, info.ended
    head = info.dag_id, info.run_id, info.run_type, bus.run_state, bus.run_reason
    return Found(*head, *times, info.tenant, info.labels)


class Survey:
    """In memory."""

    def __init__(self, history: History) -> None:
        self._history = history

    def _runs(self, dag_id: str | None = None) -> list[RunState]:
        """The newest first."""
        history = self._history
        infos = (
            i for name in ([dag_id] if dag_id else history.dag_ids()) for i in history.all_of(name)
        )
        runs = filter(None, (history.get(info.dag_id, info.run_id) for info in infos))
        return sorted(runs, key=lambda run: -run.info.created)

    def by_date(self, dag_id: str, offset: int, limit: int) -> list[Found]:
        """The latest logical date first."""
        runs = sorted(self._runs(dag_id), key=lambda run: -run.info.logical_time)
        return [*map(_found, runs[offset : offset + limit])]

    def latest(self) -> list[Found]:
        """Each DAG's, by date."""
        return [run for name in self._history.dag_ids() for run in self.by_date(name, 0, 1)]

    def find(
        self,
        dag_id: str | None,
        state: str | None,
        labels: Mapping[str, str],
        before: Ids | None,
        limit: int,
    ) -> list[Found]:
        """The newest first."""
        runs: Iterable[Found] = map(_found, self._runs(dag_id))
        runs = islice(dropwhile(lambda run: run[:2] != before, runs), 1, None) if before else runs
        fitting = (
            r for r in runs if state in (None, r.state) and labels.items() <= r.labels.items()
        )
        return list(islice(fitting, limit))

    def count(self, state: str, most: int) -> int:
        return len(self.find(None, state, {}, None, most))

    def failed_since(self, moment: float, most: int) -> list[Found]:
        failed = (run for run in self._runs() if run.bus.run_state == "failed")
        return [_found(run) for run in failed if (run.info.ended or 0) > moment][:most]

    def queued_before(self, moment: float, most: int) -> list[Found]:
        def since(run: RunState) -> float:
            cleared = (
                run.bus.history[-1].time if run.info.ended is None and run.bus.count > 1 else 0
            )
            return max(run.info.start_at or run.info.created, cleared)

        queued = (run for run in self._runs() if run.bus.run_state == "queued")
        return [_found(run) for run in queued if since(run) < moment][:most]

    def waiting_for_people(self, most: int) -> list[Waiting]:
        found = (
            each.event
            for run in self._runs()
            for each in (run.graph.current() if run.info.ended is None else ())
            if each.event and awaits_people(each)
        )
        return [
            Waiting(e.dag_id, e.run_id, e.task_id or "", e.map_index, e.time, e.reason)
            for e in islice(found, most)
        ]

    def between(self, dag_id: str, first: float, last: float) -> list[Found]:
        """By logical date, and the newest last."""
        return [_found(r) for r in self._runs(dag_id)[::-1] if first <= r.info.logical_time <= last]

    def parent_of(self, dag_id: str, run_id: str) -> Found | None:
        child = self._history.get(dag_id, run_id)
        return next((_found(run) for run in self._runs() if child in run.children), None)


def _of_rows(rows: Iterable[Any]) -> list[Found]:
    return [Found(*row[:-1], json.decode(row[-1] or "{}")) for row in rows]  # type: ignore[call-arg]


class StoredSurvey(Survey):
    def __init__(self, store: Store) -> None:
        self._store = store

    def by_date(self, dag_id: str, offset: int, limit: int) -> list[Found]:
        return _of_rows(survey.by_date(self._store, dag_id, offset, limit))

    def latest(self) -> list[Found]:
        return _of_rows(survey.latest(self._store))

    def find(
        self,
        dag_id: str | None,
        state: str | None,
        labels: Mapping[str, str],
        before: Ids | None,
        limit: int,
    ) -> list[Found]:
        runs = self._store.list_runs(dag_id, state=state, labels=labels, limit=limit, before=before)
        return _of_rows(survey.with_keys(self._store, (run.key for run in runs)))

    def count(self, state: str, most: int) -> int:
        return survey.count(self._store, state, most)

    def failed_since(self, moment: float, most: int) -> list[Found]:
        return _of_rows(survey.failed_since(self._store, moment, most))

    def queued_before(self, moment: float, most: int) -> list[Found]:
        return _of_rows(survey.queued_before(self._store, moment, most))

    def waiting_for_people(self, most: int) -> list[Waiting]:
        return [Waiting(*row) for row in survey.paused_for(self._store, FOR_PEOPLE, most)]

    def between(self, dag_id: str, first: float, last: float) -> list[Found]:
        return _of_rows(survey.between(self._store, dag_id, first, last))

    def parent_of(self, dag_id: str, run_id: str) -> Found | None:
        return next(iter(_of_rows(survey.parent_of(self._store, dag_id, run_id))), None)
