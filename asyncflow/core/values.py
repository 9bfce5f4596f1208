"""Recognising, comparing and showing plain data.

Plain data is lists, tuples, dicts, sets, deques and byte arrays, their subclasses, and records
of them: dataclasses, attrs classes, Pydantic models, msgspec structs and simple namespaces.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterable
from datetime import date, time, timedelta
from enum import Enum
from types import SimpleNamespace
from typing import Any

from asyncflow.core.caches import cached_by_code
from asyncflow.core.wording import as_text

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
DEEPEST = 100
"""How many levels of a value are stored or shown. Copying and encoding it recurse that far."""

_CONTAINERS = (tuple, list, dict, set, frozenset, deque, bytearray)
_RECORD_MARKS = (
    "__dataclass_fields__",
    "__attrs_attrs__",
    "__pydantic_fields__",
    "__struct_fields__",
    "__fields_set__",  # Pydantic 1.
)


@cached_by_code
def _is_record(kind: type) -> bool:
    return kind is SimpleNamespace or any(hasattr(kind, mark) for mark in _RECORD_MARKS)


@cached_by_code
def is_plain(kind: type) -> bool:
    return issubclass(kind, _CONTAINERS) or _is_record(kind)


def is_dataclass(kind: type) -> bool:
    return hasattr(kind, "__dataclass_fields__")


@cached_by_code
def dataclass_fields(kind: type) -> dict[str, Any]:
    """Its `Field`s by name."""
    from dataclasses import fields

    return {field.name: field for field in fields(kind)}


def record_fields(value: Any) -> Iterable[str] | None:
    """The names of a record's fields, or `None` if `value` is no record."""
    kind = type(value)
    if not _is_record(kind):
        return None
    if is_dataclass(kind):
        return [name for name in dataclass_fields(kind) if hasattr(value, name)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return list(getattr(kind, "__struct_fields__", None) or getattr(value, "__dict__", ()))


def fields_of(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record_fields(record) or ()}


def attributes_of(value: Any) -> dict[str, Any]:
    """Its attributes, from both its `__dict__` and its slots."""
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if type(state) is tuple else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def filled(record: Any, attributes: dict[str, Any]) -> Any:
    for name, value in attributes.items():
        object.__setattr__(record, name, value)
    return record


def is_data_frame(kind: type) -> bool:
    return kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame"


def rebuild_tuple(value: tuple[Any, ...], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    """`value` with its items converted. It keeps its class and its attributes."""
    items = list(map(convert, value))
    if all(map(operator.is_, items, value)):
        return value
    return tuple_like(value, items)


def tuple_like(value: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    kind = type(value)
    if hasattr(kind, "n_sequence_fields"):  # Such as `os.stat_result`.
        return kind(items)
    twin = tuple.__new__(kind, items)
    if attributes := getattr(value, "__dict__", None):
        vars(twin).update(attributes)
    return twin


def same_data(one: Any, other: Any) -> bool:
    """Like `==`, but also for NaN, and for records whose class has no `==` or was loaded twice."""
    if (names := record_fields(one)) is not None:
        extras = (getattr(each, "__pydantic_extra__", None) for each in (one, other))
        return (
            same_data(*extras)
            and list(names) == list(record_fields(other) or ())
            and all(same_data(getattr(one, name), getattr(other, name)) for name in names)
        )
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_data(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same_data, one, other))
    try:
        return one is other or bool(one == other) or bool(one != one and other != other)
    except (ValueError, ArithmeticError):  # An array, or a signalling NaN.
        return repr(one) == repr(other) and _as_list(one) == _as_list(other)


def _as_list(array: Any) -> Any:
    return array.tolist() if hasattr(array, "tolist") else None


class Undecodable:
    """Stands for a stored value that does not decode, so that only what needs it fails."""

    def __init__(self, problem: str) -> None:
        self.problem = problem

    def __repr__(self) -> str:
        return f"<a value that cannot be read: {self.problem}>"


def to_json_data(value: Any, within: tuple[int, ...] = ()) -> Any:
    """The nearest thing to `value` that JSON can hold, for showing it. It does not convert back."""
    if isinstance(value, float) and value - value != 0:
        return str(value)  # JSON has no NaN or infinity.
    if isinstance(value, int) and value.bit_length() > 2000:  # Python may refuse to write it out.
        return as_text(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Enum):
        return to_json_data(value.value, within)
    if id(value) in within or len(within) > DEEPEST:
        return "..."

    def part(item: Any) -> Any:
        return to_json_data(item, (*within, id(value)))

    if isinstance(value, dict):
        return {as_text(key): part(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [part(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(part, value), key=repr)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if (names := record_fields(value)) is not None:
        return {name: part(getattr(value, name)) for name in names}
    return as_text(value)
