"""What the API answers with. The pages are rendered from the same."""

from __future__ import annotations

from dataclasses import dataclass
from time import time
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query
from pydantic import BaseModel, ConfigDict

from asyncflow.core.dates import iso
from asyncflow.engine.api import overview
from asyncflow.engine.api.internals import Listed
from asyncflow.engine.api.run import Run
from asyncflow.engine.api.survey import Found
from asyncflow.graph.periodic import in_words, zone_of
from asyncflow.runtime.secrets import redact
from asyncflow.store.rows import RunRow
from asyncflow.web.site import Site

T = TypeVar("T")


class Body(BaseModel):
    """A misspelt field is refused, as ignoring `dry_run` would do the real thing."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass
class Page(Generic[T]):
    items: list[T]
    next_offset: int | None


@dataclass
class Window:
    offset: int = 0
    limit: int = 50

    @property
    def reach(self) -> int:
        """One more than is shown, which tells whether there is a next page."""
        return self.limit + 1

    def page(self, found: list[T]) -> Page[T]:
        return Page(found[: self.limit], self.offset + self.limit if found[self.limit :] else None)

    def within(self, whole: list[T]) -> Page[T]:
        return self.page(whole[self.offset : self.offset + self.reach])


async def _window(
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Window:
    return Window(offset, limit)


TheWindow = Annotated[Window, Depends(_window)]


@dataclass
class RunLine:
    run_id: str
    run_type: str
    state: str
    logical_date: str | None
    created: str | None
    duration: float

    @classmethod
    def of(cls, run: Listed | Found | RunRow) -> RunLine:
        duration = max((run.ended or time()) - run.created, 0)
        times = iso(run.logical_time), iso(run.created)
        return cls(run.run_id, run.run_type, run.state, *times, duration)


@dataclass
class FoundRun:
    dag_id: str
    run_id: str
    state: str
    reason: str
    created: str | None
    ended: str | None
    labels: dict[str, str]
    tenant: str | None

    @classmethod
    def of(cls, run: Found) -> FoundRun:
        times = iso(run.created), iso(run.ended)
        return cls(*run[:2], run.state, run.reason, *times, dict(run.labels), run.tenant or None)


@dataclass
class RunDetail(RunLine):
    dag_id: str
    labels: dict[str, str]
    tenant: str | None
    reason: str
    conf: dict[str, Any]
    results: dict[str, Any] | None
    """Once it has ended: of the tasks marked `@result`, or else of the leaves, that succeeded."""
    log: str = ""
    """Given with the results: what its DAG's callback printed, logged or raised."""

    @classmethod
    def of_row(cls, row: RunRow) -> RunDetail:
        """Without its conf and results."""
        reason = row.reason if row.state == "failed" else ""
        return cls(
            **vars(RunLine.of(row)),
            dag_id=row.dag_id,
            labels=row.label_pairs,
            tenant=row.tenant or None,
            reason=reason,
            conf={},
            results=None,
        )

    @classmethod
    async def of_run(cls, site: Site, run: Run, *, results: bool = False) -> RunDetail:
        """Its values may be large, so they are converted in a thread."""
        listed, reason, names = overview.listed(run), run.reason, None
        if results and listed.ended:
            tasks, states = run.dag.tasks, run.states
            chosen = [task for task in tasks if task.returns_dag_result] or run.dag.leaves
            names = [task.task_id for task in chosen if states[task.task_id] == "success"]

        def values() -> tuple[Any, Any]:
            conf = redact(overview.shown(run.conf, run))
            if names is None:
                return conf, None
            return conf, {name: overview.shown(run.result(name), run) for name in names}

        conf, shown = await site.internals.in_thread(values)
        line = vars(RunLine.of(listed))
        return cls(
            **line,
            dag_id=run.dag_id,
            labels=run.labels,
            tenant=run.tenant,
            reason=reason,
            conf=conf,
            results=shown,
            log="" if names is None else await run.aget_log(),
        )


@dataclass
class DagLine:
    dag_id: str
    has_code: bool
    """False if only its runs are stored here."""
    description: str | None = None
    owner: str = ""
    tags: tuple[str, ...] = ()
    schedule: str | None = None
    is_paused: bool | None = None
    """Null unless a scheduler has it."""
    next_run: str | None = None
    problem: str | None = None
    """Why it makes no runs: its schedule fails, or its file is broken or gone."""
    zone: str | None = None
    """That of a schedule by time."""
    awaits: str | None = None
    """How far the assets of its schedule have come."""

    @classmethod
    def of(cls, site: Site, dag_id: str) -> DagLine:
        if (dag := site.code_of(dag_id)) is None:
            source = site.internals.catalog.source
            return cls(dag_id, False, problem=source.why_missing(dag_id, None) if source else None)
        schedule = in_words(dag.timetable) if dag.has_schedule else None
        line = cls(
            dag_id, True, dag.description, dag.owner, tuple(sorted(map(str, dag.tags))), schedule
        )
        if scheduler := site.scheduler_for(dag_id):
            _, line.is_paused, coming, line.problem = scheduler.status(dag_id)
            line.next_run = iso(coming.run_after.timestamp()) if coming else None
            if awaited := dag.timetable.asset_condition and scheduler.awaited(dag_id):
                lacking = [str(getattr(asset, "name", asset)) for asset, has in awaited if not has]
                line.awaits = f"{len(awaited) - len(lacking)} of {len(awaited)}"
                line.awaits += f", waiting for {', '.join(lacking[:3])}" * bool(lacking)
                line.awaits += f" and {len(lacking) - 3:,} more" * (len(lacking) > 3)
        if schedule and dag.timetable.periodic:
            line.zone = str(zone_of(dag.timetable) or dag.timezone)
        return line
