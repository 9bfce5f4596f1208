"""The pages that span all DAGs."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from asyncflow.core.errors import AsyncflowError
from asyncflow.core.states import FOR_A_SIGNAL
from asyncflow.engine.api.survey import Waiting
from asyncflow.web import assets, attention, forms
from asyncflow.web.api import settings
from asyncflow.web.api.dags import TheDagFilter, find_dags, owners_of
from asyncflow.web.api.models import DagLine, TheWindow, Window
from asyncflow.web.api.runs import find_across
from asyncflow.web.editing import readable
from asyncflow.web.responses import page
from asyncflow.web.site import Site, TheSite

router = APIRouter()
_RECENT_RUNS, _FORMS_ON_A_PAGE = 8, 20
_KINDS = {
    "failed": ("Failed", "In the last 24 hours, or as the latest run of their DAG."),
    "late": ("Late", "Due for over a minute and not begun, or kept from being scheduled."),
    "waiting": ("Waiting for a person", "Open questions and signals, the oldest first."),
    "broken": ("Files that do not load", "Their DAGs make no runs meanwhile."),
}


@router.get("/")
async def front(
    request: Request, site: TheSite, window: TheWindow, wanted: TheDagFilter
) -> Response:
    version, dags = site.feeds.version(), await find_dags(site, wanted, window)
    recent = await site.internals.survey(
        lambda runs: {
            each.dag_id: runs.by_date(each.dag_id, 0, _RECENT_RUNS) for each in dags.items
        }
    )
    tags = {str(tag) for dag in site.dags() for tag in dag.tags} | {wanted.tag}
    owners = {owner for dag in site.dags() for owner in owners_of(dag)} | {wanted.owner}
    values = {
        "tags": [(each, each) for each in sorted(tags) if each],
        "owners": [(each, each) for each in sorted(owners) if each],
        "tiles": await attention.tiles(site),
        "errors": site.load_errors(),
    }
    shown = {"dags": dags, "recent": recent, "wanted": wanted, "window": window}
    return page(request, "dags.html", 200, **values, **shown, version=version)


@router.get("/runs")
async def run_list(
    request: Request,
    site: TheSite,
    label: Annotated[list[str] | None, Query()] = None,
    dag_id: str = "",
    state: Literal["", "queued", "running", "held", "failed", "success"] = "",
    before: str = "",
) -> Response:
    version, most, label = site.feeds.version(), Window().limit, [*filter(None, label or ())]
    found = await find_across(site, dag_id.strip() or None, state or None, label, before, most + 1)
    asked = {"label": label, "dag_id": dag_id, "state": state, "before": before}
    shown = {"runs": found[:most], "has_more": len(found) > most}
    return page(request, "runs.html", 200, **asked, **shown, version=version)


async def _forms_for(site: Site, waits: list[Waiting]) -> dict[Waiting, tuple[Any, Any]]:
    """Each one's question and its fields. A signal has neither."""
    found: dict[Waiting, tuple[Any, Any]] = {}
    for each in waits:
        if each.reason.startswith(FOR_A_SIGNAL):
            found[each] = None, ()
            continue
        for question in await (await site.run(each.dag_id, each.run_id)).questions():
            if (question.task_id, question.map_index) == (each.task_id, each.map_index):
                found[each] = forms.masked(question), forms.of_question(question)
    return found


@router.get("/attention/{kind}")
async def attention_list(
    request: Request,
    site: TheSite,
    window: TheWindow,
    kind: Literal["failed", "late", "waiting", "broken"],
) -> Response:
    version, values = site.feeds.version(), dict[str, Any]()
    if kind == "waiting":
        window = Window(window.offset, _FORMS_ON_A_PAGE)
        values["found"] = window.within(await attention.waiting(site))
        values["forms"] = await _forms_for(site, values["found"].items)
    elif kind == "broken":
        values["found"] = window.within(site.load_errors())
    else:
        values["found"] = window.within(await getattr(attention, kind)(site))
    title, meaning = _KINDS[kind]
    values |= {"kind": kind, "title": title, "meaning": meaning, "window": window}
    return page(request, "attention.html", 200, **values, version=version)


@router.get("/assets")
async def asset_list(
    request: Request, site: TheSite, window: TheWindow, search: str = "", dag_id: str = ""
) -> Response:
    def fits(line: assets.AssetLine) -> bool:
        dags = {*line.consumers, *(producer for producer, _ in line.producers), ""}
        return dag_id in dags and search.casefold() in f"{line.name} {line.uri}".casefold()

    version, dags, internals = site.feeds.version(), site.dags(), site.internals
    found = window.within(await internals.in_thread(lambda: [*filter(fits, assets.lines_of(dags))]))
    latest = await internals.read(
        lambda: {e.uri: internals.assets.latest(e.keys) for e in found.items}
    )
    values = {"assets": found, "latest": latest, "search": search, "dag_id": dag_id}
    line_of = partial(DagLine.of, site)
    return page(
        request, "assets.html", 200, **values, line_of=line_of, window=window, version=version
    )


@router.get("/activity")
async def activity(
    request: Request, site: TheSite, window: TheWindow, dag_id: str = "", run_id: str = ""
) -> Response:
    about = {name: id for name, id in {"dag_id": dag_id, "run_id": dag_id and run_id}.items() if id}
    version = site.feeds.version()
    actions = window.page(await site.actions.find(about, window.offset, window.reach))
    values = {"actions": actions, "about": about, "window": window}
    return page(request, "activity.html", 200, **values, version=version)


@router.get("/settings")
async def setting_list(request: Request, site: TheSite) -> Response:
    def shown(kinds: str, name: str) -> str:
        known = {}
        with suppress(AsyncflowError):  # It must still be listed, so that it can be deleted.
            known = readable(site.internals, settings.KINDS[kinds], name)
        parts = (known.get(key) for key in ("value", "conn_type", "host"))
        return " ".join(filter(None, parts))

    version = site.feeds.version()
    await site.learn_secrets("")
    lines = {name: settings.lines_of(site.internals, kind) for name, kind in settings.KINDS.items()}
    values = {"lines": lines, "shown": shown, "has_store": bool(site.internals.store)}
    return page(request, "settings.html", 200, **values, version=version)


@router.get("/settings/{kind}")
async def setting_form(
    request: Request, site: TheSite, kind: Literal["variable", "connection"], name: str = ""
) -> Response:
    await site.learn_secrets("")
    known = readable(site.internals, kind, name) if name else {}
    values = {"kind": kind, "name": name, "known": known, "has_store": bool(site.internals.store)}
    return page(request, "setting.html", 200, **values)
