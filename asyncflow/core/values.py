"""Plain data, and how it is copied so that no task sees another's changes to it.

Plain data is lists, tuples, dicts, sets, deques and byte arrays, their subclasses, and records
of them: dataclasses, attrs classes, Pydantic models, msgspec structs and simple namespaces.
Any other object is passed by reference, unless it has been given to `copy_on_use`.
"""

import copy
import operator
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from datetime import date, time, timedelta
from types import SimpleNamespace
from typing import Any, TypeVar

import msgspec

from asyncflow.core.blocking import MANY, may_block
from asyncflow.core.caches import cached_by_code
from asyncflow.core.errors import UndecodableValue, UnserializableValue
from asyncflow.core.wording import as_text

T = TypeVar("T")

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
DEEPEST = 100
"""How many levels of a value are stored or shown. Copying and encoding it recurse that far."""

_CONTAINERS = (tuple, list, dict, set, deque, bytearray)
_SIZED = frozenset({tuple, list, dict, set, deque})
_RECORD_MARKS = (
    "__dataclass_fields__",
    "__attrs_attrs__",
    "__pydantic_fields__",
    "__struct_fields__",
    "__fields_set__",  # Pydantic 1.
)
_PYDANTIC_SLOTS = "__pydantic_extra__", "__pydantic_private__"
_copiers: dict[int | type, Callable[[Any], Any]] = {}
"""For the objects of `copy_on_use`, by their ids."""


def _is_record(kind: type) -> bool:
    return kind is SimpleNamespace or any(hasattr(kind, mark) for mark in _RECORD_MARKS)


@cached_by_code
def is_plain(kind: type) -> bool:
    return issubclass(kind, _CONTAINERS) or _is_record(kind)


def record_fields(value: Any) -> Iterable[str] | None:
    """The names of a record's fields, or `None` if `value` is no record."""
    kind = type(value)
    if not _is_record(kind):
        return None
    if hasattr(kind, "__dataclass_fields__"):
        from dataclasses import fields

        return [field.name for field in fields(kind) if hasattr(value, field.name)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return list(getattr(kind, "__struct_fields__", None) or getattr(value, "__dict__", ()))


def is_data_frame(kind: type) -> bool:
    return kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame"


def copy_on_use(value: T, copier: Callable[[Any], Any]) -> T:
    """Have `isolate` copy this object, and its copies, though it is no plain data.

    It is for the objects that a store or an Airflow dialect has rebuilt, which are nobody's own.
    """
    kind = type(value)
    if kind not in ATOMS and not is_plain(kind):
        try:
            weakref.finalize(value, _copiers.pop, id(value), None).atexit = False
            _copiers[id(value)] = copier
        except TypeError:  # It has slots, so there is no telling when its id is free again.
            _copiers[kind] = copier
    return value


def copy_frame(frame: T) -> T:
    """pandas's own deep copy shares the lists and dicts in its cells."""
    may_block()
    twin: T = pickle.loads(pickle.dumps(frame, pickle.HIGHEST_PROTOCOL))
    return twin


def isolate(value: T) -> T:
    """A copy of `value` that shares no plain data with it."""
    if type(value) in ATOMS:
        return value
    try:
        twin: T = _copy(value, {})
    except RecursionError:
        raise UnserializableValue("The value is nested too deeply to be copied.") from None
    return twin


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """`copies` keeps shared parts shared and lets data contain itself."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if id(value) in copies:
        return copies[id(value)]
    if not is_plain(kind):
        if not (_copiers and (copier := _copiers.get(id(value)) or _copiers.get(kind))):
            return value
        return copies.setdefault(id(value), copy_on_use(copier(value), copier))
    if len(copies) == MANY or (kind in _SIZED and len(value) > MANY):
        may_block()
    if isinstance(value, tuple):
        return copies.setdefault(id(value), rebuild_tuple(value, lambda item: _copy(item, copies)))
    twin = copies[id(value)] = value.copy() if kind is dict or kind is list else copy.copy(value)
    if isinstance(value, (dict, list, deque)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if type(item) not in ATOMS:
                twin[key] = _copy(item, copies)
    elif not isinstance(value, (set, bytearray)):
        _copy_fields(value, twin, copies)
    return twin


def _copy_fields(record: Any, twin: Any, copies: dict[int, Any]) -> None:
    is_struct = isinstance(record, msgspec.Struct)
    assign: Any = msgspec.structs.force_setattr if is_struct else object.__setattr__
    if hasattr(type(record), "__fields_set__"):
        if vars(twin) is vars(record):  # As Pydantic 1 copies.
            assign(twin, "__dict__", dict(vars(record)))
            assign(twin, "__fields_set__", set(record.__fields_set__))
        for name in _PYDANTIC_SLOTS:
            if part := getattr(record, name, None):
                assign(twin, name, _copy(part, copies))
    for name in record_fields(record) or ():
        assign(twin, name, _copy(getattr(record, name), copies))


def rebuild_tuple(value: tuple[Any, ...], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    """`value` with its items converted. A named tuple stays one."""
    items = list(map(convert, value))
    if all(map(operator.is_, items, value)):
        return value
    return value._make(items) if hasattr(value, "_make") else tuple(items)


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


def copy_for_use(value: Any) -> Any:
    if type(value) is Undecodable:
        raise UndecodableValue(f"A stored value cannot be read: {value.problem}.")
    return isolate(value)


def to_json_data(value: Any, within: tuple[int, ...] = ()) -> Any:
    """The nearest thing to `value` that JSON can hold, for showing it. It does not convert back."""
    if isinstance(value, float) and value - value != 0:
        return str(value)  # JSON has no NaN or infinity.
    if isinstance(value, int) and value.bit_length() > 2000:  # Python may refuse to write it out.
        return as_text(value)
    if value is None or isinstance(value, str | int | float):
        return value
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
