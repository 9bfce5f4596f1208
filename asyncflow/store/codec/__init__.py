"""Values as bytes, with their types.

The format is MessagePack, with two extension types. The first holds a tag, which names a class,
and that class's value as plain data. The second holds a whole value that has been encrypted.

Decoding imports nothing that the data names, and calls no stored name: a class must already be
loaded, and be of a kind that `forms.py` knows.
"""

from __future__ import annotations

import re
from typing import Any

from msgspec import msgpack

from asyncflow.core.errors import StoreError, UndecodableValue, UnserializableValue
from asyncflow.core.values import ATOMS, DEEPEST, Undecodable, copy_on_use
from asyncflow.core.wording import describe
from asyncflow.graph.inputs import without_values
from asyncflow.store.codec import classes, forms
from asyncflow.store.codec.form import refusal
from asyncflow.store.codec.forms import register_type
from asyncflow.store.sealing import Seal

__all__ = ["Codec", "register_type"]

LARGEST_VALUE = 100_000_000
"""Bytes, once encoded."""
_TAGGED, _SEALED = 1, 2
_SMALL = frozenset({type(None), bool, float})
_TOO_DEEP = f"A store keeps values up to {DEEPEST} levels deep, and none that contains itself."
_TOO_LARGE = (
    f"The value is too large, as a store keeps up to {LARGEST_VALUE:,} bytes. "
    "Put it in a file or a database, and pass on where it is."
)


class Codec:
    def __init__(self, seal: Seal) -> None:
        self._seal = seal

    def encode(self, value: Any, *, is_secret: bool = False, levels: int = 0) -> tuple[bytes, Any]:
        """Its bytes, and the value as a resumed run would see it. So what is stored can be read.

        One that holds a `SecretStr` is encrypted too. `levels` of it are ours, and do not count.
        """
        packer = _Packer()
        data = packer.encode(value, -levels)
        try:
            # With the very classes that it came from, though their file may have been reloaded.
            twin = value if type(value) in ATOMS else self._decode(data, classes.latest)
        except UndecodableValue as error:
            raise UnserializableValue(f"The value could not be read back, as {error}.") from None
        if is_secret or packer.has_secret:
            data = msgpack.encode(msgpack.Ext(_SEALED, self._seal.close(data)))
        return data, twin

    def decode(self, data: bytes) -> Any:
        """The value, or an `Undecodable`."""
        try:
            return self._decode(data, classes.loaded)
        except (UndecodableValue, StoreError, ValueError, RecursionError) as error:
            return Undecodable(str(error).rstrip("."))

    def decode_list(self, data: bytes) -> Any:
        """The same for a run's inputs or a trigger, which format 1 encrypted within a dict."""
        if not isinstance(value := self.decode(data), dict):
            return value
        return self.decode(msgpack.encode(msgpack.Ext(_SEALED, value["sealed"])))

    def _decode(self, data: bytes | memoryview, find: classes.Finder) -> Any:
        def unpack(code: int, data: memoryview) -> Any:
            if code == _SEALED:
                return self._decode(self._seal.open(bytes(data)), find)
            tag, plain = self._decode(data, find)
            if (form := forms.of_tag(tag, find)) is None:
                raise UndecodableValue(f"its class `{tag}` is not imported, or not registered")
            try:
                value = form.from_data(plain)
            except Exception as error:
                raise UndecodableValue(f"it does not fit `{tag}` ({_problem(error)})") from None
            return copy_on_use(value, form.copy) if form.copy else value

        return msgpack.decode(data, ext_hook=unpack)


def _problem(error: Any) -> str:
    if isinstance(error, UndecodableValue):
        return str(error)
    return without_values(error) if hasattr(error, "errors") else describe(error)


class _Packer:
    """Turns one value into what MessagePack can hold exactly."""

    def __init__(self) -> None:
        self.has_secret = False
        self._size = 0
        """No more than the bytes that it will take."""
        self._known: dict[int, tuple[Any, int, int, Any]] = {}
        """Each part that is packed, with its depth, size and result. One may come many times."""

    def encode(self, value: Any, depth: int) -> bytes:
        try:
            data = self._encode(self._pack(value, depth))
        except RecursionError:
            raise UnserializableValue(_TOO_DEEP) from None
        if len(data) > LARGEST_VALUE:
            raise UnserializableValue(_TOO_LARGE)
        return data

    def _encode(self, packed: Any) -> bytes:
        if self._size > LARGEST_VALUE:
            raise UnserializableValue(_TOO_LARGE)
        return msgpack.encode(packed)

    def _pack(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _SMALL or (kind is int and -(2**63) <= value < 2**64):
            return value
        if kind is bytes or (kind is str and _is_unicode(value)):
            self._size += len(value)
            return value
        if (known := self._known.get(id(value))) and known[1] >= depth:
            self._size += known[2]
            return known[3]
        if depth >= DEEPEST and not forms.is_leaf(kind):
            raise UnserializableValue(_TOO_DEEP)
        before = self._size
        if kind is list:
            self._size += len(value)
            packed: Any = [self._pack(item, depth + 1) for item in value]
        elif kind is dict and {str}.issuperset(map(type, value)) and _is_unicode("".join(value)):
            self._size += sum(map(len, value))
            packed = {key: self._pack(item, depth + 1) for key, item in value.items()}
        else:
            packed = self._tagged(value, depth)
        self._known[id(value)] = value, depth, self._size - before, packed
        return packed

    def _tagged(self, value: Any, depth: int) -> msgpack.Ext:
        tag, form = forms.of_class(type(value))
        if form is None:
            raise refusal(value)
        classes.note(tag, type(value))
        self.has_secret |= form.is_secret
        depth = 0 if form.is_leaf else depth + 1 - form.levels
        try:
            packed = self._pack(form.to_data(value), depth)
        except UnserializableValue as error:
            if form.fallback is None or str(error) in (_TOO_DEEP, _TOO_LARGE):
                raise
            packed = self._pack(form.fallback(value, self._can_pack), depth)
        return msgpack.Ext(_TAGGED, self._encode([tag, packed]))

    def _can_pack(self, value: Any) -> bool:
        try:
            self._pack(value, 0)
        except UnserializableValue:
            return False
        return True


def _is_unicode(text: str) -> bool:
    return text.isascii() or not re.search("[\ud800-\udfff]", text)
