"""DAGs: listing, pausing and backfilling them."""

from dataclasses import dataclass
from datetime import date, datetime
from math import inf
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException
from pydantic import BeforeValidator, TypeAdapter

from asyncflow.core.dates import iso
from asyncflow.core.wording import count
from asyncflow.graph import drawing
from asyncflow.graph.dag import DAG
from asyncflow.scheduler.backfill import Rerun
from asyncflow.scheduler.scheduler import Scheduler
from asyncflow.web.actions import TheAct
from asyncflow.web.api.models import Body, DagLine, Page, TheWindow, Window
from asyncflow.web.backfills import Backfill
from asyncflow.web.responses import Json
from asyncflow.web.site import Site, TheSite

router = APIRouter(tags=["dags"])
State = Literal["", "failed", "success", "running", "queued", "held", "active", "paused"]
Order = Literal["name", "last", "next"]


@dataclass
class DagFilter:
    search: str
    state: State
    tag: str
    owner: str
    sort: Order

    @property
    def is_narrowed(self) -> bool:
        return bool(self.search or self.state or self.tag or self.owner)

    def fits(self, dag_id: str, dag: DAG | None) -> bool:
        tags, owners = ([*map(str, dag.tags)], owners_of(dag)) if dag else ([], [])
        text = " ".join([dag_id, (dag and dag.description) or "", *owners, *tags]).casefold()
        is_named = self.tag in ("", *tags) and self.owner in ("", *owners)
        return is_named and all(word in text for word in self.search.casefold().split())


async def _dag_filter(
    search: str = "", state: State = "", tag: str = "", owner: str = "", sort: Order = "name"
) -> DagFilter:
    return DagFilter(search, state, tag, owner, sort)


TheDagFilter = Annotated[DagFilter, Depends(_dag_filter)]


def owners_of(dag: DAG) -> list[str]:
    return [each.strip() for each in dag.owner.split(",") if each]


async def find_dags(site: Site, wanted: DagFilter, window: Window) -> Page[DagLine]:
    def is_in_state(dag_id: str) -> bool:
        if wanted.state in ("active", "paused"):
            return site.internals.catalog.is_paused(dag_id) is (wanted.state == "paused")
        return dag_id in latest and latest[dag_id].state == wanted.state

    def next_run(dag_id: str) -> float:
        scheduler = site.scheduler_for(dag_id)
        status = scheduler and scheduler.status(dag_id)
        coming = status and not status.is_paused and status.next_run
        return coming.run_after.timestamp() if coming else inf

    ids, latest = await site.dag_ids(), {}
    if wanted.state or wanted.sort == "last":
        latest = {run.dag_id: run for run in await site.internals.survey(lambda e: e.latest())}
    if wanted.is_narrowed:
        ids = [name for name in ids if wanted.fits(name, site.code_of(name))]
        ids = [*filter(is_in_state, ids)] if wanted.state else ids
    if wanted.sort == "last":
        ids.sort(key=lambda name: -latest[name].created if name in latest else inf)
    elif wanted.sort == "next":
        ids.sort(key=next_run)
    found = window.within(ids)
    return Page([DagLine.of(site, name) for name in found.items], found.next_offset)


@router.get("/dags", response_model=Page[DagLine])
async def list_dags(site: TheSite, window: TheWindow, wanted: TheDagFilter) -> Json:
    """`search` looks in ids, descriptions, owners and tags. `state` is that of the latest run,
    or `active` or `paused`. `sort` goes by name, by the last run or by the next.
    """
    return Json(await find_dags(site, wanted, window))


@router.get("/load-errors")
async def list_load_errors(site: TheSite, window: TheWindow) -> Json:
    """The files that do not load, each with `file`, `line` and `message`."""
    errors = [{**each.location._asdict(), "message": each.message} for each in site.load_errors()]
    return Json(window.within(errors))


@router.get("/dags/{dag_id}", response_model=DagLine)
async def get_dag(site: TheSite, dag_id: str) -> Json:
    await site.require(dag_id)
    return Json(DagLine.of(site, dag_id))


@router.get("/dags/{dag_id}/graph")
async def get_graph(site: TheSite, dag_id: str) -> Json:
    """Its `tasks` and `edges`."""
    dag = await site.runnable(dag_id)
    return Json(await site.internals.in_thread(lambda: drawing.to_data(dag)))


class Pausing(Body):
    is_paused: bool


async def _scheduler_of(site: Site, dag_id: str) -> Scheduler:
    await site.require(dag_id)
    if (scheduler := site.scheduler_for(dag_id)) is None:
        raise HTTPException(409, f"No scheduler has `{dag_id}` here.")
    return scheduler


@router.get("/dags/{dag_id}/overdue")
async def get_overdue(site: TheSite, dag_id: str) -> Json:
    """How many `runs` its schedule makes at once if not paused, and the `first` one's date."""
    overdue = await (await _scheduler_of(site, dag_id)).overdue(dag_id)
    first = overdue.first and iso(overdue.first.timestamp())
    return Json({"runs": overdue.runs, "first": first, "text": str(overdue)})


@router.patch("/dags/{dag_id}", response_model=DagLine)
async def pause_or_unpause(site: TheSite, act: TheAct, dag_id: str, body: Pausing) -> Json:
    scheduler = await _scheduler_of(site, dag_id)
    await (scheduler.pause if body.is_paused else scheduler.unpause)(dag_id)
    act.done(f"{'Paused' if body.is_paused else 'Unpaused'} {dag_id}.", dag_id=dag_id)
    return Json(DagLine.of(site, dag_id))


def _day_if_no_time(given: Any) -> Any:
    is_day = isinstance(given, str) and len(given) == len("2000-01-01")
    return date.fromisoformat(given) if is_day else _MOMENT.validate_python(given)


_MOMENT = TypeAdapter(datetime)
DayOrMoment = Annotated[datetime | date, BeforeValidator(_day_if_no_time)]


class Filling(Body):
    first: DayOrMoment
    last: DayOrMoment
    rerun: Rerun = "none"
    dry_run: bool = False


@router.post("/dags/{dag_id}/backfill", response_model=Backfill)
async def start_backfill(site: TheSite, act: TheAct, dag_id: str, body: Filling) -> Json:
    """A date is that whole day in the DAG's zone. A time is in UTC unless it has an offset."""
    dag = await site.runnable(dag_id)
    plan = await site.backfills.plan(dag, body.first, body.last, body.rerun)
    if body.dry_run:
        act.changed_nothing()
    else:
        await site.backfills.start(dag, plan)
        act.done(f"Began a backfill of {count(plan.total, 'run')}, {plan.first} to {plan.last}.")
    return Json(plan)


@router.get("/dags/{dag_id}/backfill", response_model=Backfill)
async def get_backfill(site: TheSite, dag_id: str) -> Json:
    if (latest := await site.backfills.latest(dag_id)) is None:
        raise HTTPException(404, f"No backfill of `{dag_id}` was started here.")
    return Json(latest)


@router.delete("/dags/{dag_id}/backfill", response_model=Backfill)
async def stop_backfill(site: TheSite, act: TheAct, dag_id: str) -> Json:
    if await site.backfills.stop(dag_id):
        act.done("Stopped the backfill. The runs that it has started go on.")
    else:
        act.changed_nothing("No backfill was going on.")
    return await get_backfill(site, dag_id)
