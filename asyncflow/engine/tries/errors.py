"""Keeping the error of a call or a child run in a store, for a caller that is replayed."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from types import MemberDescriptorType
from typing import Any, cast

from msgspec import json

from asyncflow.core.errors import StoredError, UnserializableValue
from asyncflow.core.values import ATOMS, Undecodable, attributes_of, record_fields, to_json_data
from asyncflow.runtime.secrets import MASK, mask, mask_data, redact, secrets_in
from asyncflow.runtime.tracebacks import FORMATTED
from asyncflow.store.codec import classes, read_openly
from asyncflow.store.codec.packing import Packer

_LARGEST = 100_000
"""Bytes, of each argument or attribute."""
_DEEPEST = 8
_LEFT_OUT = "__suppress_context__", "obj", "exceptions"
"""Of the built-in attributes. A group has its exceptions among its arguments."""
_TEXT, _ERROR, _EXACT, _SHOWN = "__text__", "__error__", "__exact__", "__shown__"
"""Keys in the stored format. A part is kept as it is shown, and exactly too if it can be."""


class _Headers(UserDict[str, str]):
    def __getitem__(self, name: str) -> str:
        return self.data[name.lower()]

    def __contains__(self, name: object) -> bool:
        return str(name).lower() in self.data


class _Remains:
    """What a store has kept of an object in an error, such as of a response its `status_code`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        if isinstance(headers := fields.get("headers"), dict):
            self.headers = _Headers(headers)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"`{name}` is gone, as this error was read from a store. Of {self}, that keeps only "
            "plain attributes, and no property or method. Let the called task read the others."
        )

    def __repr__(self) -> str:
        return str(vars(self).get(_TEXT))


def _public(value: Any) -> dict[str, Any]:
    return {name: each for name, each in attributes_of(value).items() if not name.startswith("_")}


def _state_of(error: BaseException) -> dict[str, Any]:
    """Its attributes, with those of a built-in class such as `filename`, and its cause."""
    bases = (vars(each) for each in type(error).__mro__ if each.__module__ == "builtins")
    names = [n for base in bases for n, each in base.items() if type(each) is MemberDescriptorType]
    names += "__cause__", *(() if error.__suppress_context__ else ("__context__",))
    built_in = {name: getattr(error, name, None) for name in names if name not in _LEFT_OUT}
    own = attributes_of(error)
    match error.__reduce__():  # A driver's error swaps its C objects for plain data there.
        case (_, _, dict(state)):
            own = own | state
    own = {name: each for name, each in own.items() if name != FORMATTED}
    return {name: each for name, each in built_in.items() if each is not None} | own


def _is_validation_error(kind: type) -> bool:
    """Pydantic's, which has its content in no attribute."""
    return hasattr(kind, "from_exception_data")


def as_data(error: BaseException, secrets: Collection[str]) -> Any:
    """Its class, and its arguments and attributes as JSON data. `None` if those cannot be read."""
    with suppress(Exception):  # Whatever its own code raises.
        return _error_as_data(error, secrets, 0)
    return None


def _error_as_data(error: BaseException, secrets: Collection[str], depth: int) -> Any:
    kind, args = type(error), error.args
    if _is_validation_error(kind):
        found: Any = error
        args = found.title, [[each["type"], each["msg"], each["loc"]] for each in found.errors()]
    state = _state_of(error)
    keep = partial(_part_as_data, secrets={*secrets, *secrets_in([args, state])}, depth=depth + 1)
    return classes.tag_of(kind), [*map(keep, args)], {n: keep(each) for n, each in state.items()}


def _part_as_data(value: Any, secrets: Collection[str], depth: int) -> Any:
    if depth < _DEEPEST:
        if isinstance(value, BaseException):
            return {_ERROR: _error_as_data(value, secrets, depth)}
        if type(value) in (list, tuple) and any(isinstance(each, BaseException) for each in value):
            return [_part_as_data(each, secrets, depth + 1) for each in value]
    with suppress(ValueError, TypeError, OverflowError):
        if len(data := json.encode(_value_as_data(value, secrets))) <= _LARGEST:
            return json.decode(data)
    return {_SHOWN: {_TEXT: f"a large {type(value).__name__}"}}


def _value_as_data(value: Any, secrets: Collection[str]) -> Any:
    shown = to_json_data(value)
    if type(value) in ATOMS and shown is value:
        return mask_data(shown, secrets)
    if record_fields(value) is not None:
        shown |= {_TEXT: f"a {type(value).__name__}"}
    elif isinstance(shown, str) and not isinstance(value, str):
        plain = {name: each for name, each in _public(value).items() if type(each) in ATOMS}
        if url := getattr(value, "url", None):
            plain["url"] = str(url)
        if "status_code" in plain and isinstance(headers := getattr(value, "headers", 0), Mapping):
            plain["headers"] = {
                n.lower(): v for n, v in headers.items() if "cookie" not in n.lower()
            }
        shown = to_json_data(redact(plain)) | {_TEXT: shown}
    part = {_SHOWN: mask_data(shown, secrets)}
    with suppress(UnserializableValue):
        data = (packer := Packer()).encode(value, 0)
        text = data.decode(errors="replace")
        is_open = not packer.has_secret and part[_SHOWN] == shown and mask(text, secrets) == text
        if is_open and len(data) <= _LARGEST // 4:
            part[_EXACT] = data.hex()
    return part


class Rebuilder:
    is_exact = True
    """Whether all that it has rebuilt is as it was."""
    missing = ""
    """The tag of an error's class whose module has not been imported."""

    def error(self, tag: str, args: list[Any], attributes: dict[str, Any]) -> BaseException | None:
        """Not through its constructor, which may take other arguments than those that it keeps."""
        kind: Any = classes.loaded(tag)
        if kind and issubclass(kind, BaseException):
            with suppress(Exception):  # Whatever a class with a `__new__` of its own raises.
                return self._built(kind, [*map(self._part, args)], attributes)
        if not (kind or "<locals>" in tag):
            self.missing = tag
        self.is_exact = False
        return None

    def _built(self, kind: Any, args: list[Any], attributes: dict[str, Any]) -> BaseException:
        if _is_validation_error(kind):
            from pydantic_core import PydanticCustomError

            title, found = args
            lines = [{"type": PydanticCustomError(t, m), "loc": (*at,)} for t, m, at in found]
            return cast(BaseException, kind.from_exception_data(title, lines))
        self.is_exact &= kind is not StoredError
        error: BaseException = kind.__new__(kind, *args)
        parts = {name: self._part(each) for name, each in attributes.items()}
        for name, value in {"args": (*args,), **parts}.items():
            with suppress(AttributeError, TypeError):  # Such as an `ExceptionGroup`'s own.
                object.__setattr__(error, name, value)  # It may be frozen.
        return error

    def _part(self, data: Any) -> Any:
        if isinstance(data, list):
            return [*map(self._part, data)]
        if not isinstance(data, dict):
            self.is_exact &= not (isinstance(data, str) and MASK in data)
            return data
        if _ERROR in data:
            return self.error(*data[_ERROR]) or StoredError(data[_ERROR][0])
        if (
            _EXACT in data
            and type(value := read_openly(bytes.fromhex(data[_EXACT]))) is not Undecodable
        ):
            return value
        self.is_exact, shown = False, data[_SHOWN]
        return _Remains(shown) if isinstance(shown, dict) and _TEXT in shown else shown
