"""Airflow's secrets backends: their base class, and those that come with it."""

from pathlib import Path
from typing import Any

from asyncflow.compat.exports import read_connections, read_variable_file
from asyncflow.compat.versions import version_now
from asyncflow.runtime.connections import Connection
from asyncflow.runtime.environment import getenv
from asyncflow.runtime.log import LoggingMixin
from asyncflow.runtime.vault import CONNECTION_PREFIX, VARIABLE_PREFIX, current_vault


class BaseSecretsBackend:
    @staticmethod
    def build_path(path_prefix: str, secret_id: str, sep: str = "/") -> str:
        return sep.join((path_prefix, secret_id))

    def get_conn_value(self, conn_id: str, team_name: str | None = None) -> str | None:
        return self.get_conn_uri(conn_id)

    def get_conn_uri(self, conn_id: str) -> str | None:
        """Its older name."""
        return None

    def deserialize_connection(self, conn_id: str, value: str) -> Connection:
        return Connection.parse(conn_id, value)

    def get_connection(self, conn_id: str, team_name: str | None = None) -> Connection | None:
        text = self.get_conn_value(conn_id=conn_id)
        return self.deserialize_connection(conn_id=conn_id, value=text) if text else None

    def get_variable(self, key: str, team_name: str | None = None) -> Any:
        return None

    def get_config(self, key: str) -> str | None:
        return None


class EnvironmentVariablesBackend(BaseSecretsBackend):
    def get_conn_value(self, conn_id: str, team_name: str | None = None) -> str | None:
        return getenv(CONNECTION_PREFIX + conn_id.upper())

    def get_variable(self, key: str, team_name: str | None = None) -> str | None:
        return getenv(VARIABLE_PREFIX + key.upper())


class MetastoreBackend(BaseSecretsBackend):
    def get_conn_value(self, conn_id: str, team_name: str | None = None) -> str | None:
        return current_vault().get_connection(conn_id)

    def get_variable(self, key: str, team_name: str | None = None) -> str | None:
        return current_vault().get_variable(key)


class LocalFilesystemBackend(BaseSecretsBackend, LoggingMixin):
    """Its files are read anew each time."""

    def __init__(
        self,
        variables_file_path: str | None = None,
        connections_file_path: str | None = None,
        configs_file_path: str | None = None,
    ) -> None:
        self.variables_file, self.connections_file = variables_file_path, connections_file_path
        self.configs_file = configs_file_path

    def get_conn_value(self, conn_id: str, team_name: str | None = None) -> str | None:
        path = self.connections_file
        found = read_connections(Path(path)).get(conn_id) if path else None
        return found.value if found else None

    def get_variable(self, key: str, team_name: str | None = None) -> Any:
        value = _value_in(self.variables_file, key)
        is_wrapped = isinstance(value, list) and len(value) == 1 and version_now() == 2
        return value[0] if is_wrapped else value

    def get_config(self, key: str) -> str | None:
        return None if (value := _value_in(self.configs_file, key)) is None else str(value)


def _value_in(path: str | None, key: str) -> Any:
    return read_variable_file(Path(path)).get(key) if path else None
