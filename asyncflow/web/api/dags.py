"""DAGs: listing, pausing and backfilling them."""

from datetime import datetime

from fastapi import APIRouter, HTTPException

from asyncflow.core.dates import iso
from asyncflow.graph import drawing
from asyncflow.scheduler.backfill import Rerun
from asyncflow.scheduler.scheduler import Scheduler
from asyncflow.web.answers import Json
from asyncflow.web.api.models import Body, DagLine, Page, TheWindow, Window
from asyncflow.web.backfills import Backfill
from asyncflow.web.site import Site, TheSite

router = APIRouter(tags=["dags"])


async def find_dags(site: Site, search: str, window: Window) -> Page[DagLine]:
    def matches(dag_id: str) -> bool:
        dag = site.code_of(dag_id)
        about = [dag.description or "", dag.owner, *map(str, dag.tags)] if dag else []
        text = " ".join([dag_id, *about]).casefold()
        return all(word in text for word in words)

    words = search.casefold().split()
    found = window.within([name for name in await site.dag_ids() if not words or matches(name)])
    return Page([DagLine.of(site, name) for name in found.items], found.next_offset)


@router.get("/dags", response_model=Page[DagLine])
async def list_dags(site: TheSite, window: TheWindow, search: str = "") -> Json:
    """`search` looks in ids, descriptions, owners and tags."""
    return Json(await find_dags(site, search, window))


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
async def pause_or_unpause(site: TheSite, dag_id: str, body: Pausing) -> Json:
    scheduler = await _scheduler_of(site, dag_id)
    await (scheduler.pause if body.is_paused else scheduler.unpause)(dag_id)
    site.feeds.note_change()
    return Json(DagLine.of(site, dag_id))


class Filling(Body):
    first: datetime
    last: datetime
    rerun: Rerun = "none"
    dry_run: bool = False


@router.post("/dags/{dag_id}/backfill", response_model=Backfill)
async def start_backfill(site: TheSite, dag_id: str, body: Filling) -> Json:
    """Dates are in UTC unless they have an offset."""
    dag = await site.runnable(dag_id)
    plan = await site.backfills.plan(dag, body.first, body.last)
    if not body.dry_run:
        site.backfills.start(dag, plan, body.rerun)
    return Json(plan)


@router.get("/dags/{dag_id}/backfill", response_model=Backfill)
async def get_backfill(site: TheSite, dag_id: str) -> Json:
    if dag_id not in site.backfills.latest:
        raise HTTPException(404, f"No backfill of `{dag_id}` was started here.")
    return Json(site.backfills.latest[dag_id])


@router.delete("/dags/{dag_id}/backfill", response_model=Backfill)
async def stop_backfill(site: TheSite, dag_id: str) -> Json:
    site.backfills.stop(dag_id)
    return await get_backfill(site, dag_id)
