"""The options that a project has set for Airflow, in the environment or in an `airflow.cfg`."""

import os
from collections.abc import Mapping
from functools import lru_cache


def get_airflow_home() -> str:
    return os.path.expanduser(os.environ.get("AIRFLOW_HOME", "~/airflow"))


def variable_for(section: str, key: str) -> str:
    return f"AIRFLOW__{section.replace('.', '_')}__{key}".upper()


@lru_cache(maxsize=1)
def _sections(named: str | None, home: str | None) -> Mapping[str, Mapping[str, str]]:
    if not os.path.exists(path := named or os.path.join(get_airflow_home(), "airflow.cfg")):
        return {}
    from configparser import ConfigParser

    parser = ConfigParser(interpolation=None, strict=False)
    parser.read(path, "utf-8-sig")
    return {name: dict(parser[name]) for name in parser.sections()}


def config_file() -> Mapping[str, Mapping[str, str]]:
    """Its options, by section."""
    return _sections(os.environ.get("AIRFLOW_CONFIG"), os.environ.get("AIRFLOW_HOME"))


def option(section: str, key: str) -> str | None:
    text = os.environ.get(variable_for(section, key))
    return config_file().get(section, {}).get(key) if text is None else text
