"""Graphs from files: a workflow in WfCommons' WfFormat, or the shape of a user's DAG."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

import msgspec

import asyncflow
from asyncflow.bench.files import read_json
from asyncflow.bench.graph import Graph, make_graph
from asyncflow.core.errors import ArgumentError
from asyncflow.core.wording import listing

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class _Task(msgspec.Struct):
    name: str = ""
    id: str | int = ""
    parents: list[str] = []
    children: list[str] = []
    runtime: _Seconds | None = None  # Until version 1.3.
    seconds: _Seconds | None = msgspec.field(name="runtimeInSeconds", default=None)


class _Part(msgspec.Struct):
    tasks: list[_Task] = []


class _Workflow(_Part):
    jobs: list[_Task] = []  # Until version 1.2.
    specification: _Part | None = None  # From version 1.5, with the runtimes in `execution`.
    execution: _Part | None = None


class _Instance(msgspec.Struct):
    workflow: _Workflow


def read_graph(file: str | os.PathLike[str], dag_id: str | None = None) -> Graph:
    """Of a DAG file if its name ends in `.py`, and otherwise of a WfFormat file."""
    path = Path(file)
    if path.suffix == ".py":
        return _from_dag_file(path, dag_id)
    if dag_id:
        raise ArgumentError(f"--dag needs a DAG file, but {path} does not end in .py.")
    return _from_wfformat(path)


def _from_dag_file(path: Path, dag_id: str | None) -> Graph:
    dags = asyncflow.load_dags(path)
    if not dags:
        raise ArgumentError(f"{path} defines no DAG.")
    if dag_id is None and len(dags) > 1:
        raise ArgumentError(f"{path} has several DAGs. Give --dag one of {listing(dags, 20)}.")
    dag = dags[dag_id or next(iter(dags))]
    return make_graph(dag.dag_id, {task.task_id: task.upstream_task_ids for task in dag.tasks})


def _from_wfformat(path: Path) -> Graph:
    try:
        workflow = msgspec.convert(read_json(path), _Instance, strict=False).workflow
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ArgumentError(f"{path} is not in WfFormat: {error}.") from None
    tasks = (workflow.specification or workflow).tasks or workflow.jobs
    if not tasks:
        raise ArgumentError(f"{path} lists no tasks.")
    # Before version 1.5 tasks go by name, but Nextflow's records repeat names and have ids.
    only_ids_differ = len({task.name for task in tasks}) < len(tasks) == len({t.id for t in tasks})
    field = "id" if workflow.specification or only_ids_differ else "name"
    keys = [str(getattr(task, field)) for task in tasks]
    if not all(keys):
        raise ArgumentError(f"In {path}, task number {keys.index('') + 1} has no `{field}`.")
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise ArgumentError(f"In {path}, several tasks have the {field} {listing(repeated)}.")
    upstreams = {key: list(task.parents) for key, task in zip(keys, tasks, strict=True)}
    for key, task in zip(keys, tasks, strict=True):
        for child in task.children:
            if child not in upstreams:
                raise ArgumentError(f"In {path}, `{key}` has the unknown child `{child}`.")
            upstreams[child].append(key)
    runtimes = {}
    for task in workflow.execution.tasks if workflow.execution else tasks:
        seconds = task.runtime if task.seconds is None else task.seconds
        if seconds is not None and (key := str(getattr(task, field))) in upstreams:
            runtimes[key] = seconds
    return make_graph(path.name, upstreams, runtimes)
