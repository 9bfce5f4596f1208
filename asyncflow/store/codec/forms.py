"""Which classes a store can keep, and the form of each."""

from __future__ import annotations

import ipaddress
import re
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import Any, TypeVar
from uuid import UUID

from asyncflow.core.caches import cached_by_code, forget_code
from asyncflow.core.values import is_data_frame
from asyncflow.store.codec import enums, frames, models, records, times
from asyncflow.store.codec.classes import Finder, tag_of
from asyncflow.store.codec.form import Form, always, leaf, opaque, refusal

T = TypeVar("T")
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float, str)}
_ADDRESSES = [
    getattr(ipaddress, f"IPv{version}{kind}")
    for version in "46"
    for kind in ("Address", "Interface", "Network")
]


def _storage_path(data: Any) -> Any:
    from asyncflow.runtime.object_storage import ObjectStoragePath

    return ObjectStoragePath.deserialize(data)


def _defaultdict_data(value: defaultdict[Any, Any]) -> list[Any]:
    factory: Any = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise refusal(value)
    return [factory and factory.__name__, dict(value)]


# Python 3.13 has these in a submodule. Their tags stay as they are.
_TAGS: dict[type, str] = {
    kind: f"pathlib:{kind.__name__}" for kind in (PosixPath, PurePosixPath, PureWindowsPath)
}
_BY_TAG: dict[str, Form] = {
    **times.FORMS,
    **{tag_of(kind): Form(list, kind, 1, is_exact=always) for kind in (tuple, set, frozenset)},
    **{
        tag_of(kind): leaf(str, kind, is_exact=always)
        for kind in (Decimal, UUID, complex, *_ADDRESSES)
    },
    **{tag_of(kind): Form(dict, kind, 1) for kind in (Counter, OrderedDict)},
    **{tag: leaf(str, kind) for kind, tag in _TAGS.items()},
    **{tag_of(kind): opaque(lambda value: value.data, kind, 1) for kind in (UserDict, UserList)},
    "collections:ChainMap": opaque(lambda value: value.maps, lambda maps: ChainMap(*maps), 2),
    "builtins:dict": Form(
        lambda value: [[*pair] for pair in value.items()], dict, 2, is_exact=always
    ),
    "builtins:int": leaf(hex, lambda text: int(text, 16)),
    "builtins:str": leaf(
        lambda text: text.encode("utf-8", "surrogatepass"),
        lambda data: data.decode("utf-8", "surrogatepass"),
    ),
    "builtins:bytearray": leaf(bytes, bytearray),
    "builtins:range": leaf(
        lambda value: [value.start, value.stop, value.step], lambda data: range(*data)
    ),
    "collections:deque": Form(
        lambda value: [list(value), value.maxlen], lambda data: deque(*data), 2
    ),
    "collections:defaultdict": Form(
        _defaultdict_data, lambda data: defaultdict(_FACTORIES.get(data[0]), data[1]), 2
    ),
    "fractions:Fraction": leaf(Fraction.as_integer_ratio, lambda data: Fraction(*data)),
    "re:Pattern": leaf(lambda value: [value.pattern, value.flags], lambda data: re.compile(*data)),
    "types:SimpleNamespace": Form(vars, lambda data: SimpleNamespace(**data), 1),
    "asyncflow.runtime.object_storage:ObjectStoragePath": leaf(
        lambda path: path.serialize(), _storage_path
    ),
}


def register_type(
    kind: type[T],
    to_data: Callable[[T], Any],
    from_data: Callable[[Any], T],
    name: str | None = None,
) -> None:
    """Let a store keep values of one more class, as any data that it can already keep.

    `name` is what the store knows the class by. Give one if the class may be moved or renamed.
    """
    tag = _TAGS[kind] = name or tag_of(kind)
    _BY_TAG[tag] = opaque(to_data, from_data)
    forget_code()


@cached_by_code
def of_class(kind: type) -> tuple[str, Form | None]:
    """Its tag and its form."""
    tag = _TAGS.get(kind) or tag_of(kind)
    return tag, _BY_TAG.get(tag) or _derived(kind)


def of_tag(tag: str, find: Finder) -> Form | None:
    if form := _BY_TAG.get(tag):
        return form
    kind = find(tag)
    return _derived(kind) if kind else models.generic_form(tag, find)


def is_leaf(kind: type) -> bool:
    form = of_class(kind)[1]
    return form is not None and form.is_leaf


@cached_by_code
def _derived(kind: Any) -> Form | None:
    if hasattr(kind, "get_secret_value"):
        return Form(kind.get_secret_value, kind, is_secret=True)
    if issubclass(kind, Enum):
        return enums.form_of(kind)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return records.of_named_tuple(kind)
    if hasattr(kind, "serialize") and hasattr(kind, "deserialize"):  # Airflow's convention.
        return opaque(
            lambda value: [value.serialize(), getattr(kind, "__version__", 0)],
            lambda data: kind.deserialize(*data),
            levels=1,
        )
    return models.form_of(kind) or records.form_of(kind) or _of_library(kind)


def _of_library(kind: Any) -> Form | None:
    if is_data_frame(kind):
        return frames.FORM
    if kind.__module__.startswith("pandas") and kind.__name__ == "Timestamp":
        return leaf(
            lambda at: [at.value, times.zone_data(at.tzinfo, at)],
            lambda data: kind(data[0], tz=data[1]),
        )
    if kind.__module__ == "numpy" and hasattr(kind, "item") and not hasattr(kind, "__len__"):
        return leaf(lambda number: number.item(), kind)
    if kind.__module__.startswith("pydantic") and hasattr(kind, "unicode_string"):  # A URL.
        return leaf(str, kind)
    if kind.__module__.startswith("pydantic") and issubclass(kind, int):  # `ByteSize`.
        return leaf(int, kind)
    return None
