"""Assets, which Airflow 2 calls datasets: names for data that tasks update and DAGs wait for."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from asyncflow.core.errors import ArgumentError
from asyncflow.core.events import alias_key


class BaseAsset:
    """A condition on which assets have been updated."""

    def __and__(self, other: BaseAsset) -> BaseAsset:
        return AssetAll(self, other)

    def __or__(self, other: BaseAsset) -> BaseAsset:
        return AssetAny(self, other)

    def leaves(self) -> Iterator[BaseAsset]:
        yield self

    @property
    def keys(self) -> set[str]:
        """An update matters to this condition if it has any of these keys."""
        raise NotImplementedError

    def holds(self, updated: Collection[str]) -> bool:
        return any(key in updated for key in self.keys)


class AssetWatcher(NamedTuple):
    """A trigger that a scheduler keeps running. Each of its events is an update of the asset."""

    name: str
    trigger: Any


class Asset(BaseAsset):
    """Data that tasks update through `outlets`, and that DAGs wait for in their `schedule`."""

    _known: WeakValueDictionary[str, Asset] = WeakValueDictionary()

    def __init__(
        self,
        name: str | None = None,
        uri: str | os.PathLike[str] | None = None,
        *,
        group: str = "asset",
        extra: Mapping[str, Any] | None = None,
        watchers: Sequence[AssetWatcher] = (),
        access_control: object = None,
    ) -> None:
        if not (name or uri) or not isinstance(name, str | None):
            raise ArgumentError("An asset needs a name or a URI, as text.")
        self.uri = _normal(str(uri or name))
        self.name = name if name and (uri or "@" not in name) else self.uri
        self.group = group
        self.extra = dict(extra or {})
        self.watchers = list(watchers)
        for key in self.keys:
            if key not in self._known or (name and uri and self._known.get(key) != self):
                self._known[key] = self

    @classmethod
    def ref(cls, *, name: str = "", uri: str = "") -> Asset:
        """The asset of that name or URI, which is defined somewhere else."""
        key = name or uri
        return cls._known.get(key) or cls._known.get(_normal(key)) or Asset(key)

    @property
    def keys(self) -> set[str]:
        return {self.name, self.uri}

    def __fspath__(self) -> str:
        return self.uri

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Asset) and (self.name, self.uri) == (other.name, other.uri)

    def __hash__(self) -> int:
        return hash(self.uri)

    def __repr__(self) -> str:
        return f"Asset({self.name!r}{f', {self.uri!r}' * (self.uri != self.name)})"


def _normal(uri: str) -> str:
    """As in Airflow: without a password, a fragment or a final slash, and with a sorted query."""
    from urllib.parse import parse_qsl, urlencode, urlsplit

    parts = urlsplit(uri)
    if parts.scheme == "airflow":
        raise ArgumentError("The scheme `airflow` is reserved, so no asset can have it.")
    if not parts.scheme or parts.scheme.startswith("x-"):
        return uri
    return parts._replace(
        netloc=parts.netloc.rpartition("@")[2] if parts.password else parts.netloc,
        path=parts.path.rstrip("/") or "/",
        query=urlencode(sorted(parse_qsl(parts.query))),
        fragment="",
    ).geturl()


class AssetAlias(BaseAsset):
    """Stands for whichever assets a task chooses, as it runs, to update under this name."""

    def __init__(self, name: str, *, group: str = "asset") -> None:
        self.name = name
        self.group = group

    @property
    def keys(self) -> set[str]:
        return {alias_key(self.name)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AssetAlias) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"AssetAlias({self.name!r})"


class _Combination(BaseAsset):
    symbol: str

    def __init__(self, *objects: BaseAsset) -> None:
        for each in objects:
            if not isinstance(each, BaseAsset):
                raise ArgumentError(f"A schedule's list holds assets only, not {each!r}.")
        self.objects = objects

    def leaves(self) -> Iterator[BaseAsset]:
        for each in self.objects:
            yield from each.leaves()

    @property
    def keys(self) -> set[str]:
        return {key for each in self.objects for key in each.keys}

    def __repr__(self) -> str:
        text = f" {self.symbol} ".join(map(repr, self.objects))
        return f"({text})" if len(self.objects) > 1 else text


class AssetAll(_Combination):
    """Holds once each of its assets has been updated. `a & b` makes one."""

    symbol = "&"

    def holds(self, updated: Collection[str]) -> bool:
        return all(each.holds(updated) for each in self.objects)


class AssetAny(_Combination):
    """Holds once any of its assets has been updated. `a | b` makes one."""

    symbol = "|"

    def holds(self, updated: Collection[str]) -> bool:
        return any(each.holds(updated) for each in self.objects)


class Metadata(NamedTuple):
    """What a task's function may yield, to say more about its update of an asset."""

    asset: Asset | str
    extra: Mapping[str, Any] = {}
    alias: AssetAlias | str | None = None
