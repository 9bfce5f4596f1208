"""`asyncflow check`: what a move from Airflow would meet."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import asyncflow
from asyncflow.cli import options, streams
from asyncflow.cli.finding import if_it_exists, store_location

if TYPE_CHECKING:
    from asyncflow.compat.checking import Report


def check(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A DAG file, or a folder of them.")],
    as_json: options.AsJson = False,
    airflow_version: options.AirflowVersion = None,
    ignore_setting: options.IgnoreSetting = None,
    store: options.StoreAt = None,
) -> None:
    """Say which files load, what to install, and what will differ from Airflow. No task runs."""
    out, state = streams.reserve_stdout(), store_location(store)
    report = asyncflow.check_dags(
        path,
        airflow_version=airflow_version,
        store=if_it_exists(state),
        ignore_settings=ignore_setting or (),
    )
    if as_json:
        streams.write_json(out, _as_data(report))
    else:
        print(streams.without_controls(streams.shorten(_as_text(report))), file=out, flush=True)
    raise typer.Exit(0 if report.ok else 1)


def _as_data(report: Report) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "files": [{"file": file, "loads": loads} for file, loads in report.files.items()],
        "dags": [
            {"dag_id": dag_id, "dialect": dag.dialect.name, **dag.location._asdict()}
            for dag_id, dag in report.dags.items()
        ],
        "providers": report.providers,
        "findings": [
            {"kind": each.kind, **each.location._asdict(), "message": each.message}
            for each in report.findings
        ],
    }


def _as_text(report: Report) -> str:
    problems = sum(each.kind != "differs" for each in report.findings)
    parts = [
        [
            f"{dag.location}: `{dag_id}` runs as {dag.dialect.name}"
            for dag_id, dag in report.dags.items()
        ],
        [f"{file} does not load" for file, loads in report.files.items() if not loads],
        [f"{each.location}: {each.kind}: {each.message}" for each in report.findings],
        [f"Install: asyncflow providers install {' '.join(report.providers)}"]
        * bool(report.providers),
        [
            f"Files that load: {sum(report.files.values())} of {len(report.files)}. "
            f"Problems: {problems}. Differences: {len(report.findings) - problems}."
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
