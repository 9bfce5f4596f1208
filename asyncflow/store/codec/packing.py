"""Turning one value into what MessagePack can hold exactly, and that into bytes."""

import re
from operator import length_hint
from typing import Any

from msgspec import msgpack

from asyncflow.core.errors import UnserializableValue
from asyncflow.core.values import ATOMS, DEEPEST
from asyncflow.store.codec import classes, forms
from asyncflow.store.codec.form import refusal

LARGEST_VALUE = 100_000_000
"""Bytes, once encoded."""
TAGGED, SEALED, OR_PLAIN = 1, 2, 3
_NUMBERS = frozenset({type(None), bool, int, float})
_TEXT = frozenset({str})
_TOO_DEEP = f"A store keeps values up to {DEEPEST} levels deep, and none that contains itself."
_TOO_LARGE = (
    f"The value is too large, as a store keeps up to {LARGEST_VALUE:,} bytes. "
    "Put it in a file or a database, and pass on where it is."
)


class Packer:
    __slots__ = ("_is_wary", "_known", "_size", "has_secret", "is_exact")

    def __init__(self) -> None:
        self.has_secret, self.is_exact = False, True
        """`is_exact` says that the value is sure to be decoded just as it is."""
        self._is_wary = False
        """Look out for huge numbers and lone surrogates, once MessagePack has refused one."""
        self._size = 0
        """A lower bound on the encoded size."""
        self._known: dict[int, tuple[Any, int, int, Any]] = {}
        """Each part that is packed, with its depth, size and result. One may come many times."""

    def encode(self, value: Any, depth: int) -> bytes:
        try:
            data = self._encode(self._pack(value, depth))
        except RecursionError:
            raise UnserializableValue(_TOO_DEEP) from None
        except (OverflowError, UnicodeEncodeError):
            if self._is_wary:
                raise
            self._is_wary, self._size, self._known = True, 0, {}
            return self.encode(value, depth)
        if len(data) > LARGEST_VALUE:
            raise UnserializableValue(_TOO_LARGE)
        return data

    def _encode(self, packed: Any) -> bytes:
        if self._size > LARGEST_VALUE:
            raise UnserializableValue(_TOO_LARGE)
        return msgpack.encode(packed)

    def _pack(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in ATOMS and not (self._is_wary and _is_odd(value)):
            self._size += length_hint(value)
            return value
        if known := self._known.get(id(value)):
            self.is_exact &= type(known[3]) is msgpack.Ext and forms.is_leaf(kind)
            if known[1] >= depth:
                self._size += known[2]
                return known[3]
        if depth >= DEEPEST and not forms.is_leaf(kind):
            raise UnserializableValue(_TOO_DEEP)
        before, packed, is_wary = self._size, value, self._is_wary
        if kind is list:
            self._size += len(value)
            if is_wary or not _NUMBERS.issuperset(map(type, value)):
                packed = [self._pack(item, depth + 1) for item in value]
        elif kind is dict and _has_text_keys(value, is_wary):
            self._size += sum(map(len, value))
            if is_wary or not ATOMS.issuperset(map(type, value.values())):
                packed = {key: self._pack(item, depth + 1) for key, item in value.items()}
            else:
                self._size += sum(map(length_hint, value.values()))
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
        self.is_exact &= form.is_exact(value)
        depth = 0 if form.is_leaf else depth + 1 - form.levels
        try:
            packed = self._pack(form.to_data(value), depth)
        except UnserializableValue as error:
            if form.fallback is None or str(error) in (_TOO_DEEP, _TOO_LARGE):
                raise
            self.is_exact = False
            packed = self._pack(form.fallback(value, self._can_pack), depth)
        return msgpack.Ext(TAGGED, self._encode([tag, packed]))

    def _can_pack(self, value: Any) -> bool:
        try:
            self._pack(value, 0)
        except UnserializableValue:
            return False
        return True


def _has_text_keys(value: dict[Any, Any], is_wary: bool) -> bool:
    return _TEXT.issuperset(map(type, value)) and not (is_wary and _is_odd("".join(value)))


def _is_odd(atom: Any) -> bool:
    if type(atom) is str:
        return not atom.isascii() and re.search("[\ud800-\udfff]", atom) is not None
    return type(atom) is int and not -(2**63) <= atom < 2**64
