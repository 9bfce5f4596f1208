"""The options that a project has set for Airflow, in the environment or in an `airflow.cfg`."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from asyncflow.core.blocking import may_block
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.extensions import first_answer
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.environment import environment, getenv

ADDRESS_VARIABLE = "ASYNCFLOW_URL"
"""The address of the web page."""
TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
SENSITIVE = re.compile("password|secret|token|_key$|_conn$|_kwargs$|broker_url|result_backend")
"""Such an option may also come from a command, or from a secrets backend."""


class AirflowConfigException(AsyncflowError):
    pass


def get_airflow_home() -> str:
    return os.path.expanduser(os.environ.get("AIRFLOW_HOME", "~/airflow"))


def variable_for(section: str, key: str) -> str:
    return f"AIRFLOW__{section.replace('.', '_')}__{key}".upper()


def import_setting(path: str) -> Any:
    """What a setting such as `package.module.name` names, as the running try's file sees it."""
    from importlib import import_module

    module, _, name = path.strip().rpartition(".")
    own = (backend := current_try.get()) and backend.run.dag.environment
    try:
        return getattr((own.module if own else import_module)(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise AirflowConfigException(
            f"A setting names `{path}`, which is not there: {error}"
        ) from None


def serves_airflow() -> bool:
    """Whether the running code is an Airflow DAG's. Our own DAGs heed no `airflow.cfg`."""
    backend = current_try.get()
    return backend.run.dag.dialect.is_airflow if backend else "airflow" in sys.modules


def config_path() -> str:
    return os.environ.get("AIRFLOW_CONFIG") or os.path.join(get_airflow_home(), "airflow.cfg")


@lru_cache(maxsize=1)
def _sections(named: str | None, home: str | None) -> Mapping[str, Mapping[str, str]]:
    if not os.path.exists(path := config_path()):
        return {}
    import configparser

    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read(path, "utf-8-sig")
    except (configparser.Error, UnicodeError) as error:  # Its message may quote a password.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [[0]])[0][0]
        problem = f"line {line} is no option of a section" if line else "it is not UTF-8"
        raise AirflowConfigException(f"{path} cannot be read: {problem}.") from None
    return {
        name: {key: text.replace("%%", "%") for key, text in parser[name].items()}
        for name in parser.sections()
    }


def config_file() -> Mapping[str, Mapping[str, str]]:
    """Its options, by section."""
    return _sections(os.environ.get("AIRFLOW_CONFIG"), os.environ.get("AIRFLOW_HOME"))


def option(section: str, key: str) -> str | None:
    text = option_in_environment(section, key)
    return _in_any_form(config_file().get(section, {}).get, key) if text is None else text


def parallelism() -> int:
    text = (option("core", "parallelism") or "32").strip()
    if not text.isdecimal():
        raise AirflowConfigException(
            f"Airflow's setting `parallelism` is a whole number, not {text!r}."
        )
    return int(text) or sys.maxsize


def option_in_environment(section: str, key: str) -> str | None:
    return _in_any_form(lambda name: getenv(variable_for(section, name)), key)


def _in_any_form(read: Callable[[str], str | None], key: str) -> str | None:
    if (text := read(key)) is not None:
        return os.path.expanduser(os.path.expandvars(text))
    if SENSITIVE.search(key):
        if command := read(f"{key}_cmd"):
            return _output_of(command, key)
        if name := read(f"{key}_secret"):
            return first_answer("options", name)
    return None


def _output_of(command: str, key: str) -> str:
    import shlex
    import subprocess

    may_block()
    try:
        words = shlex.split(command)
        done = subprocess.run(words, capture_output=True, env=environment(), check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        code = getattr(error, "returncode", None)
        problem = f"it exited with code {code}" if code else error
        raise AirflowConfigException(f"The command of `{key}_cmd` failed: {problem}.") from None
    return done.stdout.decode(errors="ignore")
