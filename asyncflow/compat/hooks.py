"""The base of Airflow's hooks, through which its users read Connections."""

from asyncflow.runtime.connections import Connection
from asyncflow.runtime.log import LoggingMixin


class BaseHook(LoggingMixin):
    def __init__(self, logger_name: str | None = None) -> None:
        """A hook writes to the log of the try that uses it, whatever `logger_name` says."""

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return Connection.get(conn_id)
