"""Values as bytes, with their types.

The format is MessagePack, with three extension types. The first holds a tag, which names a class,
and that class's value as plain data. The second holds a whole value that has been encrypted. The
third holds a value twice: as it is, and as plain data for a reader that lacks its classes.

Decoding imports nothing that the data names, and calls no stored name: a class must already be
loaded, and be of a kind that `forms.py` knows.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, cast

from msgspec import msgpack

from asyncflow.core.copying import copy_on_use
from asyncflow.core.errors import StoreError, UndecodableValue, UnserializableValue
from asyncflow.core.values import ATOMS, Undecodable
from asyncflow.core.wording import describe
from asyncflow.graph.inputs import as_plain_data, without_values
from asyncflow.store.codec import classes, forms
from asyncflow.store.codec.forms import register_type
from asyncflow.store.codec.packing import LARGEST_VALUE, OR_PLAIN, SEALED, Packer
from asyncflow.store.sealing import Seal

__all__ = ["LARGEST_VALUE", "NOT_IMPORTED", "Codec", "read_openly", "register_type"]
NOT_IMPORTED = "is not imported, or not registered"


class Codec:
    def __init__(self, seal: Seal) -> None:
        self._seal = seal

    def encode(self, value: Any, *, is_secret: bool = False, levels: int = 0) -> tuple[bytes, Any]:
        """Its bytes, and the value as a resumed run would see it, which may be the value itself.

        One that holds a `SecretStr` is encrypted too. `levels` of it are ours, and do not count.
        """
        packer = Packer()
        data = packer.encode(value, -levels)
        try:
            # With the very classes that it came from, though their file may have been reloaded.
            twin = value if packer.is_exact else self._decode(data, classes.latest)
        except UndecodableValue as error:
            raise UnserializableValue(f"The value could not be read back, as {error}.") from None
        if is_secret or packer.has_secret:
            data = msgpack.encode(msgpack.Ext(SEALED, self._seal.close(data)))
        return data, twin

    def encode_for_others(self, value: Any, *, is_secret: bool = False) -> tuple[bytes, Any]:
        """The same for a signal or a message, whose receiver may have other classes."""
        data, twin = self.encode(value, is_secret=is_secret)
        if type(value) not in ATOMS:
            with suppress(UnserializableValue):
                plain, _ = self.encode(as_plain_data(value), is_secret=is_secret)
                if plain != data:
                    data = msgpack.encode(msgpack.Ext(OR_PLAIN, msgpack.encode([data, plain])))
        return data, twin

    def decode(self, data: bytes) -> Any:
        """The value, or an `Undecodable`."""
        try:
            return self._decode(data, classes.Loaded().__getitem__)
        except (UndecodableValue, StoreError, ValueError, TypeError, RecursionError) as error:
            return Undecodable(str(error).rstrip("."))

    def decode_list(self, data: bytes) -> Any:
        """The same for a run's inputs or a trigger, which format 1 encrypted within a dict."""
        if not isinstance(value := self.decode(data), dict):
            return value
        return self.decode(msgpack.encode(msgpack.Ext(SEALED, value["sealed"])))

    def _decode(self, data: bytes | memoryview, find: classes.Finder) -> Any:
        def unpack(code: int, data: memoryview) -> Any:
            if code == SEALED:
                return self._decode(self._seal.open(bytes(data)), find)
            if code == OR_PLAIN:
                return self._either(msgpack.decode(data), find)
            tag, plain = self._decode(data, find)
            if (form := forms.of_tag(tag, find)) is None:
                raise UndecodableValue(f"its class `{tag}` {NOT_IMPORTED}")
            try:
                value = form.from_data(plain)
            except Exception as error:
                raise UndecodableValue(f"it does not fit `{tag}` ({_problem(error)})") from None
            return copy_on_use(value, form.copy) if form.copy else value

        return msgpack.decode(data, ext_hook=unpack)

    def _either(self, both: list[bytes], find: classes.Finder) -> Any:
        exact, plain = both
        try:
            return self._decode(exact, find)
        except UndecodableValue as error:
            if not str(error).endswith(NOT_IMPORTED):
                raise
        return self._decode(plain, find)


def read_openly(data: bytes) -> Any:
    """As `Codec.decode`, for what a `Packer` has encoded, and so is not encrypted."""
    return Codec(cast(Seal, None)).decode(data)


def _problem(error: Any) -> str:
    if isinstance(error, UndecodableValue):
        return str(error)
    return without_values(error) if hasattr(error, "errors") else describe(error)
