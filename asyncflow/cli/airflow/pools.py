"""`airflow pools`."""

from argparse import Namespace
from pathlib import Path

from asyncflow.cli.airflow import output, settings
from asyncflow.cli.airflow.installation import is_airflow_2
from asyncflow.compat.exports import read_pools
from asyncflow.core.errors import AsyncflowError
from asyncflow.graph.options import TaskOptions
from asyncflow.store.store import Setting


def _pools() -> dict[str, output.Row]:
    found = {TaskOptions.pool: Setting("-1", "Default pool")} | settings.stored("pool")
    return {
        name: {"slots": int(slots), "description": description, "include_deferred": False}
        for name, (slots, description) in found.items()
    }


def _show(pools: dict[str, output.Row], form: str) -> None:
    team = {} if is_airflow_2() else {"team_name": None}
    output.show([{"pool": name, **facts, **team} for name, facts in pools.items()], form)


def list_all(given: Namespace) -> None:
    _show(_pools(), given.output)


def get(given: Namespace) -> None:
    if given.pool not in (pools := _pools()):
        raise AsyncflowError(f"There is no pool `{given.pool}`.")
    _show({given.pool: pools[given.pool]}, given.output)


def put(given: Namespace) -> None:
    settings.put("pool", {given.pool: Setting(str(given.slots), given.description)})


def delete(given: Namespace) -> None:
    if given.pool == TaskOptions.pool:
        raise AsyncflowError(f"`{given.pool}` cannot be deleted. With -1 slots it has no limit.")
    settings.delete("pool", given.pool)


def import_file(given: Namespace) -> None:
    settings.put("pool", read_pools(Path(given.file)))


def export(given: Namespace) -> None:
    output.write_json(given.file, _pools())
