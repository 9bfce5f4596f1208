"""Asking the project's secrets backend, which comes before the environment and the store."""

import json
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from asyncflow.compat.providers import import_string
from asyncflow.core.blocking import may_block
from asyncflow.core.wording import describe
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.configuration import AirflowConfigException, option, serves_airflow
from asyncflow.runtime.log import task_logger

_CONNECTION_FIELDS = "conn_type", "description", "host", "login", "password", "schema", "port"
_is_asking = ContextVar("asyncflow.is_asking", default=False)
"""A backend may itself need a Connection, or an option."""


@lru_cache(maxsize=4)
def _built(path: str, keywords: str) -> Any:
    try:
        return import_string(path)(**json.loads(keywords or "{}"))
    except Exception as error:
        problem = f"The secrets backend `{path}` cannot be made: {describe(error).rstrip('.')}."
        raise AirflowConfigException(problem) from None


def _ask(question: Callable[[Any], Any], name: str) -> Any:
    if _is_asking.get() or not serves_airflow():
        return None
    is_workers = current_try.get() and option("workers", "secrets_backend")
    section, key = ("workers", "secrets_backend") if is_workers else ("secrets", "backend")
    if not (path := option(section, key)):
        return None
    may_block()
    token = _is_asking.set(True)
    try:
        backend = _built(path, option(section, f"{key}_kwargs"))
        try:
            return question(backend)
        except Exception as error:  # Airflow goes on to the next place too.
            task_logger.error("The secrets backend failed on `%s`: %s", name, describe(error))
            return None
    finally:
        _is_asking.reset(token)


def require_backend() -> None:
    """Raises unless it can be made."""
    _ask(lambda backend: None, "")


def variable(key: str) -> Any:
    """As in Airflow, it need not be text."""
    return _ask(lambda backend: backend.get_variable(key=key), key)


def connection(conn_id: str) -> str | None:
    if (found := _ask(lambda backend: backend.get_connection(conn_id=conn_id), conn_id)) is None:
        return None
    return json.dumps({name: getattr(found, name) for name in (*_CONNECTION_FIELDS, "extra")})


def setting(name: str) -> str | None:
    text: str | None = _ask(lambda backend: backend.get_config(name), name)
    return text
