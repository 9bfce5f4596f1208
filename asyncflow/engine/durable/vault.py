"""Variables and Connections that are kept in a store."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from asyncflow.runtime.vault import PROCESS_VAULT, Vault
from asyncflow.store import writes
from asyncflow.store.rows import check_key
from asyncflow.store.store import Setting, Store

if TYPE_CHECKING:
    from asyncflow.engine.durable.journal import Journal


class StoredVault(Vault):
    """With a journal a write does not wait. It is on disk no later than the end of its try."""

    def __init__(
        self,
        store: Store,
        variables: Mapping[str, str] | None = None,
        connections: Mapping[str, str] | None = None,
        journal: Journal | None = None,
    ) -> None:
        super().__init__(variables, connections, PROCESS_VAULT)
        self._store = store
        self._journal = journal
        self._unwritten: dict[str, tuple[str | None]] = {}

    def own_variable(self, key: str) -> str | None:
        if pending := self._unwritten.get(key):
            return pending[0]
        return self._variables[key] if key in self._variables else self._store.get("variable", key)

    def get_connection(self, conn_id: str) -> str | None:
        return super().get_connection(conn_id) or self._store.get("connection", conn_id)

    def delete_variable(self, key: str) -> None:
        super().delete_variable(key)
        self.set_variable(key, None)

    def set_variable(self, key: str, text: str | None) -> None:
        check_key(key)
        self._variables.pop(key, None)
        setting = None if text is None else Setting(text)
        if (journal := self._journal) is None:
            return self._store.put("variable", {key: setting})
        pending = self._unwritten[key] = (text,)
        write = partial(
            writes.put_setting,
            kind="variable",
            name=key,
            setting=self._store.sealed("variable", setting),
        )

        def forget(_: object) -> None:
            if self._unwritten.get(key) is pending:
                del self._unwritten[key]
            if self.on_change:
                self.on_change()

        def submit() -> None:
            journal.write(write)
            journal.committed().add_done_callback(forget)

        return submit() if journal.is_on_loop() else journal.from_any_thread(submit)
