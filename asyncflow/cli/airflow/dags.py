"""The verbs of `airflow dags` that run no task."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from asyncflow.cli import options, streams
from asyncflow.cli.airflow import output
from asyncflow.cli.airflow.installation import is_airflow_2
from asyncflow.cli.airflow.project import parse_date, project_of, run_id_at
from asyncflow.cli.airflow.verbs import BUNDLE
from asyncflow.cli.finding import existing_store, load_dags, store_location, with_engine
from asyncflow.compat.loader import Dags, load_path
from asyncflow.core.errors import AsyncflowError, DagLoadError, RunConflict
from asyncflow.graph.dag import DAG
from asyncflow.scheduler.pausing import pauses, set_paused


def _load(subdir: str | None, dag_id: str | None = None) -> Dags:
    project = project_of(subdir, dag_id)
    return load_dags(Path(project.folder), project.airflow_version, store_location(None))


def _pauses(dags: Iterable[DAG] = ()) -> dict[str, bool]:
    with existing_store(None) as store:
        return pauses(store, dags)


def list_dags(given: Namespace) -> None:
    usual = ["dag_id", "fileloc", "owners", "is_paused"]
    bundle = {"bundle_name": BUNDLE, "bundle_version": None}
    columns = usual if is_airflow_2() else [*usual, *bundle]
    columns = [name.strip() for name in given.columns.split(",")] if given.columns else columns
    if unknown := set(columns).difference(known := [*usual, *bundle, "description"]):
        raise AsyncflowError(f"There is no column {min(unknown)!r}, only {', '.join(known)}.")
    out, dags = streams.reserve_stdout(), _load(given.subdir)
    paused, rows = _pauses(dags.values()), []
    for name, dag in sorted(dags.items()):
        owners = sorted({task.owner for task in dag.task_dict.values()})
        row: dict[str, object] = {
            "dag_id": name,
            "fileloc": dag.fileloc,
            "owners": owners,
            **bundle,
        }
        row |= {"is_paused": paused[name], "description": dag.description}
        rows.append({column: row[column] for column in columns})
    output.show(rows, given.output, out)


def list_errors(given: Namespace) -> None:
    out, project = streams.reserve_stdout(), project_of(given.subdir)
    folder = Path(project.folder).absolute()
    try:
        errors = load_path(
            folder, project.airflow_version, store_location(None), stands_in=True
        ).errors
    except DagLoadError as error:  # One file was named.
        if not folder.is_file():
            raise
        errors, folder = {str(folder): error}, folder.parent
    rows = [
        {"filepath": file, "error": str(error)}
        if is_airflow_2()
        else {"bundle_name": BUNDLE, "filepath": os.path.relpath(file, folder), "error": str(error)}
        for file, error in errors.items()
    ]
    output.show(rows, given.output, out)
    sys.exit(1 if rows else 0)


def _matching(given: Namespace) -> dict[str, bool]:
    """Whether each matching DAG is paused. A stored DAG's file is not loaded: it may be broken."""
    name, is_regex = given.dag_id, given.treat_dag_id_as_regex
    if is_regex or name not in (known := _pauses()):
        known = _pauses(_load(given.subdir).values())
    try:
        pattern = re.compile(name if is_regex else rf"^{re.escape(name)}\Z")
    except re.error as error:
        raise AsyncflowError(f"{name!r} is no regular expression: {error}.") from None
    return {each: known[each] for each in sorted(known) if pattern.search(each)}


def pause(given: Namespace, is_paused: bool = True) -> None:
    out, dags = streams.reserve_stdout(), _matching(given)
    changed = [name for name, was_paused in dags.items() if was_paused != is_paused]
    if changed and given.treat_dag_id_as_regex and not given.yes:
        output.confirm(f"{'Pause' if is_paused else 'Unpause'} {', '.join(changed)}?")
    with_engine(None, lambda engine: set_paused(engine, list(dags), is_paused))
    if changed:
        output.show(
            [{"dag_id": name, "is_paused": is_paused} for name in changed], given.output, out
        )
    else:
        state = f"is {'paused' if is_paused else 'active'} already" if dags else "is no DAG here"
        streams.complain("warning", f"Nothing has changed, as `{given.dag_id}` {state}.")


def unpause(given: Namespace) -> None:
    pause(given, is_paused=False)


def trigger(given: Namespace) -> None:
    out, conf = streams.reserve_stdout(), options.parse_object(given.conf, "--conf")
    dag, run_id = _load(given.subdir, given.dag_id)[given.dag_id], given.run_id
    date = parse_date(given.logical_date) if given.logical_date else None
    if is_airflow_2():
        date = date or datetime.now(UTC)
    if date and not given.no_replace_microseconds:
        date = date.replace(microsecond=0)
    if date and is_airflow_2():
        run_id = run_id or f"manual__{date.isoformat()}"
    with existing_store(None) as store:
        is_taken = run_id and store.find_run(dag.dag_id, run_id)
        if other := run_id if is_taken else date and run_id_at(store, dag.dag_id, date):
            raise RunConflict(f"The run {other} of `{dag.dag_id}` has that id or logical date.")
    later = date if date and date > datetime.now(UTC) else None
    run = with_engine(
        None, lambda e: e.enqueue(dag, conf=conf, run_id=run_id, logical_date=date, start_at=later)
    )
    start, end = dag.timetable.infer_manual_data_interval(run_after=run.logical_date)
    row = {
        "conf": conf or {},
        "dag_id": dag.dag_id,
        "dag_run_id": run.run_id,
        "data_interval_start": start,
        "data_interval_end": end,
        "end_date": None,
        **({"external_trigger": True} if is_airflow_2() else {}),
        "last_scheduling_decision": None,
        "logical_date": run.logical_date,
        "run_type": "manual",
        "start_date": None,
        "state": run.state,
        **({} if is_airflow_2() else {"triggering_user_name": None}),
    }
    output.show([row], given.output, out)
