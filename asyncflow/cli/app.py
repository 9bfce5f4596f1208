"""The commands and their options."""

import json
import sys
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import asyncflow
from asyncflow.cli import streams
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import listing
from asyncflow.graph.dag import DAG

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A DAG file, or a folder of them.")]
DagId = Annotated[
    str | None, typer.Argument(metavar="[DAG_ID]", help="Needed if there are several.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
AirflowVersion = Annotated[
    int | None,
    typer.Option(min=2, max=3, help="Behave as this Airflow, whatever the file imports."),
]


class GraphFormat(StrEnum):
    TEXT = "text"
    MERMAID = "mermaid"
    DOT = "dot"


def _show_version(asked: bool) -> None:
    if asked:
        print(f"asyncflow {asyncflow.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Run workflows that are written in Airflow's way.

    Exit codes: 0 success, 1 a failed run, 2 a wrong call or a file that does not load.
    """


@app.command()
def run(
    file: File,
    dag_id: DagId = None,
    conf: Annotated[
        str | None, typer.Option(metavar="JSON", help="The run's conf, an object.")
    ] = None,
    logical_date: Annotated[
        str | None,
        typer.Option(metavar="ISO", help="In UTC unless it has an offset. Default: now."),
    ] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID")] = None,
    as_json: AsJson = False,
    no_delays: Annotated[bool, typer.Option("--no-delays", help="Retry without waiting.")] = False,
    pool: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SLOTS", help="A pool's size.")
    ] = None,
    logs: Annotated[
        bool, typer.Option("--logs", help="On a terminal, show tasks' output too.")
    ] = False,
    airflow_version: AirflowVersion = None,
) -> None:
    """Run a DAG once, and wait for the runs that it starts."""
    from asyncflow.cli.running import run_and_report

    document = streams.reserve_stdout() if as_json else None
    options = {
        "conf": _parse_conf(conf),
        "run_id": run_id,
        "logical_date": _parse_date(logical_date),
    }
    dags, dag = _load(file, dag_id, airflow_version)
    dags.search_neighbours = True
    engine = asyncflow.Engine(dags=dags, pools=_parse_pools(pool or []), delays=not no_delays)
    ended = run_and_report(engine, dag, options, logs=logs, document=document)
    raise typer.Exit(0 if ended.state == "success" else 1)


@app.command()
def graph(
    file: File,
    dag_id: DagId = None,
    format: Annotated[GraphFormat, typer.Option("--format", "-f")] = GraphFormat.TEXT,
    as_json: AsJson = False,
    airflow_version: AirflowVersion = None,
) -> None:
    """Print a DAG: for the terminal, as Mermaid, or as Graphviz's DOT."""
    from asyncflow.graph import drawing

    out = streams.reserve_stdout()
    _, dag = _load(file, dag_id, airflow_version)
    if as_json:
        streams.write_json(out, drawing.to_data(dag))
    else:
        draw = {"text": drawing.to_text, "mermaid": drawing.to_mermaid, "dot": drawing.to_dot}
        print(draw[format](dag), file=out, flush=True)


def _load(
    file: Path, dag_id: str | None, airflow_version: int | None
) -> tuple[asyncflow.Dags, DAG]:
    dags = asyncflow.load_dags(file, airflow_version=airflow_version)
    for error in dags.errors.values():
        streams.complain("warning", error)
    if dag_id is not None:
        return dags, dags[dag_id]
    choices = [name for name, dag in dags.items() if dag.parent_dag is None]
    if len(choices) > 1:
        raise AsyncflowError(f"{file} has several DAGs. Name one of {listing(choices, 20)}.")
    if not choices:
        raise AsyncflowError(
            f"{file} defines no DAG. If it has a @dag function, call that function."
        )
    return dags, dags[choices[0]]


def _parse_conf(text: str | None) -> dict[str, Any] | None:
    try:
        conf = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise AsyncflowError(f"--conf is not valid JSON: {error}.") from None
    if not isinstance(conf, dict):
        raise AsyncflowError('--conf must be a JSON object, such as \'{"city": "Busan"}\'.')
    return conf


def _parse_pools(texts: list[str]) -> dict[str, int]:
    try:
        return {name: int(size) for name, size in (text.rsplit("=", 1) for text in texts)}
    except ValueError:
        raise AsyncflowError("--pool takes a name and a number, such as database=4.") from None


def _parse_date(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if text else None
    except ValueError:
        raise AsyncflowError(
            f"--logical-date {text!r} is no ISO 8601 date, such as 2024-03-04T05:00:00+09:00."
        ) from None


def main() -> None:
    streams.set_up()
    try:
        app(prog_name="asyncflow")
    except AsyncflowError as error:
        streams.complain("error", error)
        sys.exit(2)
