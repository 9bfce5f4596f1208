"""What updates each asset and what waits for it, and what has started a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from asyncflow.engine.api import overview
from asyncflow.engine.api.run import Run
from asyncflow.graph.assets import Asset, AssetAlias
from asyncflow.graph.dag import DAG
from asyncflow.store.rows import RunRow
from asyncflow.web.site import Site

STARTED = "Started the run"


class AssetLine(NamedTuple):
    name: str
    uri: str
    keys: set[str]
    producers: list[tuple[str, str]]
    """The ids of a DAG and of its task."""
    consumers: list[str]


def lines_of(dags: Iterable[DAG]) -> list[AssetLine]:
    """Assets that share a name or a URI are one. It is for a thread."""
    by_key: dict[str, AssetLine] = {}

    def line_of(asset: Any) -> AssetLine:
        line = next((by_key[key] for key in sorted(asset.keys) if key in by_key), None)
        line = line or AssetLine(asset.name, getattr(asset, "uri", asset.name), set(), [], [])
        line.keys.update(asset.keys)
        by_key.update(dict.fromkeys(asset.keys, line))
        return line

    for dag in (dags := list(dags)):
        for task in dag.tasks:
            for outlet in vars(task).get("outlets") or task.outlets:
                if isinstance(outlet, Asset | AssetAlias):
                    line_of(outlet).producers.append((dag.dag_id, task.task_id))
    for dag in dags:
        for leaf in condition.leaves() if (condition := dag.timetable.asset_condition) else ():
            line_of(leaf).consumers.append(dag.dag_id)
    return sorted({id(line): line for line in by_key.values()}.values(), key=lambda e: e.name)


class Cause(NamedTuple):
    text: str
    path: tuple[str, ...]
    query: Mapping[str, str]


async def causes_of(site: Site, run: Run | RunRow) -> list[Cause]:
    """The asset updates, parent run or person that started a run. A timed run has none."""
    found, dag_id, run_id = [], run.dag_id, run.run_id
    for update in overview.updates_behind(run) if isinstance(run, Run) else ():
        if update.source:
            producer, its_run, task, _ = update.source
            query = {"run": its_run, "task": task}
            found.append(Cause(f"{update.name} from {producer}", ("dags", producer), query))
        else:
            found.append(Cause(update.name, ("assets",), {"search": update.uri}))
    if parent := await site.internals.survey(lambda runs: runs.parent_of(dag_id, run_id)):
        found.append(Cause(parent.dag_id, ("dags", parent.dag_id), {"run": parent.run_id}))
    about = {"dag_id": dag_id, "run_id": run_id}
    actions = await site.actions.find(about, 0, 100)
    return found + [
        Cause(e.who, ("activity",), about) for e in actions if e.what.startswith(STARTED)
    ]
