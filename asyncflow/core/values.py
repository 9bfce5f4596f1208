"""Plain data, and how it is copied so that no task sees another's changes to it.

Plain data is lists, tuples, dicts, sets, deques and byte arrays, their subclasses, and records
of them: dataclasses, attrs classes, Pydantic models, msgspec structs and simple namespaces.
Any other object is passed by reference.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterable
from datetime import date, time, timedelta
from types import SimpleNamespace
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

ATOMS = frozenset({type(None), bool, int, float, str, bytes})


def record_fields(value: object) -> Iterable[str] | None:
    """The names of a record's fields, or `None` if `value` is no record."""
    kind: Any = type(value)
    if hasattr(kind, "__dataclass_fields__"):
        from dataclasses import fields

        return [field.name for field in fields(kind) if hasattr(value, field.name)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    if hasattr(kind, "__pydantic_fields__") or kind is SimpleNamespace:
        return list(vars(value))
    if isinstance(value, msgspec.Struct):
        return value.__struct_fields__
    return None


def isolate(value: T) -> T:
    """A copy of `value` that shares no plain data with it."""
    return value if type(value) in ATOMS else _copy(value, {})


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """`copies` keeps shared parts shared and lets data contain itself."""
    if type(value) in ATOMS:
        return value
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, tuple):
        return rebuild_tuple(value, lambda item: _copy(item, copies))
    if isinstance(value, dict | list | deque):
        twin = copies[id(value)] = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if type(item) not in ATOMS:
                twin[key] = _copy(item, copies)
        return twin
    if isinstance(value, set | bytearray):
        return copies.setdefault(id(value), copy.copy(value))
    if (names := record_fields(value)) is None:
        return value
    record = copies[id(value)] = copy.copy(value)
    force = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else None
    for name in names:
        (force or object.__setattr__)(record, name, _copy(getattr(value, name), copies))
    return record


def rebuild_tuple(value: tuple[Any, ...], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    """`value` with its items converted. A named tuple stays one."""
    items = [convert(item) for item in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return value._make(items) if hasattr(value, "_make") else tuple(items)


def to_json_data(value: Any) -> Any:
    """The nearest thing to `value` that JSON can hold, for showing it. It does not convert back."""
    if isinstance(value, float) and value - value != 0:
        return str(value)  # JSON has no NaN or infinity.
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {str(key): to_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [to_json_data(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(to_json_data, value), key=repr)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if (names := record_fields(value)) is not None:
        return {name: to_json_data(getattr(value, name)) for name in names}
    return str(value)
