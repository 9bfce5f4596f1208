"""`airflow variables`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from asyncflow.cli import streams
from asyncflow.cli.airflow import output, settings
from asyncflow.cli.airflow.installation import is_airflow_2
from asyncflow.compat.exports import read_variables
from asyncflow.graph.params import NOTSET
from asyncflow.runtime.secrets import MASK
from asyncflow.runtime.variables import Variable
from asyncflow.store.store import Setting


def list_all(given: Namespace) -> None:
    rows = [
        {"key": key}
        | ({"val": MASK if given.hide_sensitive else value} if given.show_values else {})
        for key, (value, _) in settings.stored("variable").items()
    ]
    output.show(rows, given.output)


def get(given: Namespace) -> None:
    out = streams.reserve_stdout()
    settings.use_task_lookups()
    default = NOTSET if given.default is None else given.default
    print(Variable.get(given.key, default, given.json), file=out, flush=True)


def put(given: Namespace) -> None:
    value = json.dumps(given.value) if given.json else given.value
    settings.put("variable", {given.key: Setting(value, given.description)})


def delete(given: Namespace) -> None:
    settings.delete("variable", given.key, must_exist=False)


def import_file(given: Namespace) -> None:
    settings.put("variable", read_variables(Path(given.file)), given.action_on_existing_key)


def _exported(setting: Setting, as_airflow_2: bool) -> Any:
    try:
        value = json.loads(setting.value)
    except (ValueError, RecursionError):
        value = setting.value
    if as_airflow_2:
        return value
    value = setting.value if isinstance(value, str) else value
    if setting.description or (isinstance(value, dict) and "value" in value):
        return {"value": value, "description": setting.description}
    return value


def export(given: Namespace) -> None:
    found, as_airflow_2 = settings.stored("variable"), is_airflow_2()
    output.write_json(given.file, {key: _exported(found[key], as_airflow_2) for key in found})
