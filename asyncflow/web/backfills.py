"""The backfills that were asked for over HTTP. With a store they go on after a restart."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, tzinfo
from functools import partial
from itertools import islice

from msgspec import json

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError, DagNotFound, EngineClosed, RunConflict, StoreError
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.survey import Found
from asyncflow.graph.dag import DAG
from asyncflow.graph.periodic import zone_of
from asyncflow.runtime.secrets import mask
from asyncflow.scheduler.backfill import Rerun, due_between, fill, runs_between
from asyncflow.store import schedules

MOST_RUNS = 100_000
_AFTER_AN_OUTAGE = 1.0


@dataclass
class Backfill:
    """It is stored as JSON, so its fields are a part of the stored format."""

    first: str
    last: str
    total: int
    rerun: Rerun = "none"
    began: float = 0
    state: str = "planned"
    """Then `running`, and at last `success`, `failed` or `stopped`."""
    reason: str = ""
    ended: dict[str, int] = field(default_factory=dict)
    existing: int = 0
    """How many of its dates had a run when it began."""
    again: int = 0
    """How many of those are run again."""
    marked: list[str] = field(default_factory=list)
    """The tasks of other DAGs that markers clear with those runs."""

    def is_to_rerun(self, run: Found) -> bool:
        is_meant = self.rerun == "all" or (self.rerun == "failed" and run.state == "failed")
        return is_meant and (run.ended or self.began) < self.began


def _text_of(backfill: Backfill) -> str:
    return json.encode(backfill).decode()


def _moment(given: date | datetime, dag: DAG, at: time) -> datetime:
    return given if isinstance(given, datetime) else datetime.combine(given, at, _zone(dag))


def _zone(dag: DAG) -> tzinfo:
    return zone_of(dag.timetable) or dag.timezone


class Backfills:
    """The latest of each DAG. Of several engines on a store, one at a time works on it."""

    def __init__(self, engine: Engine, on_change: Callable[[], None]) -> None:
        self._engine, self._internals, self._on_change = engine, internals_of(engine), on_change
        self._texts: dict[str, str] = {}
        self._tasks: dict[str, tuple[float, asyncio.Task[None]]] = {}
        """Each with when its backfill began."""
        self._dates: dict[str, tuple[Backfill, set[float]]] = {}
        self._refreshing: asyncio.Task[None] | None = None
        self._is_stale = False
        for topic in self._internals.topics.dag_changes, self._internals.topics.store_changes:
            topic.add(self._refresh_soon)
        self._refresh_soon(None)

    def _refresh_soon(self, _: None) -> None:
        async def look() -> None:
            while self._is_stale:
                self._is_stale = False
                with suppress(StoreError):  # It hears again when the store is back.
                    await self._refresh()
                await asyncio.sleep(0.2)

        self._is_stale = True
        is_refreshing = self._refreshing and not self._refreshing.done()
        if self._internals.is_open and self._internals.store and not is_refreshing:
            self._refreshing = self._internals.in_background(look())

    async def _refresh(self) -> None:
        if store := self._internals.store:
            self._texts = dict(
                await self._internals.read(partial(schedules.served_backfills, store))
            )
        self._sync_tasks()

    def _sync_tasks(self) -> None:
        for dag_id in self._texts:
            latest, (began, task) = self._known(dag_id), self._tasks.get(dag_id, (0, None))
            is_wanted = latest.state == "running"
            if task and not task.done() and not (is_wanted and began == latest.began):
                task.cancel()
            is_due = is_wanted and (not task or task.done() or began != latest.began)
            if is_due and self._internals.is_open and (dag := self._internals.catalog.get(dag_id)):
                work = self._internals.in_background(self._fill(dag, latest))
                self._tasks[dag_id] = latest.began, work

    def _known(self, dag_id: str) -> Backfill:
        return json.decode(self._texts[dag_id], type=Backfill)

    async def _swap(self, dag_id: str, old: str | None, new: Backfill) -> bool:
        swap = partial(schedules.swap_served_backfill, dag_id=dag_id, old=old, new=_text_of(new))
        is_done = await self._internals.commit(swap) if self._internals.store else True
        if is_done:
            self._texts[dag_id] = _text_of(new)
        await self._refresh()
        self._on_change()
        return is_done

    async def _runs_of(self, dag_id: str, backfill: Backfill) -> list[Found]:
        """One for each of its dates that has any."""
        span = [to_utc(each) for each in (backfill.first, backfill.last)]
        known, dates = self._dates.get(dag_id, (None, set()))
        if not (known and (known.first, known.last) == (backfill.first, backfill.last)):
            if dag := self._internals.catalog.get(dag_id):
                times = (each.logical_date.timestamp() for each in runs_between(dag, *span))
                dates = await self._internals.in_thread(partial(set, times))
                self._dates[dag_id] = backfill, dates
            else:
                dates = set()
        first, last = (each.timestamp() for each in span)
        found = await self._internals.survey(lambda runs: runs.between(dag_id, first, last))
        return list(
            {r.logical_time: r for r in found if r.logical_time in dates or not dates}.values()
        )

    async def latest(self, dag_id: str) -> Backfill | None:
        """Until it has ended by itself, its counts are those of its runs as they are now."""
        await self._refresh()
        if dag_id not in self._texts:
            return None
        if (latest := self._known(dag_id)).state in ("running", "stopped"):
            latest.ended = await self._count(dag_id, latest)
        try:
            self._internals.catalog.refuse_if_missing(dag_id)
        except DagNotFound as error:
            latest.reason = f"It waits. {error}" if latest.state == "running" else latest.reason
        return latest

    async def _count(self, dag_id: str, backfill: Backfill) -> dict[str, int]:
        runs = await self._runs_of(dag_id, backfill)
        return dict(Counter(str(r.state) for r in runs if r.ended and not backfill.is_to_rerun(r)))

    async def plan(
        self, dag: DAG, first: date | datetime, last: date | datetime, rerun: Rerun
    ) -> Backfill:
        span = _moment(first, dag, time.min), _moment(last, dag, time.max)
        dates = await self._internals.in_thread(
            lambda: list(islice(due_between(dag, *span), MOST_RUNS + 1))
        )
        if len(dates) > MOST_RUNS:
            raise ArgumentError(f"That is over {MOST_RUNS:,} runs. Use `asyncflow backfill`.")
        ends = (
            each.logical_date.astimezone(_zone(dag)).isoformat() for each in (dates[0], dates[-1])
        )
        plan = Backfill(next(ends), next(ends), len(dates), rerun, self._internals.unique_time())
        runs = await self._runs_of(dag.dag_id, plan)
        plan.existing, plan.again = len(runs), sum(map(plan.is_to_rerun, runs))
        if plan.again and rerun == "all":
            marks = filter(None, (task.marked_task for task in dag.tasks))
            plan.marked = [f"{task_id} in {dag_id}" for dag_id, task_id, *_ in marks]
        return plan

    async def start(self, dag: DAG, plan: Backfill) -> None:
        await self._refresh()
        old, plan.state = self._texts.get(dag.dag_id), "running"
        is_busy = old and self._known(dag.dag_id).state == "running"
        if is_busy or not await self._swap(dag.dag_id, old, plan):
            raise RunConflict(f"A backfill of `{dag.dag_id}` is going on. Stop it first.")

    async def stop(self, dag_id: str) -> bool:
        """The runs that it has started go on. False if none was going on."""
        await self._refresh()
        if not (old := self._texts.get(dag_id)) or self._known(dag_id).state != "running":
            return False
        reason = "It was stopped, and starts no more runs."
        return await self._swap(
            dag_id, old, replace(self._known(dag_id), state="stopped", reason=reason)
        )

    async def _fill(self, dag: DAG, plan: Backfill) -> None:
        key, reason = ("backfill", dag.dag_id), ""
        end_turn = await self._internals.take_turn(key, f"the backfill of `{dag.dag_id}`")
        try:
            dates = runs_between(dag, plan.first, plan.last)
            await fill(self._engine, dag, dates, plan.rerun, plan.began)
        except (EngineClosed, DagNotFound):  # It goes on after a restart, or once its file loads.
            return
        except StoreError:
            await asyncio.sleep(_AFTER_AN_OUTAGE)
            asyncio.get_running_loop().call_soon(self._refresh_soon, None)
            return
        except Exception as error:
            reason = mask(str(error))
        finally:
            end_turn()
        with suppress(StoreError):  # It is then taken up again, and finds its runs.
            ended = await self._count(dag.dag_id, plan)
            state = "success" if ended.get("success", 0) >= plan.total and not reason else "failed"
            self._tasks.pop(dag.dag_id, None)
            await self._swap(
                dag.dag_id, _text_of(plan), replace(plan, state=state, reason=reason, ended=ended)
            )
