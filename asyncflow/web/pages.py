"""The pages. All that a page shows is in its address, so that a link can be shared."""

import tokenize
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from asyncflow.engine.api import overview
from asyncflow.engine.api.profiling import PHASES
from asyncflow.engine.api.run import Run
from asyncflow.runtime.secrets import mask
from asyncflow.web import forms, layout, panel
from asyncflow.web.answers import as_json, page, templates
from asyncflow.web.api.dags import find_dags
from asyncflow.web.api.models import DagLine, RunDetail, RunLine, TheWindow, Window
from asyncflow.web.api.settings import KINDS, lines_of
from asyncflow.web.site import Site, TheSite

router = APIRouter()
_RUNS_IN_GRID, _TASKS_IN_GRID, _ROWS_IN_TIMELINE = 25, 200, 200


@router.get("/")
async def dag_list(
    request: Request, site: TheSite, window: TheWindow, search: str = ""
) -> Response:
    dags = await find_dags(site, search, window)
    recent = await site.internals.ask(
        lambda runs: {
            each.dag_id: [*map(RunLine.of, runs.newest(each.dag_id, None, 0, 8))]
            for each in dags.items
        }
    )
    values = {"dags": dags, "recent": recent, "errors": site.load_errors(), "search": search}
    return page(request, "dags.html", 200, **values, window=window, version=site.feeds.version())


@router.get("/settings")
async def settings(request: Request, site: TheSite) -> Response:
    await site.internals.refresh_settings()
    lines = {name: lines_of(site.internals, kind) for name, kind in KINDS.items()}
    return page(request, "settings.html", lines=lines, has_store=bool(site.internals.store))


@dataclass
class View:
    """One of the pages of a DAG, and the run that it is about: by default the latest, and
    with an empty `run` none.
    """

    request: Request
    site: Site
    dag_id: str
    run_id: str | None

    async def run(self) -> Run | None:
        return await self.site.run(self.dag_id, self.run_id) if self.run_id else None

    async def render(self, tab: str, run: Run | RunDetail | None = None, **values: Any) -> Response:
        site, dag_id = self.site, self.dag_id
        return page(
            self.request,
            f"{tab}.html",
            tab=tab,
            dag=DagLine.of(site, dag_id),
            run_id=self.run_id,
            run=await RunDetail.of_run(site, run) if isinstance(run, Run) else run,
            runs=[*map(RunLine.of, await site.newest(dag_id, _RUNS_IN_GRID))],
            version=site.feeds.version(dag_id),
            **values,
        )


async def _view(request: Request, site: TheSite, dag_id: str, run: str | None = None) -> View:
    await site.require(dag_id)
    latest = (each.run_id for each in await site.newest(dag_id, 1))
    return View(request, site, dag_id, next(latest, None) if run is None else run or None)


TheView = Annotated[View, Depends(_view)]


@router.get("/dags/{dag_id}")
async def graph(view: TheView, flip: Annotated[list[str] | None, Query()] = None) -> Response:
    """`flip` names the groups that are folded or opened, against how they are at first."""
    site = view.site
    head: RunDetail | None
    if view.run_id and (row := await site.slow_to_restore(view.dag_id, view.run_id)):
        key, head, (shape, tasks) = row.graph, RunDetail.of_row(row), await site.glance(row)
    else:
        run = await view.run()
        key, shape = await site.shape(run or await site.runnable(view.dag_id))
        head = await RunDetail.of_run(site, run) if run else None
        tasks = overview.standings(run) if run else {}
    folded = frozenset(layout.folded_at_first(shape).symmetric_difference(flip or ()))

    def draw() -> str:
        picture = layout.lay_out(shape, folded)
        return templates().get_template("graph.svg").render(picture=picture) if picture else ""

    drawing = await site.drawings.get((key, folded), partial(site.internals.in_thread, draw))
    now = site.code_of(view.dag_id)
    has_changed = bool(head and now and (await site.shape(now))[0] != key)
    values = {"standings": as_json(tasks), "flipped": bool(flip), "has_changed": has_changed}
    return await view.render(
        "graph", head, drawing=Markup(drawing), is_empty=not shape.tasks, **values
    )


@router.get("/dags/{dag_id}/panel")
async def task_panel(
    view: TheView,
    window: TheWindow,
    task: str,
    index: int = -1,
    state: str | None = None,
    try_number: Annotated[int | None, Query(alias="try")] = None,
) -> Response:
    run = await view.run()
    values = await panel.about_task(view.site, view.dag_id, task, run)
    standing = None
    if run:
        standing = overview.standing_of(run, task)
        if standing.counts and index < 0:
            values |= await panel.about_mapped(run, task, state, window)
        else:
            record = await overview.instance(run, task, index)
            if index >= 0:
                standing = overview.Standing(
                    record.state or overview.WAITING, record.try_number, None
                )
            values |= {"name": record.name} | await panel.about_instance(
                view.site, run, record, try_number
            )
    ids = {"dag_id": view.dag_id, "run_id": view.run_id, "index": index, "state": state}
    return page(view.request, "panel.html", 200, **values, **ids, standing=standing, window=window)


@router.get("/dags/{dag_id}/grid")
async def grid(view: TheView, window: TheWindow, row: Annotated[int, Query(ge=0)] = 0) -> Response:
    site, window = view.site, Window(window.offset, _RUNS_IN_GRID)
    found = await site.newest(view.dag_id, window.reach, window.offset)
    runs = window.page([*map(RunLine.of, found)])
    states = {each.run_id: await site.task_states(view.dag_id, each.run_id) for each in runs.items}
    names = list({name: None for column in states.values() for name in column})
    rows = Window(row, _TASKS_IN_GRID)
    return await view.render(
        "grid", columns=runs, states=states, names=rows.within(names), window=window, rows=rows
    )


@router.get("/dags/{dag_id}/timeline")
async def timeline(view: TheView) -> Response:
    def measure(run: Run) -> dict[str, Any]:
        profile = run.profile()
        lines, critical = profile.longest(_ROWS_IN_TIMELINE), set(profile.critical_path)
        shown = {"lines": lines, "indents": overview.indents(lines), "critical": critical}
        return {"profile": profile, "phases": PHASES[1:], **shown}

    run = await view.run()
    return await view.render(
        "timeline", run, **await view.site.internals.in_thread(partial(measure, run)) if run else {}
    )


@router.get("/dags/{dag_id}/tasks")
async def task_list(view: TheView, window: TheWindow, state: str | None = None) -> Response:
    run = await view.run()
    found = (
        await overview.instances(run, None, state or None, window.offset, window.reach)
        if run
        else []
    )
    shown = {"instances": window.page(found), "indents": overview.indents(found)}
    return await view.render("tasks", run, **shown, window=window, state=state or None)


@router.get("/dags/{dag_id}/source")
async def source(view: TheView) -> Response:
    dag = await view.site.runnable(view.dag_id)
    await view.site.learn_secrets(dag.dag_id)

    def coloured() -> Markup:
        try:
            with tokenize.open(dag.fileloc) as file:
                text = mask(file.read())
        except (OSError, SyntaxError, ValueError) as error:
            raise HTTPException(
                404, f"The source of `{dag.dag_id}` cannot be read: {error}"
            ) from None
        return Markup(highlight(text, PythonLexer(stripnl=False), HtmlFormatter(linenos="inline")))

    code = await view.site.internals.in_thread(coloured)
    return await view.render("source", code=code, file=Path(dag.fileloc).name, doc_md=dag.doc_md)


@router.get("/dags/{dag_id}/trigger")
async def trigger(view: TheView) -> Response:
    dag = await view.site.runnable(view.dag_id)
    return await view.render("trigger", params=forms.of_params(dag), inputs=forms.of_input(dag))


@router.get("/dags/{dag_id}/backfill")
async def backfill(view: TheView) -> Response:
    return await view.render("backfill", latest=view.site.backfills.latest.get(view.dag_id))
