"""`asyncflow providers`: Airflow's provider packages."""

from pathlib import Path
from typing import Annotated

import typer

from asyncflow.cli import options, printing

app = options.group("Install and list Airflow's provider packages.")


@app.command()
def install(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME...]", help="Such as postgres.")
    ] = None,
    airflow_version: Annotated[
        int | None, typer.Option(min=2, max=3, help="The project's. Default: by its imports.")
    ] = None,
    wheels: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="For the placeholders. Default: in ASYNCFLOW_HOME."),
    ] = None,
) -> None:
    """Install providers and the `airflow` command into this environment, without Airflow."""
    from asyncflow.compat.installing import install_providers, version_for
    from asyncflow.compat.served import configured_folder

    dags = Path("dags") if Path("dags").is_dir() else configured_folder()
    version, reason = version_for(airflow_version, dags)
    print(f"Installing for Airflow {version}, {reason}. --airflow-version chooses.", flush=True)
    raise typer.Exit(2 if install_providers(names or (), version, wheels) else 0)


@app.command("list")
def list_providers(as_json: options.AsJson = False) -> None:
    """Those that are installed."""
    from asyncflow import compat
    from asyncflow.compat.providers import PREFIX, installed

    compat.install()
    rows = [
        {"name": k.removeprefix(PREFIX), "version": v.version}
        for k, v in sorted(installed().items())
    ]
    printing.list_rows(rows, ["name", "version"], "No provider is installed.", as_json)
