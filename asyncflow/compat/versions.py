"""Which Airflow we say that we are, and which one a project says that it is for."""

import os
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any

from asyncflow.core.errors import ArgumentError
from asyncflow.runtime.backend import current_try

AIRFLOW_VERSION = "3.3.2"
"""What `airflow.__version__` says to installed packages."""
RELEASES = {2: "2.11.2", 3: AIRFLOW_VERSION}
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


def version_now() -> int:
    """That of the running try's DAG, or else that chosen for the file that is loading."""
    backend = current_try.get()
    name = backend.run.dag.dialect.name if backend else version_setting(chosen_version.get())
    return 2 if name.endswith("2") else 3


def release_for(asker: Mapping[str, Any]) -> str:
    """`airflow.__version__` for the module with these globals. Shared packages always get 3."""
    parts = PurePath(asker.get("__file__") or "").parts
    is_shared = "site-packages" in parts or "dist-packages" in parts
    is_provider = asker.get("__name__", "").startswith("airflow.")
    return AIRFLOW_VERSION if is_shared or is_provider else RELEASES[version_now()]
