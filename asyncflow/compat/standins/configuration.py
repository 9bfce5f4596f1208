"""Airflow's `conf`: the environment, then an `airflow.cfg`, then the defaults."""

import json
import os
from contextlib import suppress
from datetime import timedelta
from typing import Any

from asyncflow.compat import folders
from asyncflow.compat.providers import import_string, installed
from asyncflow.compat.settings.defaults import defaults_now
from asyncflow.graph.params import NOTSET
from asyncflow.runtime.configuration import (
    SENSITIVE,
    TRUTH,
    AirflowConfigException,
    config_file,
    option,
    option_in_environment,
    variable_for,
)
from asyncflow.runtime.configuration import get_airflow_home as get_airflow_home

AIRFLOW_HOME = get_airflow_home()
_OF_LOGGING = """base_log_folder logging_level remote_logging remote_base_log_folder
    remote_log_conn_id"""
_MOVED = {
    ("core", "sql_alchemy_conn"): "database",
    ("kubernetes", "namespace"): "kubernetes_executor",
    **{("core", key): "logging" for key in _OF_LOGGING.split()},
}
"""The section in which an option now is."""


def _dags_folder() -> str:
    """The one that was loaded last, or else the nearest."""
    nearby = (
        os.path.abspath("dags") if os.path.isdir("dags") else os.path.join(AIRFLOW_HOME, "dags")
    )
    return str(folders.latest_folder() or nearby)


def _typed(text: Any) -> Any:
    for number in int, float:
        with suppress(TypeError, ValueError):
            return number(text)
    return {"t": True, "true": True, "f": False, "false": False}.get(str(text).lower(), text)


class Conf:
    def _find(self, section: str, key: str) -> str | None:
        if (text := option(section, key)) is not None:
            return text
        return _dags_folder() if (section, key) == ("core", "dags_folder") else None

    def get(self, section: str, key: str, fallback: Any = NOTSET, **ignored: Any) -> Any:
        section, key = section.lower(), key.lower()
        if (text := self._find(section, key)) is not None:
            return text
        if moved_to := _MOVED.get((section, key)):
            return self.get(moved_to, key, fallback)
        for (old_section, old_key), moved_to in _MOVED.items():
            if (moved_to, old_key) == (section, key) and (text := self._find(old_section, key)):
                return text
        if (text := defaults_now().get(section, {}).get(key)) is not None:
            return text.replace("{AIRFLOW_HOME}", AIRFLOW_HOME)
        for provider in installed().values():
            known = provider.data.get("config", {}).get(section, {}).get("options", {}).get(key)
            if known and (known.get("default") is not None or fallback is NOTSET):
                return known.get("default")
        if fallback is NOTSET:
            name = variable_for(section, key)
            raise AirflowConfigException(f"The setting [{section}] {key} has no value. Set {name}.")
        return fallback

    get_mandatory_value = get

    def is_set(self, section: str, key: str) -> bool:
        return bool(self._find(section, key))

    def _as(self, convert: Any, section: str, key: str, options: dict[str, Any]) -> Any:
        text = self.get(section, key, **options)
        try:
            return convert(text) if isinstance(text, str) else text
        except (KeyError, ValueError):
            problem = f"The setting [{section}] {key} cannot be {text!r}."
            raise AirflowConfigException(problem) from None

    def getboolean(self, section: str, key: str, **options: Any) -> Any:
        return self._as(
            lambda text: TRUTH[text.partition("#")[0].strip().lower()], section, key, options
        )

    def getint(self, section: str, key: str, **options: Any) -> Any:
        return self._as(int, section, key, options)

    def getfloat(self, section: str, key: str, **options: Any) -> Any:
        return self._as(float, section, key, options)

    def gettimedelta(self, section: str, key: str, fallback: Any = None, **ignored: Any) -> Any:
        return self._as(
            lambda text: timedelta(seconds=int(text)) if text else fallback,
            section,
            key,
            {"fallback": fallback},
        )

    def getlist(self, section: str, key: str, delimiter: str = ",", **options: Any) -> Any:
        return self._as(
            lambda text: [*map(str.strip, text.split(delimiter))], section, key, options
        )

    def getjson(self, section: str, key: str, fallback: Any = None, **ignored: Any) -> Any:
        return self._as(
            lambda text: json.loads(text) if text else fallback,
            section,
            key,
            {"fallback": fallback},
        )

    def getimport(self, section: str, key: str, **options: Any) -> Any:
        return self._as(lambda text: import_string(text) if text else None, section, key, options)

    def _as_written(self, section: str, key: str) -> Any:
        """Unlike `get`, it leaves `$NAME` and `~` in the file's values."""
        in_file = config_file().get(section, {}).get(key)
        if in_file is None or option_in_environment(section, key) is not None:
            return self.get(section, key, None)
        return in_file

    def as_dict(self, display_sensitive: bool = False) -> dict[str, dict[str, Any]]:
        """Without providers' defaults."""
        options = [("core", "dags_folder")]
        for source in (defaults_now(), config_file()):
            options += [(section, key) for section in source for key in source[section]]
        for name in os.environ:
            if len(parts := name.lower().split("__", 2)) == 3 and parts[0] == "airflow":
                options.append((parts[1], parts[2]))
        whole: dict[str, dict[str, Any]] = {}
        for section, key in options:
            is_hidden = not display_sensitive and SENSITIVE.search(key)
            value = "< hidden >" if is_hidden else self._as_written(section, key)
            whole.setdefault(section, {})[key] = value
        return whole

    def getsection(self, section: str) -> dict[str, Any] | None:
        texts = self.as_dict(display_sensitive=True).get(section)
        return texts and {key: _typed(text) for key, text in texts.items()}

    def has_section(self, section: str) -> bool:
        return section in self.as_dict()

    def has_option(self, section: str, option: str) -> bool:
        return self.get(section, option, None) is not None

    def set(self, section: str, option: str, value: str) -> None:
        os.environ[variable_for(section, option)] = value

    def __repr__(self) -> str:
        return "<settings>"


conf = Conf()
get, getboolean, getint, getfloat = conf.get, conf.getboolean, conf.getint, conf.getfloat
DEFAULT_LOGGING_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    **{part: {} for part in ("formatters", "filters", "handlers", "loggers", "root")},
}
"""Projects extend it for Airflow. asyncflow never applies it."""


def __getattr__(name: str) -> str:
    if name not in ("DAGS_FOLDER", "PLUGINS_FOLDER", "SQL_ALCHEMY_CONN"):
        raise AttributeError(name)
    return str(conf.get("core", name))
