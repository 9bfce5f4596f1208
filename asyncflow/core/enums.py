"""Knowing an enum's member by its name, as `auto()` may renumber it in the next release."""

from enum import Enum, Flag
from functools import reduce
from operator import or_
from typing import Any


def name_of(member: Enum) -> str | None:
    """A flag's lists its bits, as an alias such as `ALL` may gain more. `None` if it has none."""
    if isinstance(member, Flag) and (bits := [*member]) and reduce(or_, bits) == member:
        return "|".join(str(each._name_) for each in bits)
    return member._name_ if member._name_ in type(member).__members__ else None


def member_named(kind: Any, name: str) -> Any:
    """Raises `KeyError` if there is none."""
    names = name.split("|") if issubclass(kind, Flag) else [name]
    return reduce(or_, (kind[each] for each in names))
