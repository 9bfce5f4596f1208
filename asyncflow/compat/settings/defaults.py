"""The defaults of Airflow's options, as recorded from 2.11 and 3.3."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from asyncflow.compat.versions import chosen_version, version_now, version_setting
from asyncflow.runtime.backend import current_try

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
# Airflow 3 still answers to these old names.
_KEPT_IN_3 = {
    "core": "dag_file_processor_timeout max_num_rendered_ti_fields_per_task",
    "scheduler": "dag_dir_list_interval parsing_pre_import_modules",
    "triggerer": "default_capacity",
    "webserver": (
        "auto_refresh_interval default_wrap enable_swagger_ui expose_config secret_key workers "
        "grid_view_sorting_order hide_paused_dags_by_default log_fetch_timeout_sec web_server_host "
        "require_confirmation_dag_change web_server_port web_server_ssl_cert web_server_ssl_key "
        "web_server_worker_timeout base_url"
    ),
}


@cache
def recorded(version: int) -> Options:
    found: Options = json.loads(Path(__file__).with_name(f"airflow{version}.json").read_bytes())
    return found


@cache
def defaults_for(version: int, is_certain: bool) -> Options:
    """With the other version's options too, which an installed provider may ask for."""
    whole: dict[str, dict[str, str | None]] = {}
    others = recorded(5 - version)
    if version == 3 and is_certain:
        others = {
            s: {key: others[s][key] for key in keys.split()} for s, keys in _KEPT_IN_3.items()
        }
    for source in others, recorded(version), _OURS:
        for section, options in source.items():
            whole.setdefault(section, {}).update(options)
    return whole


def defaults_now() -> Options:
    """For the running try's DAG, or else for the file that is loading."""
    is_certain = bool(current_try.get() or version_setting(chosen_version.get()))
    return defaults_for(version_now(), is_certain)
