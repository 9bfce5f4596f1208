"""`asyncflow users`: who may use the page and the API."""

from functools import partial
from typing import Annotated

import typer

import asyncflow
from asyncflow.cli import options, printing
from asyncflow.cli.finding import existing_store, store_location
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import did_you_mean

app = options.group("Who may use the page and the API.")
Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
def add(
    name: Name,
    role: Annotated[str, typer.Option(metavar="viewer|operator|admin")],
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Print a new token, which is shown only now. A user of that name loses the old one."""
    from asyncflow.store.people import add_user

    with asyncflow.Store(store_location(store)) as stored:
        token = add_user(stored, name, role)
    printing.say(token, {"name": name, "role": role, "token": token}, as_json)


@app.command("list")
def list_users(as_json: options.AsJson = False, store: options.StoreAt = None) -> None:
    """Each with their role."""
    from asyncflow.store.people import users

    with existing_store(store) as stored:
        rows = [{"name": user.name, "role": user.role} for user in users(stored)]
    printing.list_rows(rows, ["name", "role"], "There are no users.", as_json)


@app.command()
def remove(name: Name, as_json: options.AsJson = False, store: options.StoreAt = None) -> None:
    """Their token and their sessions end at once."""
    from asyncflow.store.people import drop_user, users

    with existing_store(store) as stored:
        if not stored.database.write(partial(drop_user, name=name)):
            hint = did_you_mean(name, [str(user.name) for user in users(stored)])
            raise AsyncflowError(f"{stored} has no user `{name}`.{hint}")
    printing.say(f"Removed {name}.", {"removed": name}, as_json)
