"""Listing and reading XComs."""

from typing import Annotated, NamedTuple

from fastapi import APIRouter, HTTPException

from asyncflow.core.search import Search
from asyncflow.engine.api import overview
from asyncflow.engine.api.finding import find_instances
from asyncflow.runtime.secrets import redact
from asyncflow.web.airflow_api.instances import INSTANCE, Found, one_instance, records_of
from asyncflow.web.airflow_api.requests import (
    ANY,
    Call,
    Data,
    Index,
    Paging,
    Pattern,
    TheCall,
    named,
    one_of,
    query,
)
from asyncflow.web.api.models import Body
from asyncflow.web.responses import Json
from asyncflow.web.site import TheRun

reading = APIRouter()


class _Entry(NamedTuple):
    key: str
    task_id: str
    map_index: int
    found: Found


def _shown(call: Call, found: Found, key: str) -> Data:
    """When it was pushed is not kept, so it has the latest time of its try."""
    times = [each.ended or each.started for each in found.record.tries]
    stamp = call.version.time(max(times, default=found.facts.due))
    of_run = {} if call.is_v1 else {"run_id": found.run.run_id}
    return found.names(call) | of_run | {"key": key, "timestamp": stamp}


class Listing(Paging):
    ORDERS = {name: name for name in _Entry._fields[:3]}

    map_index: Index | None = None
    xcom_key: str | None = None
    xcom_key_pattern: Pattern | None = None


@reading.get(f"{INSTANCE}/xcomEntries")
async def list_xcoms(
    call: TheCall,
    asked: Annotated[Listing, query(Listing)],
    dag_id: str,
    run_id: str,
    task_id: str,
) -> Json:
    def entries() -> tuple[list[_Entry], int]:
        return search.among(
            _Entry(key, each.record.task_id, each.record.map_index, each)
            for each in found
            for key in overview.shown(list(each.record.xcoms), each.run)
        )

    if ANY in (dag_id, run_id):
        raise HTTPException(400, f"XComs are listed for one run, so `{ANY}` is only for the task.")
    keys = one_of("key", None if asked.xcom_key is None else [asked.xcom_key])
    search = asked.search(call, *keys, *call.like("key", asked.xcom_key_pattern))
    search = search.then_by("task_id", "map_index", "key")
    places = named(dag_id=dag_id, run_id=run_id, task_id=task_id)
    places += one_of("map_index", None if asked.map_index is None else [asked.map_index])
    found = await records_of(call, (await find_instances(call.site.engine, Search(places)))[0])
    page, total = await call.site.internals.in_thread(entries)
    return await call.listing("xcom_entries", [_shown(call, e.found, e.key) for e in page], total)


class Reading(Body):
    map_index: Index = -1
    stringify: bool | None = None
    deserialize: bool = False


@reading.get(f"{INSTANCE}/xcomEntries/{{key:path}}")
async def get_xcom(
    call: TheCall, asked: Annotated[Reading, query(Reading)], run: TheRun, task_id: str, key: str
) -> Json:
    def value() -> object:
        if key not in (xcoms := found.record.xcoms):
            raise HTTPException(404, f"`{found.record.name}` has no XCom `{key}`.")
        (shown,) = redact(overview.shown({key: xcoms[key]}, run)).values()
        as_text = call.is_v1 if asked.stringify is None else asked.stringify
        return str(shown) if as_text else shown

    found = await one_instance(call, run, task_id, asked.map_index)
    if asked.deserialize and found.code(call)[0].dialect.xcom_backend:
        raise HTTPException(400, "An XCom backend runs only in tasks, so give no `deserialize`.")
    shown = await call.site.internals.in_thread(value)
    return await call.reply(_shown(call, found, key) | {"value": shown})
