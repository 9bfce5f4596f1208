"""Keeping a call's error in a store, so that its caller can tell it apart again after a restart."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from msgspec import json

from asyncflow.core.values import ATOMS, to_json_data
from asyncflow.runtime.secrets import mask_data, redact
from asyncflow.store.codec import classes

_LARGEST = 100_000
_TEXT = "__text__"


class _Remains:
    """What a store has kept of an object in an error, such as of a response its `status_code`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"`{name}` is gone, as this error was read from a store. Of {self}, that keeps only "
            "the attributes which are numbers or text. Let the called task read the others."
        )

    def __repr__(self) -> str:
        return str(vars(self).get(_TEXT))


def _public(value: Any) -> dict[str, Any]:
    return {n: each for n, each in getattr(value, "__dict__", {}).items() if not n.startswith("_")}


def _attribute_as_data(value: Any) -> Any:
    data = to_json_data(value)
    if isinstance(data, str) and not isinstance(value, str) and hasattr(value, "__dict__"):
        plain = {name: each for name, each in _public(value).items() if type(each) in ATOMS}
        return to_json_data(redact(plain)) | {_TEXT: data}
    return data


def as_data(error: BaseException, secrets: Collection[str]) -> Any:
    """Its class, and its arguments and attributes as JSON data."""
    attributes = {name: _attribute_as_data(each) for name, each in _public(error).items()}
    parts = mask_data([to_json_data(error.args), attributes], secrets)
    try:
        is_small = len(data := json.encode(parts)) <= _LARGEST
        return classes.tag_of(type(error)), *(json.decode(data) if is_small else ([], {}))
    except (ValueError, TypeError, OverflowError):
        return classes.tag_of(type(error)), [], {}


def from_data(tag: str, args: list[Any], attributes: dict[str, Any]) -> BaseException | None:
    """Not through its constructor, which may take other arguments than those that it keeps."""
    kind = classes.loaded(tag)
    if kind is None or not issubclass(kind, BaseException):
        return None
    try:
        error = kind.__new__(kind, *args)
    except Exception:  # Whatever a class with a `__new__` of its own raises.
        return None
    error.args = tuple(args)
    for name, each in attributes.items():
        vars(error)[name] = _Remains(each) if isinstance(each, dict) and _TEXT in each else each
    return error
