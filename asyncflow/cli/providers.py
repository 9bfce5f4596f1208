"""`asyncflow providers`: Airflow's provider packages."""

from typing import Annotated

import typer

from asyncflow.cli import options, printing

app = options.group("Install and list Airflow's provider packages.")


@app.command()
def install(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Such as postgres.")],
) -> None:
    """Install providers into this environment, without Airflow."""
    from asyncflow.compat.installing import install_providers

    raise typer.Exit(2 if install_providers(names) else 0)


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
