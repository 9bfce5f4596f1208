"""Copying a SQLite store into an empty PostgreSQL one."""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import StoreError
from asyncflow.store import writes
from asyncflow.store.postgres.database import PostgresDatabase
from asyncflow.store.postgres.session import Session, without_nul

if TYPE_CHECKING:
    from asyncflow.store.store import Store

_OF_LIVE_ENGINES = ("owners", "leases", "offers")
_IN_USE = (
    "SELECT 1 FROM runs UNION ALL SELECT 1 FROM schedules UNION ALL SELECT 1 FROM asset_updates "
    "UNION ALL SELECT 1 FROM enqueued UNION ALL SELECT 1 FROM settings WHERE kind != 'key' LIMIT 1"
)


def copy_store(source: Store, target: Store, database: PostgresDatabase) -> dict[str, int]:
    identity = secrets.token_hex(4)  # So that no key file of its earlier life is taken for its own.

    def copy(old: Any, new: Session) -> dict[str, int]:
        for store, db in (source, old), (target, new):
            if any(
                store.is_alive(owner) for (owner,) in db.execute("SELECT id FROM owners").fetchall()
            ):
                raise StoreError(f"An engine is using {store}. Stop it first.")
        if new.execute(_IN_USE).fetchone():
            raise StoreError(f"{target} is not empty, and has been left as it is.")
        new.execute("DELETE FROM settings")
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        names = [name for (name,) in old.execute(tables).fetchall() if name not in _OF_LIVE_ENGINES]
        counts = {name: _copy_table(old, new, name) for name in names}
        for table, last in old.execute("SELECT name, seq FROM sqlite_sequence").fetchall():
            new.execute("SELECT setval(pg_get_serial_sequence(?, 'id'), ?)", (table, max(last, 1)))
        new.execute("UPDATE runs SET owner = NULL WHERE owner IS NOT NULL")
        new.execute("UPDATE format SET id = ?", (identity,))
        if source.seal.has_key:
            writes.put_key_sample(new, source.seal.close(b"").decode())
            source.seal.copy_key_file(database.key_file_for(identity))
        return counts

    return source.database.write(lambda old: database.write(lambda new: copy(old, new)))


def _copy_table(old: Any, new: Session, table: str) -> int:
    cursor = new.raw.cursor()
    rows = old.execute(f"SELECT * FROM {table}")
    columns = ", ".join(name for name, *_ in rows.description)
    with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as stream:
        for row in rows:
            stream.write_row(without_nul(row))
    return cursor.rowcount
