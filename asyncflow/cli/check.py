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
        text = _as_text(report, _how_to_install(report, path, airflow_version))
        print(streams.without_controls(streams.shorten(text)), file=out, flush=True)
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


def _how_to_install(report: Report, path: Path, given: int | None) -> list[str]:
    from asyncflow.compat.installing import version_for

    if not report.providers:
        return []
    version, _ = version_for(given, path if path.is_dir() else path.parent)
    names = " ".join(report.providers)
    return [f"Install: asyncflow providers install {names} --airflow-version {version}"]


def _as_text(report: Report, advice: list[str]) -> str:
    problems = sum(each.kind != "differs" for each in report.findings)
    parts = [
        [
            f"{dag.location}: `{dag_id}` runs as {dag.dialect.name}"
            for dag_id, dag in report.dags.items()
        ],
        [f"{file} does not load" for file, loads in report.files.items() if not loads],
        [f"{each.location}: {each.kind}: {each.message}" for each in report.findings],
        advice,
        [
            f"Files that load: {sum(report.files.values())} of {len(report.files)}. "
            f"Problems: {problems}. Differences: {len(report.findings) - problems}."
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
