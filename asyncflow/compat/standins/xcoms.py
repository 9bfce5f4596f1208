"""What a value has become when Airflow hands it back, and which values Airflow refuses."""

import json
from datetime import date, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from asyncflow.core.blocking import MANY, may_block
from asyncflow.core.copying import copy_frame, copy_on_use, isolate
from asyncflow.core.errors import UnserializableValue
from asyncflow.core.values import is_data_frame, record_fields


class GatheredValues(list[Any]):
    """The XComs of several instances. Tasks tell them from a single one's list by their class."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        return list, ([*self],)  # A virtualenv does not have this class.


def as_airflow3_returns(value: Any) -> Any:
    """Keys become strings. Tuples, sets, dates and records keep their types."""
    if isinstance(value, Enum) and isinstance(value, str | int | float):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)  # A subclass, such as Jinja's Markup, comes back plain.
    if value is None or isinstance(value, int | float | UUID | date | timedelta | tzinfo):
        return value
    if isinstance(value, Decimal):
        return _without_trailing_zeros(value)
    _note_size(value)
    if isinstance(value, dict):
        return {str(key): as_airflow3_returns(item) for key, item in value.items()}
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind(map(as_airflow3_returns, value))
    return _copy_of_object(value)


def as_airflow2_returns(value: Any) -> Any:
    """Airflow 2 writes JSON, in which a tuple inside a list or a dict is just a list."""
    return as_airflow3_returns(value) if isinstance(value, tuple) else _through_json(value)


def _through_json(value: Any) -> Any:
    _note_size(value)
    if isinstance(value, dict):
        return {_json_key(key): _through_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_through_json(item) for item in value]
    if isinstance(value, UUID):
        raise _refusal(value)
    return as_airflow3_returns(value)


def _note_size(value: Any) -> None:
    if isinstance(value, dict | list | tuple | set) and len(value) > MANY // 10:  # It may be rows.
        may_block()


def _without_trailing_zeros(number: Decimal) -> Decimal:
    """Airflow sends a fraction through a float. We do so only where that loses no digit."""
    short = Decimal(repr(float(number)))
    return short if short == number and "." in str(number) else number


def _json_key(key: Any) -> str:
    if isinstance(key, str):
        return str.__str__(key)
    if key is None or isinstance(key, int | float):
        return json.dumps(key)
    raise _refusal(key, "a dict key")


def _copy_of_object(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "serialize") and hasattr(kind, "deserialize"):
        return copy_on_use(_through_serialize(value), _through_serialize)
    if (names := record_fields(value)) is not None and kind is not SimpleNamespace:
        twin = isolate(value)
        for name in () if hasattr(kind, "__fields_set__") else names:
            returned = as_airflow3_returns(part := getattr(value, name))
            if _holds_object(part):
                object.__setattr__(twin, name, returned)
        return twin
    if kind.__module__ == "numpy" and not hasattr(value, "__len__"):  # A number, not an array.
        return value
    if is_data_frame(kind):
        return copy_on_use(copy_frame(value), copy_frame)
    raise _refusal(value)


def _through_serialize(value: Any) -> Any:
    kind = type(value)
    return kind.deserialize(as_airflow3_returns(value.serialize()), getattr(kind, "__version__", 0))


def _holds_object(value: Any) -> bool:
    """One that `isolate` would leave shared."""
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_object, value.values() if isinstance(value, dict) else value))
    if names := record_fields(value):
        return any(_holds_object(getattr(value, name)) for name in names)
    return hasattr(value, "serialize") or is_data_frame(type(value))


def _refusal(value: Any, role: str = "a value") -> UnserializableValue:
    return UnserializableValue(
        f"An XCom cannot hold {role} of the type `{type(value).__qualname__}`. Use JSON's types, "
        "dates or a dataclass."
    )
