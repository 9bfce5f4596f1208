"""Variables, Connections, and tasks' and assets' state, that are kept in a store."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING

from asyncflow.runtime.state import Shelf
from asyncflow.runtime.vault import PROCESS_VAULT, Vault
from asyncflow.store import writes
from asyncflow.store.database import Connection
from asyncflow.store.rows import check_name
from asyncflow.store.store import Kind, Setting, Store

if TYPE_CHECKING:
    from asyncflow.engine.durable.journal import Journal


class _Settings:
    """With a journal a write does not wait. It is on disk no later than the end of its try."""

    def __init__(self, kind: Kind, store: Store, journal: Journal | None) -> None:
        self._kind, self._store, self._journal = kind, store, journal
        self.unwritten: dict[str, tuple[str | None]] = {}

    def get(self, key: str) -> str | None:
        if pending := self.unwritten.get(key):
            return pending[0]
        return self._store.get(self._kind, key)

    def put(self, key: str, setting: Setting | None, then: Callable[[], None] | None) -> None:
        if self._journal is None:
            return self._store.put(self._kind, {key: setting})
        pending = self.unwritten[key] = (setting and setting.value,)

        def forget(_: object) -> None:
            if self.unwritten.get(key) is pending:
                del self.unwritten[key]
            if then:
                then()

        sealed = self._store.sealed(self._kind, setting)
        write = partial(writes.put_setting, kind=self._kind, name=key, setting=sealed)
        return self.submit(write, forget)

    def submit(self, write: Callable[[Connection], None], then: Callable[[object], None]) -> None:
        journal = self._journal
        assert journal

        def on_loop() -> None:
            journal.write(write)
            journal.committed().add_done_callback(then)

        return on_loop() if journal.is_on_loop() else journal.from_any_thread(on_loop)


class _StoredShelf(Shelf):
    """A row's description is its expiry. An engine's first write drops those past it."""

    def __init__(self, store: Store, journal: Journal | None) -> None:
        self._store, self._rows = store, _Settings("state", store, journal)
        self._is_swept = journal is None

    def get(self, name: str) -> str | None:
        return self._rows.get(name)

    def put(self, name: str, text: str | None, expiry: float | None = None) -> None:
        check_name(name)
        if not self._is_swept:
            self._is_swept = True
            self._rows.submit(_drop_expired, lambda _: None)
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
        journal: Journal | None = None,
    ) -> None:
        super().__init__(variables, connections, PROCESS_VAULT)
        self._store = store
        self._stored = _Settings("variable", store, journal)
        self.shelf = _StoredShelf(store, journal)

    def own_variable(self, key: str) -> str | None:
        return self._variables[key] if key in self._variables else self._stored.get(key)

    def get_connection(self, conn_id: str) -> str | None:
        return super().get_connection(conn_id) or self._store.get("connection", conn_id)

    def delete_variable(self, key: str) -> None:
        super().delete_variable(key)
        self.set_variable(key, None)

    def set_variable(self, key: str, text: str | None) -> None:
        check_name(key)
        self._variables.pop(key, None)
        self._stored.put(key, None if text is None else Setting(text), self._tell_of_change)

    def _tell_of_change(self) -> None:
        if self.on_change:
            self.on_change()
