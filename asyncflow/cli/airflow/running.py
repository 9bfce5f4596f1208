"""The verbs that run tasks, each by way of the `asyncflow` command that does the same."""

import os
from argparse import Namespace
from pathlib import Path

from asyncflow.cli import options, tasks
from asyncflow.cli.airflow import output
from asyncflow.cli.airflow.project import parse_date, project_of, run_id_at
from asyncflow.cli.app import app
from asyncflow.cli.finding import existing_store, load_into_engine, store_location
from asyncflow.core.errors import AsyncflowError


def _call_asyncflow(verb: str, subdir: str | None, dag_id: str, flags: dict[str, object]) -> None:
    project = project_of(subdir, dag_id)
    pairs = [*flags.items(), ("--airflow-version", project.airflow_version)]
    pairs += [("--ignore-setting", name) for name in project.ignored_settings]
    words = [
        flag if value is True else f"{flag}={value}"
        for flag, value in pairs
        if value is not None and value is not False
    ]
    app([verb, *words, "--", project.folder, dag_id], prog_name="asyncflow")


def test_dag(given: Namespace) -> None:
    date = given.date and parse_date(given.date).isoformat()
    flags = {"--logical-date": date, "--conf": given.conf, "--logs": True}
    _call_asyncflow("run", given.subdir, given.dag_id, flags)


def _backfill(given: Namespace, first: str, last: str, rerun: str) -> None:
    # Pass full times, since `asyncflow backfill` reads a bare date as that whole day.
    flags = {"--from": parse_date(first).isoformat(), "--to": parse_date(last).isoformat()}
    more = {"--dry-run": given.dry_run, "--max-active-runs": vars(given).get("max_active_runs")}
    _call_asyncflow(
        "backfill", vars(given).get("subdir"), given.dag_id, flags | more | {"--rerun": rerun}
    )


def backfill(given: Namespace) -> None:
    first, last = given.start_date or given.end_date, given.end_date or given.start_date
    if not first:
        raise AsyncflowError("A backfill needs --start-date, --end-date or both.")
    if given.reset_dagruns and not (given.yes or given.dry_run):
        output.confirm(f"Clear the runs of `{given.dag_id}` from {first} to {last}?")
    rerun = "all" if given.reset_dagruns else "failed" if given.rerun_failed_tasks else "none"
    _backfill(given, first, last, rerun)


def create_backfill(given: Namespace) -> None:
    rerun = "all" if given.reprocess_behavior == "completed" else given.reprocess_behavior
    _backfill(given, given.from_date, given.to_date, rerun)


def test_task(given: Namespace) -> None:
    params = options.parse_object(given.task_params, "--task-params") or {}
    variables = options.parse_object(given.env_vars, "--env-vars") or {}
    os.environ.update({name: str(value) for name, value in variables.items()})
    os.environ["AIRFLOW_TEST_MODE"] = "True"
    run_id, date = given.date_or_run_id, None
    with existing_store(None) as store:
        if run_id and not store.find_run(given.dag_id, run_id):
            date = parse_date(run_id)
            run_id = run_id_at(store, given.dag_id, date)
    folder, version, ignored = project_of(given.subdir, given.dag_id)
    ignored = [*ignored, *os.environ.get("ASYNCFLOW_IGNORE_SETTINGS", "").split()]
    # In this process, as in Airflow. A worker would load the task again, without `params`.
    engine, dag = load_into_engine(
        Path(folder), given.dag_id, version, store_location(None), ignored, executor="local"
    )
    dag.get_task(given.task_id).params.update(params)
    index = None if given.map_index < 0 else given.map_index
    tasks.make_try(engine, dag, given.task_id, run_id, index, {"logical_date": date}, None)
