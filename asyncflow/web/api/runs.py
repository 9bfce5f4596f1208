"""Runs: listing, starting and following them."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from msgspec import structs

from asyncflow.core.errors import (
    ArgumentError,
    EngineClosed,
    FellBehind,
    InputError,
    ParamValidationError,
)
from asyncflow.core.events import Event
from asyncflow.core.states import DagRunState
from asyncflow.engine.api import overview
from asyncflow.engine.api.internals import RunRequest
from asyncflow.engine.api.run import Run
from asyncflow.engine.api.survey import Found, Ids
from asyncflow.graph.dag import DAG
from asyncflow.runtime.secrets import mask_data, redact
from asyncflow.store.people import User
from asyncflow.web import forms
from asyncflow.web.actions import TheAct, user_of
from asyncflow.web.api.models import Body, FoundRun, Page, RunDetail, RunLine, TheWindow
from asyncflow.web.assets import STARTED
from asyncflow.web.responses import Json, as_json, event, large_json, stream
from asyncflow.web.site import Site, TheRun, TheSite

router = APIRouter(tags=["runs"])
RUN = "/dags/{dag_id}/runs/{run_id}"
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the run's end.")]


@router.get("/dags/{dag_id}/runs", response_model=Page[RunLine])
async def list_runs(
    site: TheSite,
    dag_id: str,
    window: TheWindow,
    state: DagRunState | None = None,
    order: Literal["created", "date"] = "created",
) -> Json:
    """The newest first, or else the latest logical date."""
    await site.require(dag_id)
    if order == "date" and state:
        raise ArgumentError("Runs in one state are listed in the order in which they were made.")
    span = window.offset, window.reach
    found = await (
        site.latest(dag_id, window.reach, window.offset)
        if order == "date"
        else site.internals.ask(lambda runs: runs.newest(dag_id, state, *span))
    )
    return Json(window.page([*map(RunLine.of, found)]))


async def find_across(
    site: Site, dag_id: str | None, state: str | None, label: list[str], before: str, limit: int
) -> list[Found]:
    if any("=" not in text for text in label):
        raise ArgumentError("A label is given as NAME=VALUE.")
    labels = dict(text.partition("=")[::2] for text in label)
    last = Ids(*before.partition("/")[::2]) if before else None
    return await site.internals.survey(lambda runs: runs.find(dag_id, state, labels, last, limit))


@router.get("/runs", response_model=list[FoundRun])
async def find_runs(
    site: TheSite,
    label: Annotated[list[str] | None, Query(description="NAME=VALUE")] = None,
    dag_id: str | None = None,
    state: DagRunState | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[str, Query(description="DAG_ID/RUN_ID, of the page before.")] = "",
) -> Json:
    """Of any DAG, the newest first."""
    found = await find_across(site, dag_id, state, label or [], before, limit)
    return Json([*map(FoundRun.of, found)])


class Start(Body):
    conf: dict[str, Any] | None = None
    input: dict[str, Any] | None = None
    run_id: str | None = None
    logical_date: datetime | None = None
    timeout: float | None = None
    labels: dict[str, str] | None = None
    tenant: str | None = None
    start_at: float | datetime | None = None
    like: str | None = None
    """An earlier run, whose conf, input, labels and tenant fill in what these leave out."""
    dry_run: bool = False

    async def request(self, site: Site, dag: DAG) -> RunRequest:
        conf, given, labels, tenant = self.conf, self.input, self.labels, self.tenant
        if self.like:
            earlier = await site.run(dag.dag_id, self.like)
            conf, known = await site.internals.in_thread(partial(forms.values_of, earlier))
            conf |= self.conf or {}
            given = known | (given or {}) if dag.input_model else given
            labels, tenant = earlier.labels | (labels or {}), tenant or earlier.tenant
        made = RunRequest(dag, given, conf, self.run_id, self.logical_date, None, self.timeout)
        made.labels, made.start_at, made.tenant = labels, self.start_at, tenant
        return made


@contextmanager
def callers_trace(request: Request) -> Iterator[None]:
    """Continue the trace in the request's headers, unless the host has done so already."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or trace.get_current_span().get_span_context().is_valid:
        yield
        return
    from opentelemetry import context, propagate

    token = context.attach(propagate.extract(request.headers))
    try:
        yield
    finally:
        context.detach(token)


@router.post("/dags/{dag_id}/runs", response_model=RunDetail, responses={202: {"model": RunDetail}})
async def start_run(
    request: Request,
    site: TheSite,
    act: TheAct,
    dag_id: str,
    body: Start | None = None,
    wait: Wait = 0,
) -> Json:
    """The status is 200 if the run has ended, well or badly, and otherwise 202.

    A `dry_run` only checks the conf and the input.
    """
    body = body or Start()
    if body.run_id in (".", ".."):
        raise ArgumentError(f"No URL can name the run id {body.run_id!r}.")
    await site.learn_secrets(dag_id)
    asked = await body.request(site, await site.runnable(dag_id))
    check = partial(site.internals.in_thread, partial(forms.check_run, asked))
    if body.dry_run:
        await check()
        act.changed_nothing()
        return Json({})
    try:
        with callers_trace(request):
            run, is_new = await site.internals.start(asked)
    except (InputError, ParamValidationError):  # It names one bad field, and `check` all.
        await check()
        raise
    if is_new:
        act.done(f"{STARTED} {run.run_id}.", run_id=run.run_id)
    else:
        act.changed_nothing(f"No run was started: {run.run_id} exists, and the first stands.")
    await _wait_for(run, wait)
    status = 200 if overview.listed(run).ended else 202
    return await detail(site, run, status, results=True)


async def _wait_for(run: Run, seconds: float) -> None:
    if seconds:
        with suppress(TimeoutError):
            await asyncio.wait_for(run.wait(), seconds)


async def detail(
    site: Site, run: Run, status: int = 200, *, results: bool = False, user: User | None = None
) -> Json:
    def encoded() -> bytes:
        if user and not user.may("operator"):
            shown.results = redact(shown.results)
        return large_json(shown)

    shown = await RunDetail.of_run(site, run, results=results)
    return Json(await site.internals.in_thread(encoded), status)


@router.get(RUN, response_model=RunDetail)
async def get_run(request: Request, site: TheSite, run: TheRun, wait: Wait = 0) -> Json:
    await _wait_for(run, wait)
    return await detail(site, run, results=True, user=user_of(request))


def _as_event(each: Event, id: int | None, user: User) -> str:
    fields = structs.asdict(each)
    return event(as_json(fields if user.may("operator") else mask_data(redact(fields))), id)


@router.get(f"{RUN}/events", response_class=Response)
async def stream_run_events(
    request: Request,
    run: TheRun,
    after: Annotated[int, Query(ge=0)] = 0,
    last_event_id: Annotated[int, Header(ge=0)] = 0,
) -> Response:
    """Server-sent events from the run's start, or from `after`. The last is named `end`."""

    async def events() -> AsyncIterator[str]:
        with suppress(EngineClosed):  # With no `end`, the client asks again.
            async for each in run.events(last_event_id or after):
                yield _as_event(each, each.number, user_of(request))
            yield event(as_json({"state": run.state}), name="end")

    return stream(request, events())


@router.get("/events", response_class=Response)
async def stream_all_events(request: Request, site: TheSite) -> Response:
    """Those of all runs from now on. A reader that lags by 10,000 gets `behind`, and is cut off."""

    async def events() -> AsyncIterator[str]:
        with closing(site.engine.events(10_000)) as source:
            yield ": listening\n\n"
            try:
                async for each in source:
                    yield _as_event(each, None, user_of(request))
            except FellBehind as error:
                yield event(as_json({"detail": str(error)}), name="behind")

    return stream(request, events())
