"""Which Airflow we say that we are, and which one a project says that it is for."""

import os
from contextvars import ContextVar

from asyncflow.core.errors import ArgumentError

AIRFLOW_VERSION = "3.3.2"
"""What `airflow.__version__` says."""
AIRFLOW_V_3_0_PLUS = AIRFLOW_V_3_1_PLUS = AIRFLOW_V_3_2_PLUS = True

VERSION_SETTING = "ASYNCFLOW_AIRFLOW_VERSION"
chosen_version: ContextVar[int | None] = ContextVar("asyncflow.airflow_version", default=None)
"""The `airflow_version` that the current load was given."""


def version_setting(given: int | None) -> str:
    """Empty if it is unset. It is not checked, as only an Airflow DAG needs it."""
    return str(given or os.environ.get(VERSION_SETTING, ""))


def stated_version(given: int | None = None) -> int | None:
    if (text := version_setting(given)) not in ("", "2", "3"):
        raise ArgumentError(f"{VERSION_SETTING} is 2 or 3, not {text!r}.")
    return int(text) if text else None
