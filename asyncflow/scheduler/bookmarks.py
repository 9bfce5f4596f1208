"""How far each DAG's schedule has got. A run is made in the same step that moves its bookmark."""

from __future__ import annotations

from collections.abc import Container, Mapping
from datetime import datetime
from math import inf
from time import time
from typing import NamedTuple

from msgspec import Struct

from asyncflow.core.dates import iso, to_utc
from asyncflow.engine.api.internals import History, Internals, RunRequest
from asyncflow.graph.dag import DAG
from asyncflow.graph.timetables import DagRunInfo, DataInterval

MOST_COUNTED = 10_000


class Overdue(NamedTuple):
    """The runs that a schedule makes at once, if it is not paused."""

    runs: int
    """It stops counting at 10,000."""
    first: datetime | None
    """The logical date of the earliest."""

    def __str__(self) -> str:
        if self.first is None:
            return "no run"
        count = f"{self.runs:,}{' or more' * (self.runs == MOST_COUNTED)} runs, from"
        return f"{'1 run, for' if self.runs == 1 else count} {iso(self.first.timestamp())}"


class Bookmark(NamedTuple):
    dag_id: str
    turn: int = 0
    """A version that grows with each change, so that only one of two racing schedulers wins."""
    is_paused: bool = False
    paused_at: float | None = None
    """`None` if it is paused only because it is new."""
    unpaused_at: float | None = None
    last_start: float | None = None
    last_end: float | None = None
    last_update: int | None = None
    """The id of the latest update of an asset that it has used, if it waits for any."""
    since: float | None = None
    """Runs that were due before it are not made, if it has yet to make any."""

    @property
    def last_interval(self) -> DataInterval | None:
        if self.last_start is None:
            return None
        return DataInterval.of(self.last_start, self.last_end or 0)

    def next_run(self, dag: DAG, now: float | None = None) -> DagRunInfo | None:
        run = dag.calendar.after(self.last_interval, now=now)
        if run and self.last_start is None and run.logical_date.timestamp() < (self.since or -inf):
            return dag.calendar.from_moment(to_utc(self.since or 0))
        return run

    def overdue(self, dag: DAG, now: float, taken: Container[float]) -> Overdue:
        """The dates that are `taken` have a run already. It blocks."""
        run = None if dag.schedule_refusal else self.next_run(dag, now)
        first, count = None, 0
        catches_up = dag.catchup and not dag.timetable.active_runs_limit
        while run and run.run_after.timestamp() <= now and count < MOST_COUNTED:
            if run.logical_date.timestamp() not in taken:
                first, count = first or run.logical_date, count + 1
            run = dag.calendar.after(run.data_interval, now=now) if catches_up else None
        return Overdue(count, first)

    def paused(self, is_paused: bool) -> Bookmark:
        if is_paused:
            return self._replace(
                is_paused=True, paused_at=(self.is_paused and self.paused_at) or time()
            )
        return self._replace(is_paused=False, unpaused_at=time()) if self.is_paused else self

    def was_paused_at(self, moment: float) -> bool:
        return self.unpaused_at is not None and (self.paused_at or 0) <= moment < self.unpaused_at


class About(Struct, frozen=True):
    """What a scheduler last said of a DAG, for those who have not loaded it."""

    file: str
    dialect: str
    schedule: str
    next_run: float | None = None
    problem: str | None = None


class Bookmarks:
    """In memory."""

    def __init__(self, internals: Internals) -> None:
        self._internals = internals
        self._marks: dict[str, Bookmark] = {}
        self.moved: set[str] = set()
        """Those that a refresh has found changed, until the scheduler takes them."""

    def read(self, dag_id: str) -> Bookmark | None:
        return self._marks.get(dag_id)

    def is_paused(self, dag_id: str) -> bool | None:
        return bool(mark.is_paused) if (mark := self.read(dag_id)) else None

    async def move(self, moves: Mapping[str, tuple[Bookmark | None, Bookmark]]) -> bool:
        """Replace each old bookmark with its new one. False if any had changed meanwhile."""
        self._marks |= {dag_id: new for dag_id, (_, new) in moves.items()}
        return True

    async def make_run(self, request: RunRequest, mark: Bookmark, most: int | None) -> bool:
        """False if `most` runs are unfinished, the date has a run, or another scheduler won."""
        date = request.logical_date.timestamp()  # type: ignore[union-attr]

        def has_run(runs: History) -> object:
            return runs.info_of(request.dag, request.run_id or "") or (
                not request.updates and runs.run_id_at(mark.dag_id, date)
            )

        if not (is_taken := await self._internals.ask(has_run)):
            await self._internals.create(request)
        self._marks[mark.dag_id] = mark
        return not is_taken

    def describe(self, dag_id: str, about: About, runs_needed: int) -> None:
        """Only a store has readers for this. Pruning keeps so many of the DAG's latest runs."""

    def note_gone(self, dag_id: str) -> None:
        """Its file may only be broken, so pruning keeps what it needs for a while."""

    async def refresh(self) -> None:
        """Only a store has other writers."""

    async def reread(self) -> set[str]:
        """Read all bookmarks, even if older than our copies. Returns the DAGs that lost theirs."""
        return set()

    async def set_paused(self, dag_id: str, is_paused: bool) -> None:
        await self.refresh()
        while (mark := self.read(dag_id)) and not await self.move(
            {dag_id: (mark, mark.paused(is_paused))}
        ):
            pass
