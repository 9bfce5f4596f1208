"""Connections: the addresses and credentials of other systems, by id."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from asyncflow.core.errors import AirflowNotFoundException, AsyncflowError
from asyncflow.core.extensions import EXTENSIONS, first_answer
from asyncflow.core.wording import did_you_mean
from asyncflow.runtime.secrets import mask_secret, mask_setting, secrets_in
from asyncflow.runtime.vault import CONNECTION_PREFIX, current_vault

FIELDS = "conn_type", "host", "port", "schema", "login", "password", "extra"
_WHOLE_EXTRA = "__extra__"  # A query key that holds all of `extra`, when it is not flat text.
# In `http://https://example.org`, the second scheme is a part of the host.
_SCHEMES = re.compile(r"([\w+.-]+):(?://([a-zA-Z][a-zA-Z\d+.-]*):(?=//))?")


def _as_json(extra: str | None) -> Any:
    try:
        return json.loads(extra) if extra else {}
    except ValueError:
        return None


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    for name in fields:
        if name not in (*FIELDS, "conn_id", "description", "uri"):
            raise ValueError(f"it has no field `{name}`.{did_you_mean(name, FIELDS)}".rstrip("."))
    if not str(fields.get("port") or 0).strip().isdecimal():
        raise ValueError("its port is a whole number")
    return fields


class Connection:
    """The address and the credentials of another system. Its secrets are masked in logs."""

    conn_id: str | None = None

    def __init__(
        self,
        conn_id: str | None = None,
        conn_type: str | None = None,
        description: str | None = None,
        host: str | None = None,
        login: str | None = None,
        password: str | None = None,
        schema: str | None = None,
        port: int | str | None = None,
        extra: str | dict[str, Any] | None = None,
        uri: str | None = None,
        *,
        _is_setting: bool = False,
    ) -> None:
        self.conn_id = conn_id
        self.conn_type = conn_type
        self.description = description
        self.host = host
        self.login = login
        self.password = password
        self.schema = schema
        self.port = int(port) if port else None
        self.extra = json.dumps(extra) if isinstance(extra, dict) else extra
        if uri is not None:
            self._read_uri(uri)
        if self.conn_type:
            self.conn_type = {"postgresql": "postgres"}.get(
                self.conn_type, self.conn_type.replace("-", "_")
            )
        if _is_setting:
            mask_setting(f"connection {conn_id}", self._secrets())
        else:
            mask_secret(self._secrets())

    def _secrets(self) -> set[str]:
        """An `extra` that is not JSON has no names to go by."""
        extra = _as_json(self.extra)
        return secrets_in({"password": [self.password, extra is None and self.extra], "": extra})

    @classmethod
    def get(cls, conn_id: str) -> Connection:
        """The one with that id. Raises `AirflowNotFoundException` if there is none."""
        text = first_answer("connections", conn_id) or current_vault().get_connection(conn_id)
        if text is None:
            raise AirflowNotFoundException(
                f"The Connection `{conn_id}` does not exist. "
                f"Set {CONNECTION_PREFIX}{conn_id.upper()} to its URI or JSON, "
                "or use `asyncflow connections set`."
            )
        return cls.parse(conn_id, text)

    get_connection_from_secrets = get

    @classmethod
    async def async_get(cls, conn_id: str) -> Connection:
        return cls.get(conn_id)

    @classmethod
    def from_json(cls, value: str, conn_id: str = "") -> Connection:
        return cls.parse(conn_id, value)

    def get_hook(self, *, hook_params: dict[str, Any] | None = None) -> Any:
        """The hook that an installed provider has for its type."""
        for find in EXTENSIONS["hooks"]:
            return find(self.conn_type, self.conn_id, hook_params or {})
        raise AsyncflowError("Hooks come from providers. Call asyncflow.compat.install() first.")

    def set_password(self, value: str | None) -> None:
        self.password = value
        mask_secret(value)

    def get_password(self) -> str | None:
        return self.password

    def get_extra(self) -> str | None:
        return self.extra

    def set_extra(self, value: str | None) -> None:
        self.extra = value

    def get_extra_dejson(self, nested: bool = False) -> dict[str, Any]:
        """With `nested`, the values that are JSON text are decoded too."""
        extra = dict(self.extra_dejson)
        for key, value in extra.items() if nested else ():
            with suppress(ValueError, TypeError):
                extra[key] = json.loads(value)
        if nested:
            mask_secret(extra)
        return extra

    async def aextra_dejson(self) -> dict[str, Any]:
        return self.extra_dejson

    @classmethod
    def parse(cls, conn_id: str, text: str) -> Connection:
        """From a URI, or from a JSON object of the constructor's arguments."""
        text = text.strip()
        try:
            if text.startswith("{"):
                found = cls(**_checked(json.loads(text)) | {"conn_id": conn_id}, _is_setting=True)
            else:
                found = cls(conn_id, uri=text, _is_setting=True)
        except (TypeError, ValueError) as error:
            # What urllib says of a bad URI may quote a part of the password.
            hint = error if text.startswith("{") else "percent-encode its login and password"
            stop = "" if str(hint).endswith("?") else "."
            raise AsyncflowError(f"The Connection `{conn_id}` is not valid: {hint}{stop}") from None
        return found

    def _read_uri(self, uri: str) -> None:
        schemes = _SCHEMES.match(uri)
        kind, protocol = schemes.groups("") if schemes else ("", "")
        parts = urlsplit(uri[schemes.end() :] if schemes else uri)
        if parts.netloc.endswith(":") and parts.path.startswith("//"):
            raise ValueError("a scheme follows the login")
        host = unquote(parts.hostname or "")
        if "/" in host:  # A file's path or a whole URL, which keeps its case.
            host = unquote(parts.netloc.rpartition("@")[2].partition(":")[0])
        self.conn_type = kind.lower()
        self.host = f"{protocol.lower()}://{host}" if protocol and host else host
        self.port = parts.port
        self.schema = unquote(parts.path[1:])
        self.login = parts.username and unquote(parts.username)
        self.password = parts.password and unquote(parts.password)
        if parts.query:
            query = dict(parse_qsl(parts.query, keep_blank_values=True))
            self.extra = query[_WHOLE_EXTRA] if _WHOLE_EXTRA in query else json.dumps(query)

    @property
    def extra_dejson(self) -> dict[str, Any]:
        """As in Airflow, it is empty if `extra` is not JSON."""
        return _as_json(self.extra) or {}

    def get_uri(self) -> str:
        """All its fields as one URI, with the password."""

        def encoded(prefix: str, part: object) -> str:
            return prefix + quote(str(part), safe="") if part else ""

        protocol, separator, host = (self.host or "").rpartition("://")
        user = encoded("", self.login) + encoded(":", self.password)
        at = "@" if user or (self.port and not host) else ""
        scheme = f"{self.conn_type.lower().replace('_', '-')}:" if self.conn_type else ""
        uri = f"{scheme}//{protocol}{separator}{user}{at}"
        uri += encoded("", host) + encoded(":", self.port) + encoded("/", self.schema)
        if (extra := _as_json(self.extra)) != {}:
            flat = isinstance(extra, dict) and all(isinstance(each, str) for each in extra.values())
            uri += ("?" if self.schema else "/?") + urlencode(
                extra if flat else {_WHOLE_EXTRA: self.extra}
            )
        return uri

    def as_json(self) -> str:
        return json.dumps({name: value for name, value in vars(self).items() if value is not None})

    def __repr__(self) -> str:
        return f"<Connection: {self.conn_id}>"

    def __str__(self) -> str:
        return self.conn_id or ""


class ConnectionAccessor:
    """`conn` in a template."""

    def get(self, conn_id: str, default_conn: Any = None) -> Any:
        try:
            return Connection.get(conn_id)
        except AirflowNotFoundException:
            return default_conn

    def __getattr__(self, conn_id: str) -> Connection:
        if conn_id.startswith("__"):
            raise AttributeError(conn_id)
        return Connection.get(conn_id)

    def __repr__(self) -> str:
        return "<Connections>"
