"""The bases of Airflow's hooks, and of operators that hand a job to some service."""

from __future__ import annotations

import os
from typing import Any

from asyncflow.runtime.connections import Connection
from asyncflow.runtime.log import LoggingMixin


class BaseHook(LoggingMixin):
    def __init__(self, logger_name: str | None = None, *args: Any, **kwargs: Any) -> None:
        """A hook writes to the log of the try that uses it, whatever `logger_name` says."""

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return Connection.get(conn_id)

    @classmethod
    async def aget_connection(cls, conn_id: str) -> Connection:
        return cls.get_connection(conn_id)

    @classmethod
    def get_connections(cls, conn_id: str) -> list[Connection]:
        return [cls.get_connection(conn_id)]

    @classmethod
    def get_hook(cls, conn_id: str, hook_params: dict[str, Any] | None = None) -> Any:
        return cls.get_connection(conn_id).get_hook(hook_params=hook_params)

    def get_conn(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `get_conn`.")


class FSHook(BaseHook):
    def __init__(self, fs_conn_id: str = "fs_default", *, conn_id: str | None = None) -> None:
        self.fs_conn_id = conn_id or fs_conn_id

    def get_path(self) -> str:
        from asyncflow.operators.sensors import base_path_of

        return os.fspath(base_path_of(self.fs_conn_id))


class ResumableJobMixin:
    """Each try submits its job anew, as with Airflow's `durable=False`."""

    external_id_key = "remote_job_id"

    def __init__(self, *, durable: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.durable = durable

    def execute_resumable(self: Any, context: Any) -> Any:
        job = self.submit_job(context)
        self.poll_until_complete(job, context)
        return self.get_job_result(job, context)
