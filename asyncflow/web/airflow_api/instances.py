"""Listing and reading task instances."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, NamedTuple
from uuid import NAMESPACE_OID, uuid5

from fastapi import APIRouter, HTTPException

from asyncflow.core.errors import AirflowNotFoundException
from asyncflow.core.search import Filter, InstanceFacts, RunFacts
from asyncflow.core.states import TaskInstanceState
from asyncflow.engine.api import overview
from asyncflow.engine.api.finding import find_instances, tries_before_clearing
from asyncflow.engine.api.records import InstanceRecord
from asyncflow.engine.api.run import Run
from asyncflow.graph.dag import DAG
from asyncflow.graph.task import Task
from asyncflow.web.airflow_api.requests import (
    ANY,
    NO_QUERY,
    TIMES,
    Call,
    Data,
    Index,
    Ranges,
    Several,
    TheCall,
    named,
    one_of,
    ours_for,
    query,
)
from asyncflow.web.airflow_api.runs import RUN, facts_of
from asyncflow.web.responses import Json
from asyncflow.web.site import TheRun

reading = APIRouter()
INSTANCES = f"{RUN}/taskInstances"
INSTANCE = f"{INSTANCES}/{{task_id}}"
_AIRFLOWS_ALONE = "scheduled", "removed", "restarting", "awaiting_input"
_STATES: dict[str | None, list[str | None]] = {
    **{name: [None] for name in (None, "none", "no_status")},
    **{name: [name] for name in (*map(str, TaskInstanceState), *_AIRFLOWS_ALONE)},
}
_NOT_KEPT = "note", "pid", "queued_when", "trigger", "triggerer_job"


class Found(NamedTuple):
    run: Run
    facts: RunFacts | InstanceFacts
    record: InstanceRecord

    def code(self, call: Call) -> tuple[DAG, Task]:
        """A stored run knows few of its tasks' settings, so they are the present DAG's."""
        dag, task_id = call.site.code_of(self.run.dag_id) or self.run.dag, self.record.task_id
        return dag, dag.task_dict.get(task_id) or overview.task_of(self.run, task_id)

    def names(self, call: Call) -> Data:
        """The ids, names and dates that the replies for an instance and for an XCom share."""
        time, (dag, task) = call.version.time, self.code(call)
        ids = {"dag_id": dag.dag_id, "task_id": task.task_id, "map_index": self.record.map_index}
        if call.is_v1:
            return ids | {"execution_date": time(self.facts.logical_time)}
        return ids | {
            "dag_display_name": dag.dag_display_name,
            "task_display_name": task.task_display_name or task.task_id,
            "logical_date": time(self.facts.logical_time),
            "run_after": time(self.facts.due),
        }


def _shown(call: Call, found: Found) -> Data:
    run, _, record = found
    time, (dag, task) = call.version.time, found.code(call)
    started, ended = next(((t.started, t.ended) for t in record.tries[-1:]), (None, None))
    position = dag.plan.positions.get(task.task_id)
    label = record.rendered_map_index
    has_label = label != str(record.map_index) or (record.map_index >= 0 and not call.is_v1)
    both = found.names(call) | {
        **dict.fromkeys(_NOT_KEPT),
        "dag_run_id": run.run_id,
        "task_display_name": task.task_display_name or task.task_id,
        "state": record.state,
        "try_number": record.try_number,
        "max_tries": tries_before_clearing(record) + task.retries,
        "start_date": time(started),
        "end_date": time(ended),
        "duration": ended - started if started and ended else None,
        "operator": task.task_type if task.task_id in dag.task_dict else task.operator_name,
        "executor": task.executor,
        "executor_config": "{}",
        "hostname": "",
        "unixname": "",
        "pool": task.pool,
        "pool_slots": task.pool_slots,
        "priority_weight": None if position is None else dag.plan.nodes[position].weight,
        "queue": task.queue,
        "rendered_map_index": label if has_label else None,
    }
    if call.is_v1:
        return both | {"sla_miss": None}
    place = run.dag_id, run.run_id, record.task_id, record.map_index, record.try_number
    return both | {
        "id": str(uuid5(NAMESPACE_OID, ascii(place))),
        "dag_version": None,
        "operator_name": task.operator_name,
        "scheduled_when": None,
    }


async def show_instances(call: Call, found: Iterable[Found]) -> list[Data]:
    def with_fields() -> list[Data]:
        return [
            data | {"rendered_fields": tries[-1].rendered_fields if tries else {}}
            for data, tries in pairs
        ]

    pairs = [(_shown(call, each), each.record.tries) for each in found]
    return await call.site.internals.in_thread(with_fields)


async def records_of(call: Call, page: list[InstanceFacts]) -> list[Found]:
    runs: dict[float, Run] = {}
    found = []
    for position, facts in enumerate(page):
        if position % 200 == 0:
            await asyncio.sleep(0)  # A list of XComs reads all of a wide task's instances.
        with suppress(AirflowNotFoundException):  # It has been pruned or cleared meanwhile.
            run = runs.get(facts.key) or await call.site.run(facts.dag_id, facts.run_id)
            runs[facts.key] = run
            record = await overview.instance(run, facts.task_id, facts.map_index)
            found.append(Found(run, facts, record))
    return found


async def one_instance(call: Call, run: Run, task_id: str, map_index: int) -> Found:
    record = await overview.instance(run, task_id, map_index)
    return Found(run, await facts_of(call, run.dag_id, run.run_id), record)


class Listing(Ranges):
    ORDERS = TIMES | {name: name for name in ("task_id", "map_index", "state")}
    ORDERS |= {"try_number": "number"}

    state: Several[str | None] = []
    dag_ids: Several[str] = []
    dag_run_ids: Several[str] = []
    task_ids: Several[str] = []
    task_id: str = ANY
    map_index: Several[Index] = []
    try_number: Several[Index] = []

    async def answer(self, call: Call, dag_id: str, run_id: str, *filters: Filter) -> Json:
        if ANY not in (dag_id, run_id) and not call.is_v1:
            await facts_of(call, dag_id, run_id)
        search = self.search(
            call,
            *filters,
            *named(dag_id=dag_id, run_id=run_id, task_id=self.task_id),
            *one_of("dag_id", self.dag_ids),
            *one_of("run_id", self.dag_run_ids),
            *one_of("task_id", self.task_ids),
            *one_of("map_index", self.map_index),
            *one_of("number", self.try_number),
            *one_of("state", ours_for(self.state, _STATES)),
            *self.bounds(),
        )
        page, total = await find_instances(call.site.engine, search)
        shown = await show_instances(call, await records_of(call, page))
        return await call.listing("task_instances", shown, total, **call.no_cursors)


TheListing = Annotated[Listing, query(Listing)]


@reading.get(INSTANCES)
async def list_instances(call: TheCall, dag_id: str, run_id: str, asked: TheListing) -> Json:
    return await asked.answer(call, dag_id, run_id)


@reading.post(f"{INSTANCES}/list", dependencies=NO_QUERY)
async def list_instances_in_a_batch(call: TheCall, dag_id: str, run_id: str, body: Listing) -> Json:
    return await body.answer(call, dag_id, run_id)


@reading.get(f"{INSTANCE}/listMapped")
async def list_mapped(call: TheCall, asked: TheListing, run: TheRun, task_id: str) -> Json:
    overview.task_of(run, task_id)
    _, shape = await call.site.shape(run)
    if any(task.task_id == task_id and task.mapped_over is None for task in shape.tasks):
        raise HTTPException(404, f"`{task_id}` is not mapped.")
    members = Filter("task_id", "in", [task_id]), Filter("map_index", ">=", 0)
    return await asked.answer(call, run.dag_id, run.run_id, *members)


@reading.get(INSTANCE, dependencies=NO_QUERY)
@reading.get(f"{INSTANCE}/-1", dependencies=NO_QUERY)
@reading.get(f"{INSTANCE}/{{map_index:int}}", dependencies=NO_QUERY)
async def get_instance(call: TheCall, run: TheRun, task_id: str) -> Json:
    found = await one_instance(call, run, task_id, call.request.path_params.get("map_index", -1))
    return await call.reply((await show_instances(call, [found]))[0])
