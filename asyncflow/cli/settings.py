"""`asyncflow variables`, `connections` and `pools`: the settings that a store keeps."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import asyncflow
from asyncflow.cli import options, printing
from asyncflow.cli.finding import existing_store, store_location
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import count, did_you_mean

if TYPE_CHECKING:
    from asyncflow.store.store import Kind, Setting

variables = options.group("Stored Variables.")
connections = options.group("Stored Connections.")
pools = options.group("Stored pools.")
Name = Annotated[str, typer.Argument(metavar="NAME")]
Description = Annotated[str | None, typer.Option(metavar="TEXT")]
_NUMBERS_MAY_BE_NEGATIVE = {"ignore_unknown_options": True}


def _require(store: "asyncflow.Store", kind: "Kind", name: str) -> None:
    if name not in (names := store.names(kind)):
        raise AsyncflowError(f"{store} has no {kind} `{name}`.{did_you_mean(name, names)}")


def _get(kind: "Kind", name: str, given: str | None) -> str:
    with existing_store(given) as store:
        _require(store, kind, name)
        return store.get(kind, name) or ""


def _put(kind: "Kind", name: str, setting: "Setting", given: str | None, as_json: bool) -> None:
    if not name.strip():
        raise AsyncflowError(f"A {kind} needs a name.")
    with asyncflow.Store(store_location(given)) as store:
        store.put(kind, {name: setting})
    printing.say(f"Set the {kind} {name}.", {"set": [name]}, as_json)


def _or_stdin(text: str) -> str:
    """A secret on a command line shows in `ps` and the shell's history, so `-` reads stdin."""
    return sys.stdin.read().removesuffix("\n") if text == "-" else text


def _add_common_commands(app: typer.Typer, kind: "Kind") -> None:
    @app.command("list", help="List them, without their secrets.")
    def list_all(as_json: options.AsJson = False, store: options.StoreAt = None) -> None:
        with existing_store(store) as stored:
            sizes = stored.pool_sizes()
            rows = [
                {
                    "name": name,
                    **({"slots": sizes[name]} if kind == "pool" else {}),
                    "description": description,
                }
                for name, description in stored.names(kind).items()
            ]
        printing.list_rows(rows, list(rows[0]) if rows else [], f"There are no {kind}s.", as_json)

    @app.command(help="Delete one.")
    def delete(name: Name, as_json: options.AsJson = False, store: options.StoreAt = None) -> None:
        with existing_store(store) as stored:
            _require(stored, kind, name)
            stored.put(kind, {name: None})
        printing.say(f"Deleted the {kind} {name}.", {"deleted": [name]}, as_json)

    @app.command(
        "import", help=f"Import a file that `airflow {kind}s export` wrote: all of it, or none."
    )
    def import_file(
        file: Annotated[Path, typer.Argument(metavar="FILE")],
        overwrite: Annotated[
            bool, typer.Option("--overwrite/--keep", help="For the names that exist.")
        ] = kind != "connection",
        as_json: options.AsJson = False,
        store: options.StoreAt = None,
    ) -> None:
        from asyncflow.compat import exports

        read = {
            "variable": exports.read_variables,
            "connection": exports.read_connections,
            "pool": exports.read_pools,
        }
        found = read[kind](file)
        with asyncflow.Store(store_location(store)) as stored:
            kept = [] if overwrite else [name for name in stored.names(kind) if name in found]
            for name in kept:
                del found[name]
            stored.put(kind, found)
        text = f"Imported {count(len(found), kind)}."
        text += (
            f" These exist, and --overwrite would replace them: {', '.join(kept)}." if kept else ""
        )
        printing.say(text, {"set": list(found), "kept": kept}, as_json)


_add_common_commands(variables, "variable")
_add_common_commands(connections, "connection")
_add_common_commands(pools, "pool")


@variables.command("get")
def get_variable(
    name: Name, as_json: options.AsJson = False, store: options.StoreAt = None
) -> None:
    """Print a Variable's value, even if it is a secret."""
    value = _get("variable", name, store)
    print(json.dumps({"name": name, "value": value}) if as_json else value)


@variables.command("set")
def set_variable(
    name: Name,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="With -, it is read from stdin.")],
    description: Description = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Set a Variable. Put -- before a value that begins with a dash."""
    _put("variable", name, asyncflow.Setting(_or_stdin(value), description), store, as_json)


@connections.command("get")
def get_connection(
    name: Name,
    show_secrets: Annotated[bool, typer.Option("--show-secrets")] = False,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Print a Connection's fields."""
    from asyncflow.runtime.secrets import redact

    connection = asyncflow.Connection.parse(name, _get("connection", name, store))
    fields = json.loads(connection.as_json()) | {"extra": connection.extra_dejson}
    fields = fields if show_secrets else redact(fields)
    printing.say(
        "\n".join(f"{key}: {value}" for key, value in fields.items() if value), fields, as_json
    )


@connections.command("set")
def set_connection(
    name: Name,
    value: Annotated[
        str, typer.Argument(metavar="URI_OR_JSON", help="With -, it is read from stdin.")
    ],
    description: Description = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Set a Connection."""
    from asyncflow.compat.exports import connection

    setting = connection(name, _or_stdin(value))
    _put(
        "connection",
        name,
        setting._replace(description=description or setting.description),
        store,
        as_json,
    )


@pools.command("set", context_settings=_NUMBERS_MAY_BE_NEGATIVE)
def set_pool(
    name: Name,
    slots: Annotated[
        int, typer.Argument(metavar="SLOTS", min=-1, max=10**9, help="-1 is no limit.")
    ],
    description: Description = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Set a pool's size, for all the processes on the store."""
    _put("pool", name, asyncflow.Setting(str(slots), description), store, as_json)
