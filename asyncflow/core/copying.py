"""Copying values, so that no task sees another's changes to them.

Plain data is copied. Any other object is passed by reference, unless it has been given to
`copy_on_use`. Most values are trees, which `copiers.py` copies quickly. This copies all others.
"""

import copy
import operator
import weakref
from collections import OrderedDict, deque
from typing import Any, TypeVar

import msgspec

from asyncflow.core.blocking import MANY, is_quick, may_block
from asyncflow.core.copiers import Copier, tree_copier
from asyncflow.core.errors import UndecodableValue, UnserializableValue
from asyncflow.core.values import ATOMS, Undecodable, attributes_of, is_plain, tuple_like
from asyncflow.core.wording import describe

T = TypeVar("T")

_SIZED = frozenset({tuple, list, dict, set, frozenset, deque})
_FILLED = OrderedDict, dict, list, deque, set
_copiers: dict[int | type, Copier] = {}
"""The copiers given to `copy_on_use`, by the object's id or else by its class."""


def isolate(value: T) -> T:
    """A copy of `value` that shares no plain data with it."""
    return value if type(value) in ATOMS else copier_for(value)(value)


def copier_for(value: Any) -> Copier:
    """A faster `isolate`, which works only for this value and its copies, while unchanged."""
    return tree_copier(value, _copiers) or _copy_whole


def may_block_if_large(value: Any) -> None:
    """Call it before any work that grows with the value. See `may_block`."""
    if type(value) not in ATOMS and is_quick() and not tree_copier(value, _copiers):
        _copy_whole(value)


def copy_for_use(value: Any) -> Any:
    if type(value) is Undecodable:
        raise UndecodableValue(f"A stored value cannot be read: {value.problem}.")
    return isolate(value)


def copy_on_use(value: T, copier: Copier) -> T:
    """Have `isolate` copy this object, and its copies, though it is no plain data.

    It is for objects that a store or an Airflow dialect has rebuilt, which no user's code holds.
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
    import pickle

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
    if len(copies) >= MANY or (kind in _SIZED and len(value) > MANY):
        may_block()
    twin = _shell_of(value, copies)
    if copies.setdefault(id(value), twin) is twin and twin is not value:
        _copy_items(twin, copies)
        if type(twin) not in _SIZED:  # A subclass may copy itself as its base.
            _copy_attributes(value, twin, copies)
    return copies[id(value)]


def _shell_of(value: Any, copies: dict[int, Any]) -> Any:
    """A shallow copy. A tuple or frozenset cannot be filled later, so its items are copied now."""
    if isinstance(value, tuple | frozenset):
        items = [_copy(item, copies) for item in value]
        if all(map(operator.is_, items, value)) and not getattr(value, "__dict__", None):
            return value
        if isinstance(value, tuple):
            return tuple_like(value, items)
        return frozenset.__new__(type(value), items)
    try:
        return copy.copy(value)
    except RecursionError:
        raise
    except Exception as error:  # Whatever its class raises.
        problem = f"A `{type(value).__name__}` cannot be copied: {describe(error)}"
        raise UnserializableValue(problem) from error


def _copy_items(twin: Any, copies: dict[int, Any]) -> None:
    """Uses the built-in base's methods, since a subclass's may refuse or change the items."""
    base: Any = next((each for each in _FILLED if isinstance(twin, each)), None)
    if base is None:
        return
    is_mapping = issubclass(base, dict)
    items = [*(base.items(twin) if is_mapping else base.__iter__(twin))]
    copies[id(items)] = items  # So that no id in `copies` comes to mean another object.
    base.clear(twin)
    if is_mapping:
        for key, item in items:
            base.__setitem__(twin, _copy(key, copies), _copy(item, copies))
    else:
        (base.update if base is set else base.extend)(twin, [_copy(each, copies) for each in items])


def _copy_attributes(value: Any, twin: Any, copies: dict[int, Any]) -> None:
    is_struct = isinstance(value, msgspec.Struct)
    assign: Any = msgspec.structs.force_setattr if is_struct else object.__setattr__
    if (own := getattr(value, "__dict__", None)) is value:  # Its keys are its attributes.
        return assign(twin, "__dict__", twin)  # type: ignore[no-any-return]
    if own is not None and vars(twin) is own:  # As Pydantic 1 copies.
        assign(twin, "__dict__", dict(own))
    parts = attributes_of(value) | attributes_of(twin)
    copies[id(parts)] = parts
    for name, part in parts.items():
        assign(twin, name, _copy(part, copies))
    return None
