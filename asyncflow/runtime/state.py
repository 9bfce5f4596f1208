"""JSON values that a task instance keeps across its tries, or an asset across runs."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from asyncflow.core.blocking import may_wait
from asyncflow.core.errors import ArgumentError
from asyncflow.graph.assets import Asset
from asyncflow.runtime.calls import awaitable

if TYPE_CHECKING:
    from asyncflow.runtime.backend import Backend
    from asyncflow.runtime.context import Context

NEVER_EXPIRE = timedelta.max
_TASK_RETENTION = timedelta(days=30)


def has_expired(expiry: float | None) -> bool:
    return expiry is not None and expiry <= time.time()


class Shelf:
    """A key-value store of texts, like `shelve.Shelf`. This base class keeps them in memory."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def get(self, name: str) -> str | None:
        return self._texts.get(name)

    def put(self, name: str, text: str | None, expiry: float | None = None) -> None:
        """`None` deletes. After its `expiry` a text need not be kept."""
        if text is None:
            self._texts.pop(name, None)
        else:
            self._texts[name] = text

    def names(self, prefix: str) -> Collection[str]:
        return [name for name in list(self._texts) if name.startswith(prefix)]


class Overlay(Shelf):
    """It reads another shelf, and keeps its own changes in memory."""

    def __init__(self, base: Shelf, changes: Shelf) -> None:
        self._base, self._changes = base, changes

    def get(self, name: str) -> str | None:
        changed = self._changes.get(name)
        return self._base.get(name) if changed is None else changed or None

    def put(self, name: str, text: str | None, expiry: float | None = None) -> None:
        self._changes.put(name, text or "")

    def names(self, prefix: str) -> Collection[str]:
        return {*self._base.names(prefix), *self._changes.names(prefix)}


class _ListingShelf(Overlay):
    """A cursor must not outlast the items before it, or a later try would leave those out."""

    def __init__(self, base: Shelf, context: Context) -> None:
        super().__init__(base, Shelf())
        self._context = context

    def put(self, name: str, text: str | None, expiry: float | None = None) -> None:
        (super().put if self._context.has_loose_items else self._base.put)(name, text, expiry)


class DurableShelf(Shelf):
    """A write returns once it is on disk, as the task may then act on its being there."""

    def __init__(self, base: Shelf, wait: Callable[[], None]) -> None:
        self._base, self._wait = base, wait

    def get(self, name: str) -> str | None:
        return self._base.get(name)

    def put(self, name: str, text: str | None, expiry: float | None = None) -> None:
        may_wait()
        self._base.put(name, text, expiry)
        self._wait()

    def names(self, prefix: str) -> Collection[str]:
        return self._base.names(prefix)


class StateStore:
    def __init__(self, shelf: Shelf, *scope: object, retention: timedelta = NEVER_EXPIRE) -> None:
        self._shelf, self._prefix, self._retention = shelf, json.dumps(scope), retention

    def get(self, key: str, default: Any = None) -> Any:
        if (text := self._shelf.get(self._prefix + key)) is None:
            return default
        value, expiry, *_ = json.loads(text)
        return default if has_expired(expiry) else value

    def set(self, key: str, value: Any, *, retention: timedelta | None = None) -> None:
        if value is None:
            raise ArgumentError(f"The state `{key}` cannot be None. Use `delete`.")
        retention = self._retention if retention is None else retention
        expiry = None if retention == NEVER_EXPIRE else time.time() + retention.total_seconds()
        self._shelf.put(self._prefix + key, json.dumps([value, expiry]), expiry)

    def delete(self, key: str) -> None:
        self._shelf.put(self._prefix + key, None)

    def clear(self) -> None:
        for name in self._shelf.names(self._prefix):
            self._shelf.put(name, None)

    aget, aset = awaitable(get), awaitable(set)
    adelete, aclear = awaitable(delete), awaitable(clear)

    def __repr__(self) -> str:
        return f"<the state of {self._prefix}>"


def task_state(context: Context) -> StateStore:
    """Without a store it goes when its run does. A later run of the same id has its own."""
    backend = context.backend
    run, shelf = backend.run, _ListingShelf(backend.task_shelf, context)
    scope = run.dag_id, run.run_id, run.created, *backend.identity()
    return StateStore(shelf, "task", *scope, retention=_TASK_RETENTION)


class AssetStates:
    """By inlet or outlet. For a task that has just one, it is also that one's state."""

    def __init__(self, backend: Backend) -> None:
        self._shelf = backend.asset_shelf
        own = (*backend.task.inlets, *backend.task.outlets)
        self._assets = {each for each in own if isinstance(each, Asset)}

    def __getitem__(self, asset: Asset) -> StateStore:
        if asset not in self._assets:
            raise KeyError(f"{asset!r} is neither an inlet nor an outlet of this task.")
        return StateStore(self._shelf, "asset", asset.name, asset.uri)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(StateStore, name):
            raise AttributeError(name)
        if len(self._assets) != 1:
            raise ArgumentError(
                f"This task has {len(self._assets)} assets, so say which: "
                f"`asset_state_store[asset].{name}`."
            )
        return getattr(self[next(iter(self._assets))], name)

    def __repr__(self) -> str:
        return f"<the state of {sorted(asset.name for asset in self._assets)}>"
