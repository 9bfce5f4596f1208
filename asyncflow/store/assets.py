"""Stored updates of assets. Each has a row for each key that a schedule may know it by."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import json
from msgspec.structs import replace

from asyncflow.core.errors import UnserializableValue
from asyncflow.core.events import AssetUpdate
from asyncflow.store.database import Connection
from asyncflow.store.rows import indexable, storable
from asyncflow.store.store import Store

_LAST_ID = "SELECT coalesce(max(id), 0) FROM asset_updates"


def _keys(store: Store, keys: Iterable[str]) -> Iterable[str]:
    return {*map(indexable if store.database.is_shared else storable, keys)}


def check(update: AssetUpdate) -> None:
    for text in (*update.keys, update.partition.key if update.partition else ""):
        if storable(text) != text or "\0" in text:
            raise UnserializableValue(
                f"With a store, an asset's name, URI, alias and partition must be Unicode text "
                f"without a NUL, not {text!a}."
            )


def last_id(store: Store) -> int:
    return int(store.query(_LAST_ID)[0][0])


def after(store: Store, last: int, keys: Iterable[str] | None = None) -> list[AssetUpdate]:
    """In no order, and once for each key."""
    sql = "SELECT data FROM asset_updates WHERE id > ?"
    if keys is None:
        rows = store.query(sql, last)
    else:
        rows = [
            r for key in _keys(store, keys) for r in store.query(f"{sql} AND key = ?", last, key)
        ]
    return [json.decode(data, type=AssetUpdate) for (data,) in rows]


def latest(store: Store, keys: Iterable[str]) -> list[AssetUpdate]:
    sql = "SELECT data FROM asset_updates WHERE key = ? ORDER BY id DESC LIMIT 1"
    rows = (row for key in _keys(store, keys) for row in store.query(sql, key))
    return [json.decode(data, type=AssetUpdate) for (data,) in rows]


def add(db: Connection, store: Store, updates: Sequence[AssetUpdate]) -> None:
    (last,) = db.execute(_LAST_ID).fetchone()
    for number, update in enumerate(updates, last + 1):
        data = json.encode(replace(update, id=number))
        for key in _keys(store, update.keys):
            row = number, key, update.time, data
            db.execute("INSERT INTO asset_updates VALUES (?, ?, ?, ?)", row)
