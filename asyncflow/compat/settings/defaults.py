"""The defaults of Airflow's options, as recorded from 2.11 and 3.3."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from asyncflow.compat.versions import version_now

Options = Mapping[str, Mapping[str, str | None]]
"""By section. `None` stands for an option that has no default."""

_OURS: Options = {
    "api": {"base_url": "http://localhost:8080"},
    "core": {
        "dag_concurrency": "16",
        "executor": "LocalExecutor",
        "load_examples": "False",
        "max_map_length": "1000000",
    },
    "database": {"sql_alchemy_conn": "asyncflow_has_no_airflow_database://"},  # Fails by name.
    "kubernetes_executor": {"namespace": "default"},
}


@cache
def recorded(version: int) -> Options:
    found: Options = json.loads(Path(__file__).with_name(f"airflow{version}.json").read_bytes())
    return found


@cache
def defaults_for(version: int) -> Options:
    """With the options that only the other version has."""
    whole: dict[str, dict[str, str | None]] = {}
    for source in recorded(5 - version), recorded(version), _OURS:
        for section, options in source.items():
            whole.setdefault(section, {}).update(options)
    return whole


def defaults_now() -> Options:
    """For the running try's DAG, or else for the file that is loading."""
    return defaults_for(version_now())
