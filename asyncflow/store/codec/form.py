"""How the values of one class become plain data, and come back."""

from collections.abc import Callable
from typing import Any, NamedTuple

from asyncflow.core.copying import isolate
from asyncflow.core.errors import UnserializableValue

CanPack = Callable[[Any], bool]


class Form(NamedTuple):
    to_data: Callable[[Any], Any]
    from_data: Callable[[Any], Any]
    levels: int = 0
    """How many lists and dicts its data puts around the value's parts. They count as one."""
    is_leaf: bool = False
    """It has no parts of the user's."""
    copy: Callable[[Any], Any] | None = None
    """For a class whose values can be changed, and are no plain data."""
    is_secret: bool = False
    is_exact: Callable[[Any], bool] = lambda value: False
    """Whether a value is sure to come back as it is, if its parts do. If not, it is read back."""
    fallback: Callable[[Any, CanPack], Any] | None = None
    """Gives other data, if a part of the usual data cannot be stored."""


def always(value: Any) -> bool:
    return True


def leaf(to_data: Callable[[Any], Any], from_data: Callable[[Any], Any], **more: Any) -> Form:
    return Form(to_data, from_data, is_leaf=True, **more)


def opaque(to_data: Callable[[Any], Any], from_data: Callable[[Any], Any], levels: int = 0) -> Form:
    """For a class that can be copied only by way of its data."""
    return Form(to_data, from_data, levels, copy=lambda value: from_data(isolate(to_data(value))))


def refusal(value: Any) -> UnserializableValue:
    return UnserializableValue(
        f"A store cannot keep a value of the type `{type(value).__qualname__}`. Use plain data, a "
        "dataclass or a Pydantic model, or call asyncflow.register_type."
    )
