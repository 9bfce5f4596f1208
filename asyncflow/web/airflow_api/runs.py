"""Starting, listing and polling runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Self

from fastapi import APIRouter, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, Field, model_validator

from asyncflow.core.errors import ArgumentError, EngineClosed, RunNotFound
from asyncflow.core.search import Filter, RunFacts, Search
from asyncflow.core.states import ENDED_RUN, DagRunType
from asyncflow.core.values import to_json_data
from asyncflow.engine.api import overview
from asyncflow.engine.api.finding import find_runs
from asyncflow.engine.api.internals import History, RunRequest
from asyncflow.engine.api.run import Run
from asyncflow.graph.timetables import DataInterval
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.secrets import mask_data, redact
from asyncflow.web.airflow_api.dags import dag_or_blank
from asyncflow.web.airflow_api.requests import (
    ANY,
    NO_QUERY,
    TIMES,
    Call,
    Data,
    Pattern,
    Projection,
    Ranges,
    Several,
    TheCall,
    named,
    one_of,
    ours_for,
    query,
)
from asyncflow.web.api.models import Body
from asyncflow.web.api.runs import callers_trace
from asyncflow.web.assets import STARTED
from asyncflow.web.responses import Json, large_json
from asyncflow.web.site import TheRun

reading, changing = APIRouter(), APIRouter()
RUNS = "/dags/{dag_id}/dagRuns"
RUN = f"{RUNS}/{{run_id}}"
_STATES = {"queued": ["queued", "held"]} | {n: [n] for n in ("running", "success", "failed")}
_BY_ASSETS = ["asset_triggered", "dataset_triggered"]
_TYPES = {
    name: _BY_ASSETS if name in _BY_ASSETS else [name]
    for name in (*map(str, DagRunType), "operator_triggered", "asset_materialization")
}
_NOT_KEPT_IN_V2 = "bundle_version", "partition_date", "triggered_by", "triggering_user_name"


def _state(ours: str) -> str:
    return "queued" if ours == "held" else ours


def _shown(call: Call, facts: RunFacts, info: RunInfo) -> Data:
    """For a thread: a conf may be large, and a timetable is the user's code."""
    time, is_dated = call.version.time, call.is_v1 or info.has_dates
    start, end = (time(each.timestamp()) if is_dated else None for each in info.data_interval)
    both = {
        "dag_id": facts.dag_id,
        "dag_run_id": facts.run_id,
        "run_type": call.version.run_types.get(facts.run_type, facts.run_type),
        "state": _state(facts.state),
        "conf": redact(mask_data(to_json_data(info.conf), info.secrets)),
        "logical_date": time(facts.logical_time) if is_dated else None,
        "data_interval_start": start,
        "data_interval_end": end,
        "start_date": time(facts.started),
        "end_date": time(facts.ended),
        "last_scheduling_decision": None,
        "note": None,
    }
    if call.is_v1:
        is_manual = facts.run_type == DagRunType.MANUAL
        return both | {"execution_date": both["logical_date"], "external_trigger": is_manual}
    return both | {
        **dict.fromkeys(_NOT_KEPT_IN_V2),
        "dag_display_name": info.dag.dag_display_name,
        "dag_versions": [],
        "duration": facts.duration,
        "partition_key": info.partition and info.partition.key,
        "queued_at": time(info.created),
        "run_after": time(facts.due),
    }


async def _show_all(call: Call, found: list[RunFacts]) -> list[Data]:
    def read(history: History) -> list[RunInfo | None]:
        return [history.info_of(dags[each.dag_id], each.run_id) for each in found]

    dags = {name: dag_or_blank(call.site, name) for name in {each.dag_id for each in found}}
    for dag_id in dags:
        await call.site.learn_secrets(dag_id)
    pairs = zip(found, await call.site.internals.ask(read), strict=True)
    # One that has no info has been pruned meanwhile.
    return await call.site.internals.in_thread(lambda: [_shown(call, f, i) for f, i in pairs if i])


async def facts_of(call: Call, dag_id: str, run_id: str) -> RunFacts:
    ids = [Filter("dag_id", "in", [dag_id]), Filter("run_id", "in", [run_id])]
    for facts in (await find_runs(call.site.engine, Search(ids)))[0]:
        return facts
    raise RunNotFound(f"The DAG `{dag_id}` has no run {run_id}.")


async def show_run(call: Call, dag_id: str, run_id: str) -> Data:
    for data in await _show_all(call, [await facts_of(call, dag_id, run_id)]):
        return data
    raise RunNotFound(f"The run {run_id} has been pruned.")


class Listing(Projection, Ranges):
    ORDERS = TIMES | {name: name for name in ("dag_id", "run_id", "state", "run_type")}
    ORDERS |= {"id": "key", "dag_run_id": "run_id"}

    state: Several[str] = []
    states: Several[str] = []
    dag_ids: Several[str] = []
    run_type: Several[str] = []
    run_id_pattern: Pattern | None = None
    dag_id_pattern: Pattern | None = None

    async def answer(self, call: Call, dag_id: str) -> Json:
        if dag_id != ANY and not call.is_v1:
            await call.site.require(dag_id)
        search = self.search(
            call,
            *named(dag_id=dag_id),
            *one_of("dag_id", self.dag_ids),
            *one_of("state", ours_for(self.state + self.states, _STATES)),
            *one_of("run_type", ours_for(self.run_type, _TYPES)),
            *call.like("run_id", self.run_id_pattern),
            *call.like("dag_id", self.dag_id_pattern),
            *self.bounds(),
        )
        found, total = await find_runs(call.site.engine, search)
        runs = [*map(self.project, await _show_all(call, found))]
        return await call.listing("dag_runs", runs, total, **call.no_cursors)


@reading.get(RUNS)
async def list_runs(call: TheCall, dag_id: str, asked: Annotated[Listing, query(Listing)]) -> Json:
    return await asked.answer(call, dag_id)


@reading.post(f"{RUNS}/list", dependencies=NO_QUERY)
async def list_runs_in_a_batch(call: TheCall, dag_id: str, body: Listing) -> Json:
    return await body.answer(call, dag_id)


@reading.get(RUN)
async def get_run(
    call: TheCall, dag_id: str, run_id: str, asked: Annotated[Projection, query(Projection)]
) -> Json:
    return await call.reply(asked.project(await show_run(call, dag_id, run_id)))


class Waiting(Body):
    interval: Annotated[float, Field(gt=0, le=10**6)]
    result: list[str] = []


def _ending(run: Run, states: Data, names: list[str]) -> bytes:
    results = {name: run.result(name) for name in names if states.get(name) == "success"}
    shown = {"results": redact(overview.shown(results, run))} if names else {}
    return large_json({"state": run.state, **shown}) + b"\n"


@reading.get(f"{RUN}/wait")
async def wait_for_run(
    call: TheCall, asked: Annotated[Waiting, query(Waiting)], run: TheRun
) -> Response:
    """A line with its state at each interval, and one as soon as it has ended."""

    async def has_ended() -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(max(asked.interval, 0.05)):
                while (await run.wait()).state not in ENDED_RUN:  # It is held.
                    await overview.next_event(run)
                return True
        return False

    async def lines() -> AsyncIterator[bytes]:
        with suppress(EngineClosed):
            while not await has_ended():
                yield large_json({"state": _state(run.state)}) + b"\n"
            names = asked.result or [t.task_id for t in run.dag.tasks if t.returns_dag_result]
            yield await call.site.internals.in_thread(partial(_ending, run, run.states, names))

    return StreamingResponse(lines(), media_type="application/x-ndjson")


class Start(Body):
    dag_run_id: str | None = None
    conf: dict[str, Any] | None = None
    logical_date: AwareDatetime | None = None
    execution_date: AwareDatetime | None = None
    data_interval_start: AwareDatetime | None = None
    data_interval_end: AwareDatetime | None = None
    run_after: AwareDatetime | None = None
    note: None = None
    partition_key: None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        start, end = self.data_interval_start, self.data_interval_end
        if (start or end) and not (start and end and start <= end):
            raise ValueError("a data interval needs a start, and an end that is no earlier")
        if len({self.logical_date, self.execution_date} - {None}) > 1:
            raise ValueError("`logical_date` and `execution_date` differ")
        for date in filter(None, [start, end, self.logical_date, self.execution_date]):
            if not 1 < date.year < 9999:
                raise ValueError("a date is in the years 2 to 9998")
        return self


@changing.post(RUNS, dependencies=NO_QUERY)
async def start_run(call: TheCall, dag_id: str, body: Start) -> Json:
    site, run_id, date = call.site, body.dag_run_id, body.logical_date or body.execution_date
    if not (call.is_v1 or "logical_date" in body.model_fields_set):
        missing = {"type": "missing", "loc": ["body", "logical_date"], "msg": "Give it, or null."}
        raise RequestValidationError([missing])
    if run_id in (".", "..", ANY):
        raise ArgumentError(f"No URL can name the run id {run_id!r}.")
    if run_id and run_id.startswith(tuple(f"{name}__" for name in _TYPES if name != "manual")):
        raise HTTPException(400, f"An id such as {run_id!r} is kept for the scheduler's runs.")
    if not run_id and date and call.is_v1:
        run_id = DagRunType.MANUAL.generate_run_id(date)
    await site.learn_secrets(dag_id)
    request = RunRequest(await site.runnable(dag_id), None, body.conf, run_id or None, date)
    if body.data_interval_start and body.data_interval_end:
        request.data_interval = DataInterval.of(body.data_interval_start, body.data_interval_end)
    # Airflow also holds a run back until its logical date.
    now = datetime.fromtimestamp(site.internals.unique_time(), UTC)
    if (due := max(filter(None, [now, date, body.run_after]))) > now:
        request.start_at = due
    with callers_trace(call.request):
        run = await site.internals.start_new(request)
    call.act.done(f"{STARTED} {run.run_id}.", run_id=run.run_id)
    return await call.reply(await show_run(call, dag_id, run.run_id))
