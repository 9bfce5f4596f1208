"""Assets' updates as a task sees them: those that it reads, and those that it makes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError
from asyncflow.core.events import AssetUpdate, Partition
from asyncflow.graph.assets import Asset, AssetAlias, BaseAsset, Metadata
from asyncflow.graph.ids import checked_partition_key
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.calls import awaitable
from asyncflow.runtime.progress import as_json_data

if TYPE_CHECKING:
    from asyncflow.runtime.backend import Backend


def _asset(key: BaseAsset | str) -> Any:
    return Asset.ref(name=key) if isinstance(key, str) else key


class AssetEvent:
    def __init__(self, backend: Backend, update: AssetUpdate) -> None:
        self._backend = backend
        self.id = update.id
        self.asset = self.dataset = Asset(update.name, update.uri)
        self.name, self.uri, self.timestamp = update.name, update.uri, to_utc(update.time)
        self.extra = as_json_data(update.extra, ())
        self.partition_key = update.partition and update.partition.key
        self.source_aliases = [AssetAlias(name) for name in update.aliases]
        dag_id, run_id, task_id, index = update.source or (None, None, None, -1)
        self.source_dag_id, self.source_run_id = dag_id, run_id
        self.source_task_id, self.source_map_index = task_id, index
        self.source_dag_run = self.source_task_instance = None
        if update.source:
            date, start, end = (to_utc(at) for at in update.source_dates or [None] * 3)
            ids = {"dag_id": dag_id, "run_id": run_id, "logical_date": date, "execution_date": date}
            self.source_dag_run = SimpleNamespace(
                **ids, data_interval_start=start, data_interval_end=end
            )
            self.source_task_instance = SimpleNamespace(
                **ids, task_id=task_id, map_index=index, xcom_pull=self._pull
            )

    def _pull(self, key: str = RETURN_KEY, default: Any = None) -> Any:
        source, index = (self.source_dag_id, self.source_run_id), self.source_map_index
        values = self._backend.xcom_pull(self.source_task_id, key, *source, indexes=[index])
        return values.get(index, default)

    def __repr__(self) -> str:
        return f"<AssetEvent {self.uri} at {self.timestamp.isoformat()}>"


class _ByName:
    """For templates, which cannot make an asset to look up."""

    __getitem__: Any

    def for_asset(self, *, name: str = "", uri: str = "") -> Any:
        return self[Asset(name, uri) if name and uri else Asset.ref(name=name, uri=uri)]

    def for_asset_alias(self, *, name: str) -> Any:
        return self[AssetAlias(name)]


class TriggeringEvents(_ByName, dict[Any, list[AssetEvent]]):
    """Keyed by asset, or with `by_uri` by URI as in Airflow 2. Either key works for a look-up."""

    def __init__(self, backend: Backend, by_uri: bool = False) -> None:
        self._updates = backend.run.updates
        self._events = [AssetEvent(backend, update) for update in self._updates]
        for event in self._events:
            for key in [event.uri] if by_uri else [event.asset, *event.source_aliases]:
                self.setdefault(key, []).append(event)

    def __missing__(self, key: BaseAsset | str) -> list[AssetEvent]:
        pairs = zip(self._events, self._updates, strict=True)
        return [event for event, update in pairs if _asset(key).holds(update.keys)]


class PastEvents(list[AssetEvent]):
    """An asset's updates, the oldest first."""

    def after(self, moment: datetime | str) -> PastEvents:
        return PastEvents(event for event in self if event.timestamp >= to_utc(moment))

    def before(self, moment: datetime | str) -> PastEvents:
        return PastEvents(event for event in self if event.timestamp <= to_utc(moment))

    def ascending(self, ascending: bool = True) -> PastEvents:
        return PastEvents(sorted(self, key=lambda event: event.id, reverse=not ascending))

    def limit(self, limit: int) -> PastEvents:
        return PastEvents(self[:limit])


class InletEvents(_ByName, Mapping[Any, PastEvents]):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._inlets = [each for each in backend.task.inlets if isinstance(each, BaseAsset)]

    def __getitem__(self, key: BaseAsset | str | int) -> PastEvents:
        asset = self._inlets[key] if isinstance(key, int) else _asset(key)
        updates = self._backend.asset_updates(asset.keys)
        return PastEvents(AssetEvent(self._backend, update) for update in updates)

    aget = awaitable(__getitem__)

    def __iter__(self) -> Iterator[BaseAsset]:
        return iter(self._inlets)

    def __len__(self) -> int:
        return len(self._inlets)

    def __repr__(self) -> str:
        return f"<the events of {self._inlets}>"


class OutletEvent:
    def __init__(self, is_alias: bool = False) -> None:
        self._is_alias = is_alias
        self.partition_keys: set[str] = set()
        self.extra: dict[str, Any] = {}
        self.added: dict[Asset, Mapping[str, Any]] = {}

    def add(self, asset: Asset | str, extra: Mapping[str, Any] | None = None) -> None:
        """For an alias: update this asset under its name."""
        self.added[_asset(asset)] = extra or {}

    def add_partitions(self, keys: str | Iterable[str]) -> None:
        """Make an update for each of these, in place of one for the run's own partition."""
        if self._is_alias:
            raise ArgumentError("`add_partitions` is for an asset, not for an alias.")
        self.partition_keys.update(
            map(checked_partition_key, [keys] if isinstance(keys, str) else keys)
        )


class OutletEvents(_ByName, dict[BaseAsset | str, OutletEvent]):
    def __init__(self, outlets: Iterable[Any]) -> None:
        self.include(outlets)

    def include(self, outlets: Iterable[Any]) -> None:
        for asset in (each for each in outlets if isinstance(each, Asset | AssetAlias)):
            self.setdefault(asset, OutletEvent(isinstance(asset, AssetAlias)))

    def __missing__(self, key: BaseAsset | str) -> OutletEvent:
        """As in Airflow, what is said of an asset that is no outlet has no effect."""
        keys = _asset(key).keys | (AssetAlias(key).keys if isinstance(key, str) else set())
        return next(
            (event for each, event in self.items() if _asset(each).holds(keys)), OutletEvent()
        )

    def take(self, item: Metadata) -> None:
        """Apply a `Metadata` that a task's function has yielded."""
        self[item.asset].extra.update(item.extra)
        if item.alias:
            self[item.alias].add(item.asset, item.extra)

    def dump(self, secrets: Iterable[str]) -> str:
        """As JSON, for a try that takes its result from this one."""
        return json.dumps(
            [
                (
                    asset.name,
                    asset.uri,
                    as_json_data(dict(extra), secrets),
                    aliases,
                    own and own.key,
                )
                for asset, extra, aliases, own in self.made(None)
            ]
        )

    def load(self, text: str) -> None:
        for name, uri, extra, aliases, key in json.loads(text):
            if aliases:
                self[AssetAlias(aliases[0])].add(Asset(name, uri), extra)
            else:
                (event := self[Asset(name, uri)]).extra = extra
                event.add_partitions([key] if key else [])

    def made(
        self, own: Partition | None
    ) -> Iterator[tuple[Asset, Mapping[str, Any], Sequence[str], Partition | None]]:
        """Each asset that the task has updated, with its extra, its aliases and its partition."""
        for outlet, event in self.items():
            if isinstance(outlet, Asset):
                for key in sorted(event.partition_keys):
                    yield outlet, event.extra, (), own if own and key == own.key else Partition(key)
                if not event.partition_keys:
                    yield outlet, event.extra, (), own
            elif isinstance(outlet, AssetAlias):
                yield from (
                    (asset, extra, [outlet.name], own) for asset, extra in event.added.items()
                )
