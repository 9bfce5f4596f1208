"""`asyncflow copy-store`."""

import sys
from typing import Annotated

import typer

import asyncflow
from asyncflow.cli import options, streams
from asyncflow.cli.finding import existing_store


def copy_store(
    source: Annotated[str, typer.Argument(metavar="PATH", help="A SQLite store.")],
    target: Annotated[str, typer.Argument(metavar="URL", help="An empty PostgreSQL store.")],
    as_json: options.AsJson = False,
) -> None:
    """Copy a store into PostgreSQL, whole or not at all. No engine may be using either."""
    with existing_store(source) as old:
        counts = old.copy_to(target)
    with asyncflow.Store(target) as new:
        key_file = str(file) if (file := new.seal.key_file) and file.exists() else None
    if as_json:
        return streams.write_json(sys.stdout, {"rows": counts, "key_file": key_file})
    print(f"Copied {counts['runs']:,} runs to {new}. Run no more engines on {old}.")
    if key_file:
        print(f"On other machines, set ASYNCFLOW_SECRET_KEY to the contents of {key_file}.")
    return None
