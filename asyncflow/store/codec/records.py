"""The forms of dataclasses, attrs classes, msgspec structs and named tuples.

A record comes back without its constructor's changes being made twice. If its fields have changed,
it goes through that constructor, which refuses a field that it does not know, and which may change
a stored field only to something that it would then leave alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct, structs

from asyncflow.core.copying import isolate
from asyncflow.core.errors import UndecodableValue
from asyncflow.core.values import attributes_of, dataclass_fields, fields_of, filled, same_data
from asyncflow.core.wording import listing
from asyncflow.store.codec.form import CanPack, Form, always


def of_named_tuple(kind: Any) -> Form:
    def from_data(data: dict[str, Any]) -> Any:
        if (*data,) != kind._fields:
            record, kept = _migrated(kind, data, kind._asdict)
            data = record._asdict() | kept
        return kind._make(data.values())

    return Form(kind._asdict, from_data, 1, is_exact=always)


def form_of(kind: Any) -> Form | None:
    if issubclass(kind, Struct):
        return Form(fields_of, partial(_struct, kind), 1)
    if hasattr(kind, "__attrs_attrs__"):
        names = {field.name for field in kind.__attrs_attrs__}
    elif hasattr(kind, "__dataclass_fields__"):
        names = set(dataclass_fields(kind))
    else:
        return None
    try:
        object.__new__(kind)
    except TypeError:  # A base such as `dict` or `Exception` holds more than its attributes.
        return None

    def is_whole(record: Any) -> bool:
        return all(hasattr(record, name) for name in names)

    from_data = partial(_record, kind, names)
    return Form(record_data, from_data, 2, is_exact=is_whole, fallback=_without_others)


def _struct(kind: Any, data: dict[str, Any]) -> Any:
    if not hasattr(kind, "__post_init__"):
        return kind(**data)
    if (*data,) == kind.__struct_fields__:
        struct = kind(**isolate(data))  # There is no other way to make one.
    else:
        struct, data = _migrated(kind, data, fields_of)
    for name, value in data.items():
        structs.force_setattr(struct, name, value)
    return struct


def record_data(record: Any) -> list[Any]:
    """Its fields, and its other attributes."""
    fields = fields_of(record)
    others = {k: v for k, v in attributes_of(record).items() if k not in fields}
    others.pop("__orig_class__", None)  # `Box[int](1)` leaves it.
    return [fields, others]


def _without_others(record: Any, can_pack: CanPack) -> list[Any]:
    """Leave out the other attributes. Its constructor will make them again."""
    return [fields_of(record), None]


def _record(kind: Any, names: set[str], data: list[Any]) -> Any:
    fields, others = data
    if fields.keys() != names:
        record, kept = _migrated(kind, fields, fields_of)
        return filled(record, kept and kept | (others or {}))
    record = kind(**isolate(fields)) if others is None else object.__new__(kind)
    return filled(record, fields | (others or {}))


def _migrated(
    kind: Any, old: dict[str, Any], read: Callable[[Any], dict[str, Any]]
) -> tuple[Any, dict[str, Any]]:
    """A new record, and the fields to put back because its constructor changed them twice."""
    new = read(record := kind(**isolate(old)))
    if not (altered := [name for name in old if not same_data(old[name], new[name])]):
        return record, {}
    try:
        again = read(kind(**isolate({name: new[name] for name in old})))
    except Exception:  # Whatever its constructor raises.
        again = {name: new[name] for name in new.keys() - altered}
    unsteady = {name for name in new if name not in again or not same_data(new[name], again[name])}
    if unsteady & old.keys() and (derived := unsteady - old.keys()):
        twice = listing(sorted(unsteady & old.keys()))
        raise UndecodableValue(
            f"{listing(sorted(derived))} would be made from {twice} changed twice"
        )
    return record, {name: old[name] for name in unsteady & old.keys()}
