"""The pages of one DAG. All that a page shows is in its address, so that a link can be shared."""

import tokenize
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from asyncflow.engine.api import overview
from asyncflow.engine.api.profiling import PHASES
from asyncflow.engine.api.run import Run
from asyncflow.runtime.secrets import mask
from asyncflow.store.rows import RunRow
from asyncflow.web import forms, layout, panel
from asyncflow.web.api.models import DagLine, RunDetail, RunLine, TheWindow, Window
from asyncflow.web.api.tasks import find_try, search_log
from asyncflow.web.assets import causes_of
from asyncflow.web.responses import as_json, page, prefix_of, templates
from asyncflow.web.site import Site, TheSite

router = APIRouter()
_RUNS_IN_GRID, _TASKS_IN_GRID, _ROWS_IN_TIMELINE = 25, 200, 200
_SHOW_TASKS = "grid", "timeline", "tasks", "log"
_REFRESH_HEAD_ONLY = "graph", "trigger"
"""On these pages a live update fetches only the header."""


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

    async def render(self, tab: str, run: Run | RunRow | None = None, **values: Any) -> Response:
        site, dag_id, head, causes = self.site, self.dag_id, None, []
        followed = dag_id if tab in _SHOW_TASKS else None
        if tab in _REFRESH_HEAD_ONLY:
            values["source"] = f"{prefix_of(self.request)}/dags/{quote(dag_id, safe='')}/head"
        if isinstance(run, Run):
            head, causes = await RunDetail.of_run(site, run), await causes_of(site, run)
        elif run:
            head, causes = RunDetail.of_row(run), await causes_of(site, run)
        return page(
            self.request,
            f"{tab}.html",
            tab=tab,
            dag=DagLine.of(site, dag_id),
            run_id=self.run_id,
            run=head,
            causes=causes,
            runs=[*map(RunLine.of, await site.latest(dag_id, _RUNS_IN_GRID))],
            version=site.feeds.version(followed),
            followed=followed,
            **values,
        )


async def _view(request: Request, site: TheSite, dag_id: str, run: str | None = None) -> View:
    await site.require(dag_id)
    latest = (each.run_id for each in await site.latest(dag_id, 1))
    return View(request, site, dag_id, next(latest, None) if run is None else run or None)


TheView = Annotated[View, Depends(_view)]


@router.get("/dags/{dag_id}")
async def graph(view: TheView, flip: Annotated[list[str] | None, Query()] = None) -> Response:
    """`flip` names the groups that are folded or opened, against how they are at first."""
    site = view.site
    run: Run | RunRow | None
    if view.run_id and (row := await site.slow_to_restore(view.dag_id, view.run_id)):
        key, run, (shape, tasks) = row.graph, row, await site.stored_states(row)
    else:
        run = await view.run()
        key, shape = await site.shape(run or await site.runnable(view.dag_id))
        tasks = overview.standings(run) if run else {}
    folded = frozenset(layout.folded_at_first(shape).symmetric_difference(flip or ()))

    def draw() -> str:
        picture = layout.lay_out(shape, folded)
        return templates().get_template("graph.svg").render(picture=picture) if picture else ""

    drawing = await site.drawings.get((key, folded), partial(site.internals.in_thread, draw))
    now = site.code_of(view.dag_id)
    has_changed = bool(run and now and (await site.shape(now))[0] != key)
    values = {"standings": as_json(tasks), "flipped": bool(flip), "has_changed": has_changed}
    return await view.render(
        "graph", run, drawing=Markup(drawing), is_empty=not shape.tasks, **values
    )


@router.get("/dags/{dag_id}/head")
async def head(view: TheView) -> Response:
    return await view.render("head")


@router.get("/dags/{dag_id}/log")
async def log(
    view: TheView,
    task: str,
    index: int = -1,
    try_number: Annotated[int | None, Query(alias="try")] = None,
    search: str = "",
) -> Response:
    if (run := await view.run()) is None:
        raise HTTPException(404, "A log is that of a run.")
    record = await overview.instance(run, task, index)
    tried = await find_try(run, task, index, try_number)
    shown = await view.site.internals.in_thread(
        lambda: {"chosen": overview.TryLine.of(tried), "outcome": tried.outcome}
    )
    found = await search_log(tried, search) if search else None
    return await view.render(
        "log", run, **shown, of=record, name=record.name, search=search, found=found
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
    found = await site.latest(view.dag_id, window.reach, window.offset)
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
        except FileNotFoundError:
            raise HTTPException(404, f"The file of `{dag.dag_id}` is gone.") from None
        except (OSError, SyntaxError, ValueError) as error:
            why = getattr(error, "strerror", None) or "it is not Python text"
            raise HTTPException(404, f"The file of `{dag.dag_id}` cannot be read: {why}.") from None
        return Markup(highlight(text, PythonLexer(stripnl=False), HtmlFormatter(linenos="inline")))

    code = await view.site.internals.in_thread(coloured)
    return await view.render("source", code=code, file=Path(dag.fileloc).name, doc_md=dag.doc_md)


@router.get("/dags/{dag_id}/trigger")
async def trigger(view: TheView, like: str = "") -> Response:
    def fields() -> dict[str, Any]:
        conf, given = forms.values_of(earlier) if earlier else ({}, {})
        return {"params": forms.of_params(dag, conf), "inputs": forms.of_input(dag, given)}

    dag = await view.site.runnable(view.dag_id)
    await view.site.learn_secrets(dag.dag_id)
    earlier = await view.site.run(dag.dag_id, like) if like else None
    return await view.render("trigger", **await view.site.internals.in_thread(fields), like=like)


@router.get("/dags/{dag_id}/backfill")
async def backfill(view: TheView) -> Response:
    return await view.render("backfill", latest=await view.site.backfills.latest(view.dag_id))
