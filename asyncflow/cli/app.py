"""The command, and its two subcommands that need only a DAG file."""

import gc
from enum import StrEnum
from typing import Annotated

import typer

import asyncflow
from asyncflow.cli import dags, options, providers, runs, settings, streams, tasks, users
from asyncflow.cli.backfill import backfill
from asyncflow.cli.bench import bench
from asyncflow.cli.check import check
from asyncflow.cli.copying import copy_store
from asyncflow.cli.engines import EngineOptions, runs_tasks
from asyncflow.cli.exiting import exiting
from asyncflow.cli.finding import load_dag, load_into_engine, store_location
from asyncflow.cli.logs import logs
from asyncflow.cli.profile import profile
from asyncflow.cli.serve import serve
from asyncflow.core.errors import AsyncflowError

app = options.group()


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

    Exit codes: 0 success, 1 a failed run or check, 2 a wrong call or a file that does not load.
    """
    gc.freeze()  # Collections, above all those at exit, skip what has been imported so far.


@app.command()
@runs_tasks
def run(
    file: options.File,
    dag_id: options.DagIdInFile = None,
    input: options.Input = None,
    conf: options.Conf = None,
    logical_date: options.LogicalDate = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="If it is stored, that run goes on.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Cancel the run after this long.")
    ] = None,
    labels: options.Labels = None,
    tenant: options.Tenant = None,
    start_at: options.StartAt = None,
    as_json: options.AsJson = False,
    no_delays: options.NoDelays = False,
    logs: options.ShowLogs = False,
    airflow_version: options.AirflowVersion = None,
    ignore_setting: options.IgnoreSetting = None,
    store: options.StoreAt = None,
    memory: Annotated[bool, typer.Option("--memory", help="Use no store.")] = False,
    *,
    engine_options: EngineOptions,
) -> None:
    """Run a DAG once, and wait for the runs that it starts."""
    from asyncflow.cli.running import run_and_report

    if memory and store:
        raise AsyncflowError("Give --store or --memory, not both.")
    document = streams.reserve_stdout() if as_json else None
    start = options.parse_start(input, conf, logical_date)
    start |= options.parse_run_options(labels, tenant, start_at)
    location = None if memory else store_location(store)
    engine, dag = load_into_engine(
        file,
        dag_id,
        airflow_version,
        location,
        ignore_setting,
        delays=not no_delays,
        **engine_options,
    )
    run_and_report(
        engine,
        lambda: engine.start(dag, run_id=run_id, timeout=timeout, **start),
        logs=logs,
        document=document,
    )


@app.command()
def graph(
    file: options.File,
    dag_id: options.DagIdInFile = None,
    format: Annotated[GraphFormat, typer.Option("--format", "-f")] = GraphFormat.TEXT,
    as_json: options.AsJson = False,
    airflow_version: options.AirflowVersion = None,
    store: options.StoreAt = None,
) -> None:
    """Print a DAG: for the terminal, as Mermaid, or as Graphviz's DOT."""
    from asyncflow.graph import drawing

    out = streams.reserve_stdout()
    _, dag = load_dag(file, dag_id, airflow_version, store_location(store))
    if as_json:
        streams.write_json(out, drawing.to_data(dag))
    else:
        draw = {"text": drawing.to_text, "mermaid": drawing.to_mermaid, "dot": drawing.to_dot}
        print(draw[format](dag), file=out, flush=True)


app.command()(check)
app.command()(serve)
app.command()(backfill)
app.command()(bench)
app.command()(copy_store)
app.command()(logs)
runs.app.command()(profile)
app.command()(runs.signal)
app.command()(runs.send)
app.add_typer(dags.app, name="dags")
app.add_typer(providers.app, name="providers")
app.add_typer(runs.app, name="runs")
app.add_typer(tasks.app, name="tasks")
app.add_typer(settings.variables, name="variables")
app.add_typer(settings.connections, name="connections")
app.add_typer(settings.pools, name="pools")
app.add_typer(users.app, name="users")


def main() -> None:
    streams.set_up()
    with exiting(error_code=2):
        app(prog_name="asyncflow")
