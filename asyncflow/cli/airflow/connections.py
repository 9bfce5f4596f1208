"""`airflow connections`."""

import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import yaml

from asyncflow.cli import options, streams
from asyncflow.cli.airflow import output, settings
from asyncflow.cli.airflow.installation import is_airflow_2
from asyncflow.cli.airflow.verbs import CONNECTION_FIELDS
from asyncflow.cli.finding import existing_store
from asyncflow.compat import exports
from asyncflow.core.errors import AsyncflowError
from asyncflow.runtime.connections import Connection
from asyncflow.runtime.secrets import MASK


def _stored() -> dict[str, Connection]:
    found = {}
    for name, (text, description) in settings.stored("connection").items():
        found[name] = Connection.parse(name, text)
        found[name].description = description
    return found


def _fields(connection: Connection) -> dict[str, Any]:
    return {name: getattr(connection, name) for name in ("conn_type", *CONNECTION_FIELDS)}


def _row(connection: Connection, hides: bool = False) -> output.Row:
    names = "conn_id", "conn_type", "description", "host", "schema", "login", "password", "port"
    row = {"id": None} | {name: getattr(connection, name) for name in names}
    row |= {"is_encrypted": True, "is_extra_encrypted": True}
    row |= {"extra_dejson": connection.extra_dejson, "get_uri": connection.get_uri()}
    if hides:  # Airflow leaves the extra in the URI, though it may hold a token.
        row |= {name: MASK for name in ("password", "extra_dejson") if row[name]}
        row["get_uri"] = re.sub(
            r"//[^/]+@", f"//{MASK}:{MASK}@", connection.get_uri().partition("?")[0]
        )
    return row


def list_all(given: Namespace) -> None:
    is_whole = given.show_values or is_airflow_2()
    rows = [
        _row(each, given.hide_sensitive)
        if is_whole
        else {"conn_id": name, "conn_type": each.conn_type}
        for name, each in _stored().items()
        if given.conn_id in (None, name)
    ]
    output.show(rows, given.output)


def get(given: Namespace) -> None:
    out = streams.reserve_stdout()
    settings.use_task_lookups()
    connection = Connection.get(given.conn_id)
    with existing_store(None) as store:
        connection.description = (
            connection.description or store.names("connection").get(given.conn_id) or None
        )
    output.show([_row(connection)], given.output, out)


def add(given: Namespace) -> None:
    fields = {name: vars(given)[f"conn_{name}"] for name in ("type", *CONNECTION_FIELDS)}
    fields = {name: value for name, value in fields.items() if value is not None}
    wholes = [each for each in (given.conn_uri, given.conn_json) if each is not None]
    if len(wholes) + bool(fields.keys() - {"description", "extra"}) > 1:
        raise AsyncflowError("Give only one of --conn-uri, --conn-json and the single fields.")
    if not is_airflow_2():
        options.parse_object(given.conn_extra, "--conn-extra")
    fields["conn_type"] = fields.pop("type", None)
    for text in wholes:
        whole = Connection.parse(given.conn_id, exports.connection(given.conn_id, text).value)
        fields = _fields(whole) | {name: value for name, value in fields.items() if value}
    if not fields["conn_type"]:
        raise AsyncflowError("A Connection needs --conn-uri, --conn-type, or a conn_type in JSON.")
    settings.put("connection", {given.conn_id: exports.connection(given.conn_id, fields)}, "fail")


def delete(given: Namespace) -> None:
    settings.delete("connection", given.conn_id)


def import_file(given: Namespace) -> None:
    found = exports.read_connections(Path(given.file))
    settings.put("connection", found, None if given.overwrite else "skip")


def export(given: Namespace) -> None:
    form = given.file_format or ("json" if given.file == "-" else given.file.rpartition(".")[2])
    if (form := form.lower()) not in ("json", "yaml", "env"):
        raise AsyncflowError("Give --file-format, or a name that ends in .json, .yaml or .env.")
    if given.serialization_format and form != "env":
        raise AsyncflowError("--serialization-format is only for the format env.")
    found = _stored()
    fields = {name: _fields(each) for name, each in found.items()}
    if form == "json":
        output.write_json(given.file, fields)
    elif form == "yaml":
        output.write(given.file, yaml.safe_dump(fields).rstrip("\n"))
    else:
        is_json = given.serialization_format == "json"
        lines = (f"{k}={json.dumps(fields[k]) if is_json else found[k].get_uri()}" for k in found)
        output.write(given.file, "\n".join(lines))
