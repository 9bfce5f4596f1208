"""Keeping a call's error in a store, so that its caller can tell it apart again after a restart."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from msgspec import json

from asyncflow.core.values import to_json_data
from asyncflow.runtime.secrets import mask_data
from asyncflow.store.codec import classes

_LARGEST = 100_000


def as_data(error: BaseException, secrets: Collection[str]) -> Any:
    """Its class, and its arguments and attributes as JSON data."""
    attributes = {name: each for name, each in vars(error).items() if not name.startswith("_")}
    parts = mask_data(to_json_data([error.args, attributes]), secrets)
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
    vars(error).update(attributes)
    return error
