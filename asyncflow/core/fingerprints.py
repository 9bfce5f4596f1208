"""A short digest that is the same for equal values, in any process."""

import marshal
import re
from collections import deque
from collections.abc import Mapping
from enum import Enum
from hashlib import blake2b
from itertools import count
from typing import Any

from msgspec import msgpack

from asyncflow.core.blocking import may_block
from asyncflow.core.enums import name_of
from asyncflow.core.values import record_fields

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_SHORT, _LARGE, _MANY_PARTS = 64, 500_000, 1000
_EMPTY = blake2b(digest_size=16)
_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})


class Opaque(Exception):
    """The object in its argument has no content that could be hashed."""


def _as_data(value: Any) -> Any:
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if (names := record_fields(value)) is not None:
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return {name: getattr(value, name) for name in names} | extra
    if isinstance(value, Mapping | deque):
        return dict(value) if isinstance(value, Mapping) else list(value)
    if convert := getattr(value, "tolist", None) or getattr(value, "to_dict", None):
        may_block()
        return convert()  # An array or a table, whose text leaves most of it out.
    if _ADDRESS.search(text := ascii(value)):
        raise Opaque(value)
    return text


def _as_any_data(value: Any) -> Any:
    try:
        return _as_data(value)
    except Opaque:
        return type(value).__qualname__


_STRICT, _LENIENT = (
    (hook, msgpack.Encoder(enc_hook=hook, order="deterministic").encode)
    for hook in (_as_data, _as_any_data)
)


def typed(key: Any) -> Any:
    """Adds each class's name, so that `Invoice(id=1)` and `Refund(id=1)` are different keys."""
    if (kind := type(key)) in _PLAIN:
        return key
    if kind in (list, tuple, dict, set, frozenset) and len(key) > _MANY_PARTS:
        may_block()
    if kind in (list, tuple):
        return key if _PLAIN.issuperset(map(type, key)) else [*map(typed, key)]
    if kind in (dict, set, frozenset):
        parts = sorted(fingerprint(typed(each)) for each in (key.items() if kind is dict else key))
    else:
        parts = [typed(getattr(key, name)) for name in record_fields(key) or ()]
    return {kind.__qualname__: [key, parts]}


def fingerprint(value: Any, *, strict: bool = False) -> bytes:
    """An object that is not data is hashed by its class alone, or if `strict` raises `Opaque`."""
    hook, encode = _STRICT if strict else _LENIENT
    try:
        data = encode(value if _is_built_in(value) else _with_names(value, strict))
    except (TypeError, ValueError, OverflowError, RecursionError):
        data = ascii(_sorted(value, hook, ())).encode()
    if len(data) > _LARGE:
        may_block()
    (digest := _EMPTY.copy()).update(data)  # Quicker than making one.
    return digest.digest()


def _is_built_in(value: Any) -> bool:
    """Throughout. It is quicker than looking for enums."""
    try:
        return bool(marshal.dumps(value))
    except ValueError:
        return False


def _with_names(value: Any, strict: bool) -> Any:
    """For the members of enums, since `auto()` may give them other numbers in the next release."""
    parts = count()

    def named(value: Any) -> Any:
        if next(parts) == _MANY_PARTS:
            may_block()
        if type(value) in _PLAIN or isinstance(value, str):
            return value
        if isinstance(value, Enum):
            return name_of(value) or named(value.value)
        if isinstance(value, set | frozenset):
            return sorted(fingerprint(each, strict=strict) for each in value)
        if isinstance(value, list | tuple | deque):
            return [named(each) for each in value]
        if isinstance(value, Mapping):
            keys = (k if isinstance(k, str) else fingerprint(k, strict=strict).hex() for k in value)
            return {k: named(v) for k, v in zip(keys, value.values(), strict=True)}
        is_record = record_fields(value) is not None
        return named(_as_data(value)) if is_record else value

    return named(value)


def short_encoding(value: Any) -> bytes | None:
    """Of atoms, in place of their fingerprint. It is not for a store, as it shows them."""
    try:
        data = _LENIENT[1](value)
    except (ValueError, OverflowError):
        return None
    return data if len(data) <= _SHORT else None


def _sorted(value: Any, hook: Any, within: tuple[int, ...]) -> Any:
    """For what MessagePack cannot put in order or hold, such as a dict with mixed keys."""
    if isinstance(value, int):
        return hex(value)
    if value is None or isinstance(value, str | bytes | float):
        return value
    if id(value) in within:
        return ...
    if not isinstance(value, dict | set | frozenset | list | tuple):
        return _sorted(hook(value), hook, (*within, id(value)))
    items = value.items() if isinstance(value, dict) else value
    parts = [_sorted(item, hook, (*within, id(value))) for item in items]
    return parts if isinstance(value, list | tuple) else sorted(parts, key=ascii)
