"""Variables, Connections, and tasks' and assets' state, that are kept in a store."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping

from asyncflow.runtime.state import Shelf
from asyncflow.runtime.vault import PROCESS_VAULT, Vault
from asyncflow.store.database import Connection
from asyncflow.store.rows import check_name
from asyncflow.store.store import Kind, Setting, Store

Submit = Callable[[Callable[[Connection], None], Callable[[], None]], None]
"""From any thread: has an engine make a write, and call the second function once it is on disk."""


class _Settings:
    """In an engine a write does not wait. It is on disk no later than the end of its try."""

    def __init__(self, kind: Kind, store: Store, submit: Submit | None) -> None:
        self._kind, self._store, self._submit = kind, store, submit
        self.unwritten: dict[str, tuple[str | None]] = {}

    def get(self, key: str) -> str | None:
        if pending := self.unwritten.get(key):
            return pending[0]
        store = self._store
        if self._kind != "state" and store.mirror.stands_in:
            return store.mirror.get(self._kind, key)
        return store.get(self._kind, key)

    def put(self, key: str, setting: Setting | None, then: Callable[[], None] | None) -> None:
        store, kind = self._store, self._kind
        if self._submit is None:
            return store.put(kind, {key: setting})
        sealed = store.sealed(kind, setting)
        pending = self.unwritten[key] = (setting and setting.value,)

        def forget() -> None:
            if self.unwritten.get(key) is pending:
                del self.unwritten[key]
            if then:
                then()

        return self._submit(lambda db: store.put_sealed(db, kind, {key: sealed}), forget)


class _StoredShelf(Shelf):
    """A row's description is its expiry. An engine's first write drops those past it."""

    def __init__(self, store: Store, submit: Submit | None) -> None:
        self._store, self._rows = store, _Settings("state", store, submit)
        self._submit_once = submit

    def get(self, name: str) -> str | None:
        return self._rows.get(name)

    def put(self, name: str, text: str | None, expiry: float | None = None) -> None:
        check_name(name)
        submit, self._submit_once = self._submit_once, None
        if submit:
            submit(_drop_expired, lambda: None)
        self._rows.put(name, None if text is None else Setting(text, str(expiry or "")), None)

    def names(self, prefix: str) -> Collection[str]:
        unwritten = [name for name in list(self._rows.unwritten) if name.startswith(prefix)]
        between = "SELECT name FROM settings WHERE kind = 'state' AND name BETWEEN ? AND ?"
        rows = self._store.query(between, prefix, prefix + chr(0x10FFFF))
        return {*unwritten, *(name for (name,) in rows)}


def _drop_expired(db: Connection) -> None:
    is_past = (
        "CASE WHEN kind = 'state' THEN CAST(nullif(description, '') AS DOUBLE PRECISION) END < ?"
    )
    db.execute(f"DELETE FROM settings WHERE kind = 'state' AND {is_past}", (time.time(),))


class StoredVault(Vault):
    def __init__(
        self,
        store: Store,
        variables: Mapping[str, str] | None = None,
        connections: Mapping[str, str] | None = None,
        submit: Submit | None = None,
        on_change: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(variables, connections, PROCESS_VAULT)
        self._on_change = on_change
        self._stored_variables = _Settings("variable", store, submit)
        self._stored_connections = _Settings("connection", store, None)
        self.shelf = _StoredShelf(store, submit)

    def own_variable(self, key: str) -> str | None:
        return self._variables[key] if key in self._variables else self._stored_variables.get(key)

    def get_connection(self, conn_id: str) -> str | None:
        return super().get_connection(conn_id) or self._stored_connections.get(conn_id)

    def delete_variable(self, key: str) -> None:
        super().delete_variable(key)
        self.set_variable(key, None)

    def set_variable(self, key: str, text: str | None) -> None:
        check_name(key)
        self._variables.pop(key, None)
        self._stored_variables.put(key, None if text is None else Setting(text), self._on_change)
