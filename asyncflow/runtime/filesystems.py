"""Which fsspec file system a protocol and a Connection stand for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

import fsspec  # type: ignore[import-untyped]

from asyncflow.core import signatures
from asyncflow.core.errors import AirflowNotFoundException, ArgumentError
from asyncflow.core.wording import describe
from asyncflow.runtime.connections import Connection
from asyncflow.runtime.log import task_logger

_LOCAL = ("file", "local")
_LOGIN = {"host": "host", "port": "port", "login": "username", "password": "password"}
_S3 = {"login": "key", "password": "secret"}
_AZURE = {"login": "account_name", "password": "account_key"}
_OPTION_NAMES = {
    **dict.fromkeys(("ftp", "sftp", "ssh", "smb"), _LOGIN),
    **dict.fromkeys(("s3", "s3a"), _S3),
    **dict.fromkeys(("abfs", "az"), _AZURE),
}
"""What a file system calls the fields of a Connection."""


@cache
def _of_providers() -> dict[str, Callable[..., Any]]:
    def modules_of(entry: Any) -> list[str]:
        return list(entry.load()().get("filesystems", ()))

    def attempt(step: Callable[[Any], Any], subject: Any) -> Any:
        try:
            return step(subject)
        except Exception as error:  # One broken provider must not take the others with it.
            task_logger.warning("No file system comes from %s: %s", subject, describe(error))

    entries = entry_points(group="apache_airflow_provider")
    names = [name for entry in entries for name in attempt(modules_of, entry) or ()]
    modules = [attempt(import_module, name) for name in names]
    return {scheme: each.get_fs for each in modules for scheme in getattr(each, "schemes", ())}


def has_fs(scheme: str) -> bool:
    return scheme in _of_providers() or scheme in fsspec.available_protocols()


def get_fs(
    scheme: str, conn_id: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> Any:
    """An installed provider's, or else fsspec's own with the Connection as its options."""
    options = dict(storage_options or {})
    if scheme in _LOCAL:
        return fsspec.filesystem("file", **options)
    if make := _of_providers().get(scheme):
        is_old = len(signatures.signature(make).parameters) == 1 and not options
        return make(conn_id) if is_old else make(conn_id, options)
    if conn_id:
        connection = Connection.get(conn_id)
        names = _OPTION_NAMES.get(scheme, {})
        fields = {new: value for old, new in names.items() if (value := getattr(connection, old))}
        options = fields | connection.extra_dejson | options
    return fsspec.filesystem(scheme, **options)


class ObjectStore:
    """A file system that is made on first use, when its Connection can be read."""

    def __init__(
        self,
        protocol: str,
        conn_id: str | None,
        fs: Any = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.protocol = protocol
        self.conn_id = conn_id
        self.storage_options = storage_options
        self._given = fs
        self._made: tuple[str | None, Any] | None = None

    @property
    def fs(self) -> Any:
        if self._given is not None:
            return self._given
        # A process outlives a password, and its engines may each have their own.
        made, credentials = self._made, self._credentials()
        if made is None or made[0] != credentials:
            fs = get_fs(self.protocol, self.conn_id, self.storage_options)
            made = self._made = credentials, fs
        return made[1]

    def _credentials(self) -> str | None:
        try:
            return Connection.get(self.conn_id).as_json() if self.conn_id else None
        except AirflowNotFoundException:  # A provider may do without.
            return None

    def __str__(self) -> str:
        return _alias(self.protocol, self.conn_id)


_attached: dict[str, ObjectStore] = {}


def _alias(protocol: str, conn_id: str | None) -> str:
    return f"{protocol}-{conn_id}" if conn_id else protocol


def attach(
    protocol: str | None = None,
    conn_id: str | None = None,
    alias: str | None = None,
    encryption_type: str | None = "",
    fs: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ObjectStore:
    """The store that paths with this protocol and Connection use. `fs` sets its file system."""
    if not protocol:
        if alias not in _attached:
            raise ArgumentError("attach() needs a protocol, or the alias of an attached store.")
        return _attached[alias]
    alias = alias or _alias(protocol, conn_id)
    if fs is not None or storage_options or alias not in _attached:
        _attached[alias] = ObjectStore(protocol, conn_id, fs, storage_options)
    return _attached[alias]


def fs_for_path(protocol: str, conn_id: str | None, options: Mapping[str, Any]) -> Any:
    store = attach(protocol, conn_id)
    if not options or store._given is not None:
        return store.fs
    return get_fs(protocol, conn_id, {**(store.storage_options or {}), **options})
