"""Clearing task instances, in one run or in several."""

from itertools import groupby, islice
from operator import attrgetter
from typing import Literal, Self

from fastapi import APIRouter, HTTPException
from pydantic import AwareDatetime, Field, model_validator

from asyncflow.core.search import Filter, RunFacts, Search
from asyncflow.engine.api import overview
from asyncflow.engine.api.finding import find_runs
from asyncflow.engine.api.records import InstanceRecord
from asyncflow.engine.api.run import Run, clear_together
from asyncflow.web.airflow_api.instances import Found, show_instances
from asyncflow.web.airflow_api.requests import NO_QUERY, Call, Data, Index, TheCall
from asyncflow.web.airflow_api.runs import RUN, facts_of, show_run
from asyncflow.web.api.models import Body
from asyncflow.web.api.steering import Touched
from asyncflow.web.responses import Json
from asyncflow.web.site import TheRun

changing = APIRouter()
_SLICE = 200


class RunClearing(Body):
    dry_run: bool = True
    only_failed: bool = False
    run_on_latest_version: bool | None = None
    """Either way the DAG is as it is now, as in Airflow with a plain folder of DAGs."""
    only_new: Literal[False] = False
    note: None = None

    def options(self, **more: bool) -> dict[str, bool]:
        return {"dry_run": self.dry_run, "only_failed": self.only_failed, **more}


class Clearing(RunClearing):
    only_failed: bool = True
    task_ids: list[str | tuple[str, Index]] | None = Field(None, min_length=1, max_length=10_000)
    dag_run_id: str | None = None
    start_date: AwareDatetime | None = None
    end_date: AwareDatetime | None = None
    include_upstream: bool = False
    include_downstream: bool = False
    include_past: bool = False
    include_future: bool = False
    include_subdags: bool = False
    include_parentdag: bool = False
    # Clients send these with their usual values, which are all that we can honour.
    reset_dag_runs: Literal[True] = True
    only_running: Literal[False] = False
    prevent_running_task: Literal[False] = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dag_run_id is not None and (self.start_date or self.end_date):
            raise ValueError("give `dag_run_id` or dates, not both")
        if self.start_date and self.end_date and self.start_date > self.end_date:
            raise ValueError("`start_date` is after `end_date`")
        return self

    async def runs(self, call: Call, dag_id: str) -> list[RunFacts]:
        first, last = (date and date.timestamp() for date in (self.start_date, self.end_date))
        if self.dag_run_id is not None:
            facts = await facts_of(call, dag_id, self.dag_run_id)
            if not (self.include_past or self.include_future):
                return [facts]
            first = last = facts.logical_time
        filters = [Filter("dag_id", "in", [dag_id])]
        if first is not None and not self.include_past:
            filters.append(Filter("logical_time", ">=", first))
        if last is not None and not self.include_future:
            filters.append(Filter("logical_time", "<=", last))
        return (await find_runs(call.site.engine, Search(filters).then_by("logical_time")))[0]

    async def clear(self, call: Call, run: Run) -> list[InstanceRecord]:
        """Only Airflow 2 follows markers, and only if it is asked for SubDAGs."""
        how = self.options(follows_markers=call.is_v1 and self.include_subdags)
        if self.task_ids is None:
            return await clear_together(run, [(None, None)], **how)
        # As in Airflow, what a run does not have is passed over.
        places = [(each, None) if isinstance(each, str) else each for each in self.task_ids]
        if not (places := [each for each in places if overview.has_instance(run, *each)]):
            return []
        ways = {"upstream": self.include_upstream, "downstream": self.include_downstream}
        return await clear_together(run, places, **how, **ways)


async def _shown(call: Call, records: list[InstanceRecord]) -> list[Data]:
    """The records may be of several runs, since an `ExternalTaskMarker` clears other DAGs."""
    shown: list[Data] = []
    for ids, group in groupby(records, attrgetter("dag_id", "run_id")):
        run, facts = await call.site.run(*ids), await facts_of(call, *ids)
        if call.is_v1:
            date = call.version.time(facts.logical_time)
            of_run = {"dag_id": run.dag_id, "dag_run_id": run.run_id, "execution_date": date}
            shown += [of_run | {"task_id": each.task_id} for each in group]
            continue
        while some := [Found(run, facts, each) for each in islice(group, _SLICE)]:
            shown += await show_instances(call, some)
    return shown


def _noted(
    call: Call, run: Run, records: list[InstanceRecord], body: RunClearing
) -> list[InstanceRecord]:
    if records and not body.dry_run:
        call.act.done(f"Cleared {Touched.of(records, run)}", run_id=run.run_id)
    else:
        call.act.changed_nothing()
    return records


async def _reply(call: Call, shown: list[Data], **more: object) -> Json:
    total = {} if call.is_v1 else {"total_entries": len(shown)}
    return await call.reply({"task_instances": shown, **total, **more})


@changing.post("/dags/{dag_id}/clearTaskInstances", dependencies=NO_QUERY)
async def clear_instances(call: TheCall, dag_id: str, body: Clearing) -> Json:
    dag = await call.site.require(dag_id)
    has_subdags = dag and any(task.operator_name == "SubDagOperator" for task in dag.tasks)
    has_parent = call.site.code_of(dag_id.rpartition(".")[0])
    if (body.include_subdags and has_subdags) or (body.include_parentdag and has_parent):
        raise HTTPException(400, "Clearing a DAG together with its SubDAG is not supported.")
    shown: list[Data] = []
    call.act.changed_nothing()
    for facts in await body.runs(call, dag_id):
        run = await call.site.run(dag_id, facts.run_id)
        shown += await _shown(call, _noted(call, run, await body.clear(call, run), body))
    return await _reply(call, shown, **call.no_cursors)


@changing.post(f"{RUN}/clear", dependencies=NO_QUERY)
async def clear_run(call: TheCall, run: TheRun, body: RunClearing) -> Json:
    records = await clear_together(run, [(None, None)], **body.options(follows_markers=call.is_v1))
    _noted(call, run, records, body)
    if not body.dry_run:
        return await call.reply(await show_run(call, run.dag_id, run.run_id))
    return await _reply(call, await _shown(call, records))
