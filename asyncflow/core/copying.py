"""Copying values, so that no task sees another's changes to them.

Plain data is copied. Any other object is passed by reference, unless it has been given to
`copy_on_use`. Most values are trees, which `copiers.py` copies quickly. This copies all others.
"""

import copy
import pickle
import weakref
from collections import deque
from typing import Any, TypeVar

import msgspec

from asyncflow.core.blocking import MANY, may_block
from asyncflow.core.copiers import Copier, tree_copier
from asyncflow.core.errors import UndecodableValue, UnserializableValue
from asyncflow.core.values import ATOMS, Undecodable, is_plain, rebuild_tuple, record_fields

T = TypeVar("T")

_SIZED = frozenset({tuple, list, dict, set, deque})
_PYDANTIC_SLOTS = "__pydantic_extra__", "__pydantic_private__"
_copiers: dict[int | type, Copier] = {}
"""For the objects of `copy_on_use`, by their ids."""


def isolate(value: T) -> T:
    """A copy of `value` that shares no plain data with it."""
    return value if type(value) in ATOMS else copier_for(value)(value)


def copier_for(value: Any) -> Copier:
    """`isolate`, but only for this value and its copies, and while they are unchanged."""
    return tree_copier(value, _copiers) or _copy_whole


def copy_for_use(value: Any) -> Any:
    if type(value) is Undecodable:
        raise UndecodableValue(f"A stored value cannot be read: {value.problem}.")
    return isolate(value)


def copy_on_use(value: T, copier: Copier) -> T:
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


def _copy_whole(value: Any) -> Any:
    try:
        return _copy(value, {})
    except RecursionError:
        raise UnserializableValue("The value is nested too deeply to be copied.") from None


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
    for name in {*(record_fields(record) or ()), *getattr(record, "__dict__", ())}:
        assign(twin, name, _copy(getattr(record, name), copies))
