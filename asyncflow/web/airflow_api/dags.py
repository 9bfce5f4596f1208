"""Listing and pausing DAGs."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, HTTPException
from pydantic import AliasChoices, Field

from asyncflow.graph.dag import DAG
from asyncflow.graph.partitions import (
    CronPartitionTimetable,
    PartitionedAssetTimetable,
    PartitionedAtRuntime,
)
from asyncflow.store.graphs import Shape, outline_of
from asyncflow.web.airflow_api.requests import (
    ANY,
    Call,
    Data,
    Paging,
    Pattern,
    Projection,
    TheCall,
    one_of,
    query,
)
from asyncflow.web.api import dags as ours
from asyncflow.web.api.models import Body, DagLine
from asyncflow.web.responses import Json
from asyncflow.web.site import Site

reading, changing = APIRouter(), APIRouter()
_PARTITIONED = CronPartitionTimetable, PartitionedAssetTimetable, PartitionedAtRuntime
_NOT_KEPT_IN_V1 = "default_view", "last_pickled", "pickle_id", "root_dag_id", "scheduler_lock"
_NOT_KEPT_IN_V2 = "allowed_run_types", "bundle_name", "bundle_version", "last_parse_duration"


def dag_or_blank(site: Site, dag_id: str) -> DAG:
    """The DAG, or an empty one if this engine has its stored runs but not its code."""
    return site.code_of(dag_id) or outline_of(Shape(dag_id, "", "asyncflow", []))


def _schedule_interval(dag: DAG, summary: str | None) -> Data | None:
    if isinstance(span := dag.schedule, timedelta):
        parts = {name: getattr(span, name) for name in ("days", "seconds", "microseconds")}
        return {"__type": "TimeDelta", **parts}
    text = dag.schedule if isinstance(dag.schedule, str) else summary
    return {"__type": "CronExpression", "value": text} if text else None


def _shown(call: Call, dag_id: str) -> Data:
    def time(moment: datetime | None) -> str | None:
        return call.version.time(moment.timestamp()) if moment else None

    line, dag = DagLine.of(call.site, dag_id), dag_or_blank(call.site, dag_id)
    scheduler = call.site.scheduler_for(dag_id)
    coming = scheduler.status(dag_id).next_run if scheduler else None
    start, end = map(time, coming.data_interval if coming else (None, None))
    due = time(coming.run_after if coming else None)
    both = {
        "dag_id": dag_id,
        "dag_display_name": dag.dag_display_name,
        "description": line.description,
        "fileloc": dag.fileloc,
        "file_token": "",
        "has_import_errors": any(e.location.file == dag.fileloc for e in call.site.load_errors()),
        "has_task_concurrency_limits": any(
            task.max_active_tis_per_dag or task.max_active_tis_per_dagrun for task in dag.tasks
        ),
        "is_paused": bool(line.is_paused),
        "last_expired": None,
        "last_parsed_time": None,
        "max_active_runs": dag.max_active_runs,
        "max_active_tasks": dag.max_active_tasks or 0,
        "max_consecutive_failed_dag_runs": dag.max_consecutive_failed_dag_runs,
        "next_dagrun_data_interval_start": start,
        "next_dagrun_data_interval_end": end,
        "owners": ours.owners_of(dag),
        "timetable_description": dag.timetable.description or line.schedule or "",
    }
    if call.is_v1:
        return both | {
            **dict.fromkeys(_NOT_KEPT_IN_V1),
            "is_active": line.has_code,
            "is_subdag": False,
            "next_dagrun": start,
            "next_dagrun_create_after": due,
            "schedule_interval": _schedule_interval(dag, line.schedule),
            "tags": [{"name": name} for name in line.tags],
        }
    of_dag = {"dag_id": dag_id, "dag_display_name": dag.dag_display_name}
    return both | {
        **dict.fromkeys(_NOT_KEPT_IN_V2),
        "is_backfillable": dag.timetable.periodic,
        "is_stale": not line.has_code,
        "next_dagrun_logical_date": start,
        "next_dagrun_run_after": due,
        "relative_fileloc": None,
        "tags": [{"name": name, **of_dag} for name in line.tags],
        "timetable_partitioned": isinstance(dag.timetable, _PARTITIONED),
        "timetable_periodic": dag.timetable.periodic,
        "timetable_summary": str(span)
        if isinstance(span := dag.schedule, timedelta)
        else line.schedule,
    }


class _Listed(NamedTuple):
    dag_id: str
    dag_display_name: str
    is_paused: bool
    next_run: str | None


class Filtering(Paging):
    ORDERS = {name: name for name in _Listed._fields[:3]} | {"next_dagrun": "next_run"}

    tags: list[str] = []
    tags_match_mode: Literal["any", "all"] = "any"
    owners: list[str] = []
    paused: bool | None = None
    only_active: bool = Field(True, validation_alias=AliasChoices("only_active", "exclude_stale"))
    dag_id_pattern: Pattern | None = None
    dag_id_prefix_pattern: Pattern = ANY
    dag_display_name_pattern: Pattern | None = None

    def _admits(self, dag: DAG) -> bool:
        prefix, enough = self.dag_id_prefix_pattern, all if self.tags_match_mode == "all" else any
        return (
            (not self.tags or enough(tag in dag.tags for tag in self.tags))
            and (not self.owners or any(name in ours.owners_of(dag) for name in self.owners))
            and (prefix == ANY or dag.dag_id.startswith(tuple(prefix.split("|"))))
        )

    async def find(self, call: Call) -> tuple[list[str], int]:
        site, rows = call.site, []
        for dag_id in site.internals.catalog.ids() if self.only_active else await site.dag_ids():
            if self._admits(dag := dag_or_blank(site, dag_id)):
                line = DagLine.of(site, dag_id)
                is_paused = bool(line.is_paused)
                rows.append(_Listed(dag_id, dag.dag_display_name, is_paused, line.next_run))
        search = self.search(
            call,
            *call.like("dag_id", self.dag_id_pattern),
            *call.like("dag_display_name", self.dag_display_name_pattern),
            *one_of("is_paused", None if self.paused is None else [self.paused]),
        )
        found, total = search.then_by("dag_id").among(rows)
        return [each.dag_id for each in found], total


class Listing(Filtering, Projection):
    pass


@reading.get("/dags")
async def list_dags(call: TheCall, asked: Annotated[Listing, query(Listing)]) -> Json:
    ids, total = await asked.find(call)
    return await call.listing("dags", [asked.project(_shown(call, name)) for name in ids], total)


@reading.get("/dags/{dag_id}")
async def get_dag(
    call: TheCall, dag_id: str, asked: Annotated[Projection, query(Projection)]
) -> Json:
    await call.site.require(dag_id)
    return Json(asked.project(_shown(call, dag_id)))


class Mask(Body):
    update_mask: list[str] = []

    def check(self) -> None:
        if set(self.update_mask) - {"is_paused"}:
            raise HTTPException(400, "Of a DAG, only `is_paused` can be changed.")


@changing.patch("/dags/{dag_id}")
async def pause_dag(
    call: TheCall, dag_id: str, body: ours.Pausing, asked: Annotated[Mask, query(Mask)]
) -> Json:
    asked.check()
    await ours.pause_or_unpause(call.site, call.act, dag_id, body)
    return Json(_shown(call, dag_id))


class Choice(Filtering, Mask):
    pass


@changing.patch("/dags")
async def pause_dags(
    call: TheCall, body: ours.Pausing, asked: Annotated[Choice, query(Choice)]
) -> Json:
    asked.check()
    is_named = asked.model_fields_set & {"dag_id_pattern", "dag_id_prefix_pattern"}
    if call.is_v1 and not is_named:
        raise HTTPException(400, f"Give a `dag_id_pattern`, which may be `{ANY}` for all.")
    ids, total = await asked.find(call) if is_named else ([], 0)
    if strays := [name for name in ids if not call.site.scheduler_for(name)]:
        raise HTTPException(409, f"No scheduler has `{strays[0]}` here, so nothing was changed.")
    for dag_id in ids:
        await ours.pause_or_unpause(call.site, call.act, dag_id, body)
    return await call.listing("dags", [_shown(call, name) for name in ids], total)
