"""`asyncflow dags`: the DAGs that `serve` has, and their schedules."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asyncflow.cli import options, printing, streams
from asyncflow.cli.finding import (
    airflow_version_of,
    existing_store,
    load_dag,
    load_dags,
    with_engine,
)
from asyncflow.core.dates import iso
from asyncflow.core.errors import AsyncflowError, DagNotFound, RunConflict
from asyncflow.core.wording import did_you_mean

if TYPE_CHECKING:
    from asyncflow import DAG, DagRunInfo, Store
    from asyncflow.scheduler.bookmarks import About, Bookmark

app = options.group("List, pause and trigger the DAGs that are served.")
FileOption = Annotated[
    Path | None, typer.Option("--file", metavar="FILE", help="Default: where `serve` found it.")
]


def _served(store: Store) -> dict[str, tuple[Bookmark, About]]:
    from asyncflow.scheduler.stored import described_in

    return described_in(store)


def _entry(store: Store, dag_id: str) -> tuple[Bookmark, About]:
    if dag_id not in (served := _served(store)):
        hint = did_you_mean(dag_id, served) or " `asyncflow serve FOLDER` makes DAGs known."
        raise DagNotFound(f"No DAG `{dag_id}` is served on {store}.{hint}")
    return served[dag_id]


def _load(store: Store, dag_id: str, file: Path | None, version: int | None) -> DAG:
    if file is None:
        about = _entry(store, dag_id)[1]
        file, version = Path(about.file), version or airflow_version_of(about.dialect)
    return load_dag(file, dag_id, version, store.location)[1]


@app.command("list")
def list_dags(
    path: Annotated[
        Path | None, typer.Argument(metavar="[FOLDER]", help="Default: those that are served.")
    ] = None,
    as_json: options.AsJson = False,
    airflow_version: options.AirflowVersion = None,
    store: options.StoreAt = None,
) -> None:
    """Each DAG's dialect, schedule and next run."""
    from asyncflow.scheduler.bookmarks import Bookmark
    from asyncflow.scheduler.schedule import about

    out = streams.reserve_stdout() if as_json else None
    with existing_store(store) as stored:
        found = served = _served(stored)
    if path:
        found = {}
        for name, dag in sorted(load_dags(path, airflow_version, stored.location).items()):
            is_paused = dag.is_paused_upon_creation is not False
            mark = served[name][0] if name in served else Bookmark(name, is_paused=is_paused)
            next_run = None if dag.schedule_refusal else mark.next_run(dag)
            found[name] = mark, about(dag, next_run, dag.schedule_refusal)
    rows: list[dict[str, Any]] = [
        {
            "dag_id": name,
            "dialect": facts.dialect,
            "schedule": facts.schedule,
            "paused": bool(mark.is_paused),
            "next_run": iso(facts.next_run),
            "problem": facts.problem,
            "file": facts.file,
        }
        for name, (mark, facts) in found.items()
    ]
    if out:
        return streams.write_json(out, rows)
    columns = ["dag_id", "dialect", "schedule", "paused", "next_run", "problem"]
    return printing.show_table(rows, columns, "There are no DAGs. Name a folder, or serve one.")


@app.command("next")
def next_runs(
    dag_id: options.DagId,
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=100_000, metavar="N")] = 5,
    file: FileOption = None,
    as_json: options.AsJson = False,
    airflow_version: options.AirflowVersion = None,
    store: options.StoreAt = None,
) -> None:
    """The next runs that a DAG's schedule will make, if it is not paused."""
    from asyncflow.store.history import logical_times

    out = streams.reserve_stdout() if as_json else None
    with existing_store(store) as stored:
        dag, entry = _load(stored, dag_id, file, airflow_version), _served(stored).get(dag_id)
        run = entry[0].next_run(dag) if entry else dag.next_dagrun_info()
        taken = logical_times(stored, dag_id, run.logical_date.timestamp()) if run else ()
    runs: list[DagRunInfo] = []
    while run and len(runs) < count:
        if run.logical_date.timestamp() not in taken:
            runs.append(run)
        run = dag.calendar.after(run.data_interval, catchup=True)
    printing.show_dates(runs, "Its schedule has no more runs.", out)


def _set_paused(
    context: typer.Context,
    dag_id: options.DagId,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    from asyncflow.scheduler.pausing import set_paused
    from asyncflow.store.history import logical_times

    is_paused, out = context.info_name == "pause", streams.reserve_stdout() if as_json else None
    with existing_store(store) as stored:
        mark, overdue = _entry(stored, dag_id)[0], None
        with suppress(AsyncflowError):  # `serve` may be on another machine.
            if not is_paused:
                taken = logical_times(stored, dag_id, mark.last_start or -math.inf)
                overdue = mark.overdue(_load(stored, dag_id, None, None), time(), taken)
    with_engine(store, lambda engine: set_paused(engine, [dag_id], is_paused))
    text = f"`{dag_id}` is {'paused' if is_paused else 'active'}."
    facts = {"dag_id": dag_id, "paused": is_paused}
    if not is_paused:
        unknown = "Its file does not load here, so the runs that it makes now were not counted."
        counted = f"It now makes {overdue}." if overdue and overdue.runs else "No run is overdue."
        text += f" {counted if overdue else unknown}"
        facts["overdue"] = overdue and overdue.runs
    return streams.write_json(out, facts) if out else printing.say(text)


app.command("pause", help="Have a DAG's schedule make no runs. Manual runs still run.")(_set_paused)
app.command("unpause", help="Have a DAG's schedule make its runs.")(_set_paused)


@app.command()
def trigger(
    dag_id: options.DagId,
    input: options.Input = None,
    conf: options.Conf = None,
    logical_date: options.LogicalDate = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID")] = None,
    labels: options.Labels = None,
    tenant: options.Tenant = None,
    start_at: options.StartAt = None,
    file: FileOption = None,
    as_json: options.AsJson = False,
    airflow_version: options.AirflowVersion = None,
    store: options.StoreAt = None,
) -> None:
    """Store a run for `serve` to make, and do not wait for it."""
    out = streams.reserve_stdout() if as_json else None
    start = options.parse_start(input, conf, logical_date)
    start |= options.parse_run_options(labels, tenant, start_at)
    with existing_store(store) as stored:
        dag = _load(stored, dag_id, file, airflow_version)
        if run_id and stored.find_run(dag_id, run_id):
            raise RunConflict(f"The run {run_id} of `{dag_id}` exists.")

    run = with_engine(store, lambda engine: engine.enqueue(dag, run_id=run_id, **start))
    if out:
        return streams.write_json(out, {"dag_id": dag_id, "run_id": run.run_id, "state": run.state})
    return print(f"{dag_id} {run.run_id}: {run.state}")
