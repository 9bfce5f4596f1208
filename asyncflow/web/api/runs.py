"""Runs: starting, following and steering them."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Header, Query, Request, Response
from msgspec import structs

from asyncflow.core.errors import ArgumentError, EngineClosed, FellBehind
from asyncflow.core.events import Event
from asyncflow.core.states import DagRunState
from asyncflow.engine.api import overview
from asyncflow.engine.api.records import InstanceRecord
from asyncflow.engine.api.run import Run
from asyncflow.runtime.questions import Question
from asyncflow.web.answers import Json, as_json, event, large_json, stream
from asyncflow.web.api.models import Body, FoundRun, Page, RunDetail, RunLine, TheWindow
from asyncflow.web.site import Site, TheRun, TheSite

router = APIRouter(tags=["runs"])
RUN = "/dags/{dag_id}/runs/{run_id}"
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the run's end.")]


@router.get("/dags/{dag_id}/runs", response_model=Page[RunLine])
async def list_runs(
    site: TheSite, dag_id: str, window: TheWindow, state: DagRunState | None = None
) -> Json:
    """The newest first."""
    await site.require(dag_id)
    found = await site.newest(dag_id, window.reach, window.offset, state)
    return Json(window.page([*map(RunLine.of, found)]))


@router.get("/runs", response_model=list[FoundRun])
async def find_runs(
    site: TheSite,
    label: Annotated[list[str] | None, Query(description="NAME=VALUE")] = None,
    dag_id: str | None = None,
    state: DagRunState | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[str | None, Query(description="DAG_ID/RUN_ID, of the page before.")] = None,
) -> Json:
    """Stored runs of any DAG, the newest first."""
    if any("=" not in text for text in label or ()):
        raise ArgumentError("A label is given as NAME=VALUE.")
    labels = dict(text.partition("=")[::2] for text in label or ())
    last = _Ids(*before.partition("/")[::2]) if before else None
    find = partial(site.engine.store.list_runs, dag_id, state=state, labels=labels, limit=limit)
    return Json([*map(FoundRun.of, await site.internals.read(partial(find, before=last)))])


class _Ids(NamedTuple):
    dag_id: str
    run_id: str


class Start(Body):
    conf: dict[str, Any] | None = None
    input: dict[str, Any] | None = None
    run_id: str | None = None
    logical_date: datetime | None = None
    timeout: float | None = None
    labels: dict[str, str] | None = None
    tenant: str | None = None
    start_at: float | datetime | None = None


@contextmanager
def callers_trace(request: Request) -> Iterator[None]:
    """Unless the host's own instrumentation has taken it up already."""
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
    request: Request, site: TheSite, dag_id: str, body: Start | None = None, wait: Wait = 0
) -> Json:
    """The status is 200 if the run has ended, well or badly, and otherwise 202."""
    if body and body.run_id in (".", ".."):
        raise ArgumentError(f"No URL can name the run id {body.run_id!r}.")
    await site.learn_secrets(dag_id)
    dag = await site.runnable(dag_id)
    with callers_trace(request):
        run = await site.engine.start(dag, **dict(body or Start()))
    await _wait_for(run, wait)
    status = 200 if overview.listed(run).ended else 202
    return await _detail(site, run, status, results=True)


async def _wait_for(run: Run, seconds: float) -> None:
    if seconds:
        with suppress(TimeoutError):
            await asyncio.wait_for(run.wait(), seconds)


async def _detail(site: Site, run: Run, status: int = 200, *, results: bool = False) -> Json:
    detail = await RunDetail.of_run(site, run, results=results)
    return Json(await site.internals.in_thread(partial(large_json, detail)), status)


@router.get(RUN, response_model=RunDetail)
async def get_run(site: TheSite, run: TheRun, wait: Wait = 0) -> Json:
    await _wait_for(run, wait)
    return await _detail(site, run, results=True)


def _as_event(each: Event, id: int | None) -> str:
    return event(as_json(structs.asdict(each)), id)


@router.get(f"{RUN}/events", response_class=Response)
async def stream_run_events(
    run: TheRun,
    after: Annotated[int, Query(ge=0)] = 0,
    last_event_id: Annotated[int, Header(ge=0)] = 0,
) -> Response:
    """Server-sent events from the run's start, or from `after`. The last is named `end`."""

    async def events() -> AsyncIterator[str]:
        with suppress(EngineClosed):  # With no `end`, the client asks again.
            async for each in run.events(last_event_id or after):
                yield _as_event(each, each.number)
            yield event(as_json({"state": run.state}), name="end")

    return stream(events())


@router.get("/events", response_class=Response)
async def stream_all_events(site: TheSite) -> Response:
    """Those of all runs from now on. A reader that lags by 10,000 gets `behind`, and is cut off."""

    async def events() -> AsyncIterator[str]:
        with closing(site.engine.events(10_000)) as source:
            yield ": listening\n\n"
            try:
                async for each in source:
                    yield _as_event(each, None)
            except FellBehind as error:
                yield event(as_json({"detail": str(error)}), name="behind")

    return stream(events())


@router.post(f"{RUN}/cancel", response_model=RunDetail)
async def cancel_run(site: TheSite, run: TheRun, body: Body | None = None) -> Json:
    """It answers after the run's clean-ups and teardowns."""
    return await _detail(site, await run.cancel())


@router.post(f"{RUN}/resume", response_model=RunDetail)
async def resume_run(site: TheSite, run: TheRun, body: Body | None = None) -> Json:
    """Have a stored run go on in this engine, even if it is held."""
    return await _detail(site, await run.resume())


@dataclass
class Cleared:
    total: int
    names: list[str]
    """Of the first 200."""

    @classmethod
    def of(cls, records: list[InstanceRecord]) -> "Cleared":
        return cls(len(records), [each.name for each in records[:200]])


@router.post(f"{RUN}/retry", response_model=Cleared)
async def retry_run(run: TheRun, body: Body | None = None) -> Json:
    """Clear what failed, and what that kept from running."""
    return Json(Cleared.of(await run.retry()))


class Clearing(Body):
    task_id: str | None = None
    map_index: int | None = None
    downstream: bool = False
    upstream: bool = False
    only_failed: bool = False
    dry_run: bool = False


@router.post(f"{RUN}/clear", response_model=Cleared)
async def clear_tasks(run: TheRun, body: Clearing) -> Json:
    """Without a `task_id`, all of them."""
    return Json(Cleared.of(await run.clear(**dict(body))))


class Marking(Body):
    task_id: str
    state: Literal["success", "failed", "skipped"]
    map_index: int | None = None


@router.post(f"{RUN}/mark", response_model=RunDetail)
async def mark_task(site: TheSite, run: TheRun, body: Marking) -> Json:
    await run.mark(**dict(body))
    return await _detail(site, run)


class Signal(Body):
    name: str
    value: Any = None
    map_index: int = -1


@router.post(f"{RUN}/signals")
async def send_signal(site: TheSite, dag_id: str, run_id: str, body: Signal) -> Json:
    """`is_new` is false if it had been sent already."""
    return Json({"is_new": await site.engine.signal(dag_id, run_id, **dict(body))})


class Message(Body):
    name: str
    value: Any = None
    key: str | None = None


@router.post(f"{RUN}/messages")
async def send_message(site: TheSite, dag_id: str, run_id: str, body: Message) -> Json:
    """Into the run's inbox. `is_new` is false if its `key` had been sent already."""
    return Json({"is_new": await site.engine.send(dag_id, run_id, **dict(body))})


@router.get(f"{RUN}/questions", response_model=Page[Question])
async def list_questions(run: TheRun, window: TheWindow) -> Json:
    return Json(window.within(await run.questions()))


class Answer(Body):
    task_id: str
    chosen_options: list[str]
    params_input: dict[str, Any] | None = None
    map_index: int | None = None
    user: str | None = None


@router.post(f"{RUN}/answers", response_model=RunDetail)
async def answer_question(request: Request, site: TheSite, run: TheRun, body: Answer) -> Json:
    """The name that the host's authentication gave counts over `user`."""
    user = getattr(request.state, "asyncflow_user", None) or body.user or "web"
    await run.answer(
        body.task_id, body.chosen_options, body.params_input, map_index=body.map_index, user=user
    )
    return await _detail(site, run)
