"""Where Variables and Connections are kept. The environment comes first, as in Airflow."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextvars import ContextVar
from typing import NoReturn

from asyncflow.core.errors import AsyncflowError
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.environment import getenv
from asyncflow.runtime.state import Shelf

VARIABLE_PREFIX = "AIRFLOW_VAR_"
CONNECTION_PREFIX = "AIRFLOW_CONN_"


class Vault:
    """Holds each as text: a Variable's value, and a Connection's URI or JSON."""

    def __init__(
        self,
        variables: Mapping[str, str] | None = None,
        connections: Mapping[str, str] | None = None,
        fallback: Vault | None = None,
    ) -> None:
        self._variables = dict(variables or {})
        self._connections = dict(connections or {})
        self._fallback = fallback
        self.shelf = Shelf()
        """Holds the state of assets, and with a store that of tasks."""

    def get_variable(self, key: str) -> str | None:
        text = getenv(VARIABLE_PREFIX + key.upper())
        text = self.own_variable(key) if text is None else text
        return self._fallback.get_variable(key) if text is None and self._fallback else text

    def own_variable(self, key: str) -> str | None:
        return self._variables.get(key)

    def set_variable(self, key: str, text: str) -> None:
        self._variables[key] = text

    def delete_variable(self, key: str) -> None:
        self._variables.pop(key, None)
        if self._fallback:
            self._fallback.delete_variable(key)

    def get_connection(self, conn_id: str) -> str | None:
        text = getenv(CONNECTION_PREFIX + conn_id.upper())
        text = self._connections.get(conn_id) if text is None else text
        return self._fallback.get_connection(conn_id) if text is None and self._fallback else text

    def given(self, kind: str) -> dict[str, str]:
        """The Variables or Connections that it holds in memory. They come before a store's."""
        return self._variables if kind == "variable" else self._connections

    def set_connection(self, conn_id: str, text: str) -> None:
        self._connections[conn_id] = text


class NotingVault(Vault):
    """Notes which Variables are read through it."""

    def __init__(self, real: Vault) -> None:
        super().__init__()
        self._real = real
        self.seen: dict[str, str | None] = {}

    def get_variable(self, key: str) -> str | None:
        text = self.seen[key] = self._real.get_variable(key)
        return text

    def set_variable(self, key: str, text: str) -> None:
        self._real.set_variable(key, text)
        self.seen.pop(key, None)  # Or its own change would have it loaded again, for ever.

    def delete_variable(self, key: str) -> None:
        self._real.delete_variable(key)
        self.seen.pop(key, None)

    def get_connection(self, conn_id: str) -> str | None:
        return self._real.get_connection(conn_id)


class _OfSeveralEngines(Vault):
    """For a thread whose engine is unknown. It answers only from the environment."""

    def _refuse(self, name: str) -> NoReturn:
        raise AsyncflowError(
            f"This thread belongs to no task, and several engines are open, so it is not known "
            f"whose `{name}` is meant. Start the thread with `contextvars.copy_context().run`."
        )

    def own_variable(self, key: str) -> str | None:
        self._refuse(key)

    def set_variable(self, key: str, text: str) -> None:
        self._refuse(key)

    def delete_variable(self, key: str) -> None:
        self._refuse(key)

    def get_connection(self, conn_id: str) -> str | None:
        return super().get_connection(conn_id) or self._refuse(conn_id)


PROCESS_VAULT = Vault()
outside_tasks: ContextVar[Vault | None] = ContextVar("asyncflow.vault", default=None)
"""Serves a DAG file while it loads."""
_for_threads: dict[object, tuple[Vault, int]] = {}


def serve_threads(engine: object, vault: Vault | None) -> None:
    """A thread that a task starts has none of its context variables, and so gets this vault."""
    if vault:
        _for_threads[engine] = vault, threading.get_ident()
    else:
        _for_threads.pop(engine, None)


def current_vault() -> Vault:
    if backend := current_try.get():
        return backend.vault
    if vault := outside_tasks.get():
        return vault
    engines = list(_for_threads.values())
    applications = {threading.main_thread().ident, *(thread for _, thread in engines)}
    if not engines or threading.get_ident() in applications:
        return PROCESS_VAULT
    return engines[0][0] if len(engines) == 1 else _OfSeveralEngines()
