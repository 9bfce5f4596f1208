"""Making a function that copies one tree of plain data quickly.

The tree is surveyed a level at a time. All of a level's parts that have one class are looked at
together, by loops that run in C, and get one function. So a thousand rows cost the survey no more
calls than one does, and the function that it makes has nothing left to find out.
"""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from gc import get_referents
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec import Struct, structs

from asyncflow.core.blocking import MANY, may_block
from asyncflow.core.caches import cached_by_code
from asyncflow.core.values import ATOMS, dataclass_fields, is_dataclass, is_plain

Copier = Callable[[Any], Any]
_Parts = tuple[tuple[type | None, Copier], ...]
"""How to copy those of a value's parts that need it, by their classes. `None` stands for all."""
_flattened = chain.from_iterable
_MODEL_SLOTS = "__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
_OWN_COPYING = "__copy__", "__new__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"


class _NoTree(Exception):
    """The value holds one part twice, or has a part that needs its own way of copying."""


def tree_copier(value: Any, special: Mapping[Any, Copier]) -> Copier | None:
    """`None` if it is no tree, or holds an object whose id or class is among the `special`."""
    kind = type(value)
    try:
        if (kind is dict or kind is list) and len(value) <= MANY:  # The usual case, inlined.
            parts = value.values() if kind is dict else value
            if kind is dict and not ATOMS.issuperset(map(type, value)):
                _Survey(special, set()).require_fixed((value,))
            if (kinds := {*map(type, parts)}) <= ATOMS:
                return dict.copy if kind is dict else list.copy
            survey = _Survey(special, {id(value)}, len(value))
            found = survey.by_kind(kinds, parts)
            copier = _dict_copier(found) if kind is dict else _list_copier(found)
        else:
            survey = _Survey(special, set())
            copier = survey.of_kind(kind, (value,)) or _itself
    except (_NoTree, RecursionError, AttributeError):  # An empty slot raises the last.
        return None
    return _slow(copier) if survey.size > MANY else copier


class _Survey(Struct, gc=False):
    special: Mapping[Any, Copier]
    seen: set[int]
    size: int = 0

    def of_kind(self, kind: type, values: Collection[Any]) -> Copier | None:
        """`None` if they need no copying."""
        if kind is not dict and kind is not list:
            if not is_plain(kind):
                if self.special and not self.special.keys().isdisjoint([kind, *map(id, values)]):
                    raise _NoTree
                return None
            if (
                issubclass(kind, tuple)
                and not kind.__dictoffset__
                and not hasattr(kind, "n_fields")
            ):
                return self._of_tuples(kind, values)
            if kind is set or kind is frozenset:
                self.require_fixed(values)
                if kind is frozenset:
                    return None
        expected = len(seen := self.seen) + len(values)
        seen.update(map(id, values if self.size <= MANY else _sharing_the_gil(values)))
        if len(seen) != expected:
            raise _NoTree
        if kind is dict:
            return _dict_copier(parts) if (parts := self._of_parts(values, True)) else dict.copy
        if kind is list:
            return _list_copier(parts) if (parts := self._of_parts(values)) else list.copy
        return set.copy if kind is set else self._of_records(kind, values)

    def require_fixed(self, holders: Collection[Any]) -> None:
        """Raise `_NoTree` if any of these dict keys or set members would need copying."""
        if self._of_parts([[*each] for each in holders]):
            raise _NoTree

    def _of_parts(self, holders: Collection[Any], are_dicts: bool = False) -> _Parts:
        self.size += (count := sum(map(len, holders)))
        if self.size > MANY:
            may_block()
        # Twice as quick as iterating, but it may give a dict's keys too, or leave parts out.
        if self.size <= MANY and len(parts := get_referents(*holders)) == count:
            kinds = {*map(type, parts)}
        else:
            if are_dicts and not {type(key) for each in holders for key in each} <= ATOMS:
                self.require_fixed(holders)
            parts = [part for each in holders for part in (each.values() if are_dicts else each)]
            kinds = {type(part) for part in parts}
        return () if kinds <= ATOMS else self.by_kind(kinds, parts)

    def by_kind(self, kinds: set[type], parts: Collection[Any]) -> _Parts:
        found: _Parts = ()
        for kind in kinds:
            if kind not in ATOMS and (kind is dict or self.special or is_plain(kind)):
                if len(kinds) == 1:
                    return ((None, copier),) if (copier := self.of_kind(kind, parts)) else ()
                if copier := self.of_kind(kind, [part for part in parts if type(part) is kind]):
                    found += ((kind, copier),)
        return found

    def _of_attributes(self, dicts: Iterable[Any]) -> Copier:
        return _dict_copier(parts) if (parts := self._of_parts([*dicts], True)) else dict.copy

    def _of_tuples(self, kind: type, tuples: Collection[Any]) -> Copier | None:
        """A tuple that needs no copying may appear twice, and the value is still a tree."""
        distinct = {id(each): each for each in tuples}.values()
        if not (parts := self._of_parts(distinct)):
            return None
        if len(distinct) < len(tuples):
            raise _NoTree
        return _tuple_copier(kind, _list_copier(parts))

    def _of_records(self, kind: type, records: Collection[Any]) -> Copier:
        if (slots := _slots_of(kind)) is None:
            raise _NoTree
        if slots is _MODEL_SLOTS:
            others = [part for part in _flattened(map(_of_model, records)) if part is not None]
            copy_other = self._of_attributes(others) if others else None
            return _model_copier(kind, self._of_attributes(map(vars, records)), copy_other)
        if not slots:
            return _attributes_copier(kind, self._of_attributes(map(vars, records)))
        parts = self._of_parts([[*map(attrgetter(name), records)] for name in slots])
        return _slots_copier(kind, slots, parts)


_of_model = attrgetter(*_MODEL_SLOTS[2:])


def _sharing_the_gil(items: Iterable[Any]) -> Iterable[Any]:
    """Iterate in Python, since a loop in C would hold the GIL and stall the event loop."""
    return (item for item in items)


@cached_by_code
def _slots_of(kind: Any) -> tuple[str, ...] | None:
    """Empty if a record has only a `__dict__`. `None` if `copy.copy` would do more than fill it."""
    if hasattr(kind, "__pydantic_validator__") and hasattr(kind, "__copy__"):
        return _MODEL_SLOTS if kind.__copy__.__qualname__ == "BaseModel.__copy__" else None
    if issubclass(kind, Struct):
        return None if kind.__dictoffset__ else kind.__struct_fields__ or None
    if is_dataclass(kind):
        names = tuple(dataclass_fields(kind))
    else:
        names = tuple(field.name for field in getattr(kind, "__attrs_attrs__", ()))
    slots = {name for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
    slots -= {"__weakref__"}
    # Classes with slots are given the last two for pickle's sake.
    methods = _OWN_COPYING[:-2] if slots else _OWN_COPYING
    if not names or any(getattr(kind, m, None) is not getattr(object, m, None) for m in methods):
        return None
    if kind.__dictoffset__:
        return None if slots else ()
    return names if slots == {*names} else None


def _itself(value: Any) -> Any:
    return value


@cached_by_code
def _slow(copier: Copier) -> Copier:
    def copy_large(value: Any) -> Any:
        may_block()
        return copier(value)

    return copy_large


@cached_by_code
def _list_copier(parts: _Parts) -> Copier:
    find = dict(parts).get
    if only := find(None):
        return lambda items: [only(item) for item in items]
    return lambda items: [how(item) if (how := find(type(item))) else item for item in items]


@cached_by_code
def _tuple_copier(kind: type, copy_items: Copier) -> Copier:
    return lambda items: tuple.__new__(kind, copy_items(items))


@cached_by_code
def _dict_copier(parts: _Parts) -> Copier:
    copiers = dict(parts)
    if only := copiers.get(None):
        return lambda value: {key: only(item) for key, item in value.items()}

    def copy_dict(value: dict[Any, Any]) -> dict[Any, Any]:
        twin = value.copy()
        for key, item in value.items():
            if type(item) in copiers:
                twin[key] = copiers[type(item)](item)
        return twin

    return copy_dict


@cached_by_code
def _attributes_copier(kind: type, copy_attributes: Copier) -> Copier:
    new, assign = object.__new__, object.__setattr__

    def copy_record(record: Any) -> Any:
        twin: Any = new(kind)
        assign(twin, "__dict__", copy_attributes(record.__dict__))
        return twin

    return copy_record


@cached_by_code
def _slots_copier(kind: type, names: tuple[str, ...], parts: _Parts) -> Copier:
    is_struct, find = issubclass(kind, Struct), dict(parts).get
    for_all = find(None)
    assign: Any = structs.force_setattr if is_struct else object.__setattr__

    def copy_record(record: Any) -> Any:
        twin = copy.copy(record) if is_struct else object.__new__(kind)
        for name in names:
            part = getattr(record, name)
            assign(twin, name, how(part) if (how := find(type(part), for_all)) else part)
        return twin

    return copy_record


@cached_by_code
def _model_copier(kind: type, copy_fields: Copier, copy_other: Any) -> Copier:
    """The setters of Pydantic's slots pass by the model's own `__setattr__`."""
    base = next(each for each in kind.__mro__ if _MODEL_SLOTS[1] in vars(each))
    set_fields, set_given, set_extra, set_private = (vars(base)[n].__set__ for n in _MODEL_SLOTS)
    new = object.__new__

    def copy_model(model: Any) -> Any:
        twin: Any = new(kind)
        set_fields(twin, copy_fields(model.__dict__))
        set_given(twin, model.__pydantic_fields_set__.copy())
        extra, private = _of_model(model) if copy_other else (None, None)
        set_extra(twin, None if extra is None else copy_other(extra))
        set_private(twin, None if private is None else copy_other(private))
        return twin

    return copy_model
