"""The form of an enum. A member is known by its name."""

from contextlib import suppress
from functools import partial
from typing import Any

from asyncflow.core.enums import member_named, name_of
from asyncflow.core.errors import UndecodableValue
from asyncflow.store.codec.form import Form, leaf


def form_of(kind: Any) -> Form:
    return leaf(
        _to_data, partial(_member, kind), is_exact=lambda member: member._name_ in kind.__members__
    )


def _to_data(member: Any) -> Any:
    """Format 1 has only the value, and so has a member that `_missing_` has made."""
    return {name: member.value} if (name := name_of(member)) else member.value


def _member(kind: Any, data: Any) -> Any:
    if not isinstance(data, dict) or any(each.value == data for each in kind):
        return kind(data)
    ((name, value),) = data.items()
    with suppress(KeyError):
        return member_named(kind, name)
    if isinstance(value, int):  # Another member may have moved up to its number.
        raise UndecodableValue(f"it has no member `{name}` now")
    return kind(value)
