"""The form of an enum. A member is known by its name, as `auto()` renumbers them."""

import operator
from enum import Flag
from functools import partial, reduce
from typing import Any

from asyncflow.core.errors import UndecodableValue
from asyncflow.store.codec.form import Form, leaf


def form_of(kind: Any) -> Form:
    return leaf(
        _to_data, partial(_member, kind), is_exact=lambda member: member._name_ in kind.__members__
    )


def _to_data(member: Any) -> Any:
    """Format 1 has only the value, and so has a member that `_missing_` has made."""
    known, name = type(member).__members__, member._name_ or ""
    names = name.split("|") if isinstance(member, Flag) else [name]
    return {name: member.value} if all(each in known for each in names) else member.value


def _member(kind: Any, data: Any) -> Any:
    if not isinstance(data, dict) or any(each.value == data for each in kind):
        return kind(data)
    ((name, value),) = data.items()
    names = name.split("|") if issubclass(kind, Flag) else [name]
    if all(each in kind.__members__ for each in names):
        return reduce(operator.or_, (kind[each] for each in names))
    if isinstance(value, int):  # Another member may have moved up to its number.
        raise UndecodableValue(f"it has no member `{name}` now")
    return kind(value)
