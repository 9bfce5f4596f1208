"""What tells whether a Pydantic class has changed since a value of it was stored."""

import dis
import re
from collections.abc import Iterable, Iterator
from inspect import unwrap
from json import loads
from types import CodeType
from typing import Any, NamedTuple
from zlib import crc32

_OF_THIS_PROCESS = re.compile(r" at 0x[0-9a-f]+|(?<=dag_file_)[0-9a-f]{8}_")
_NOT_VALIDATION = frozenset({"serialization", "metadata", "default", "default_factory", "cls"})


class Stamp(NamedTuple):
    """Two checksums. It is stored as one number."""

    fields: int
    validators: int
    """Zero if it has none."""

    @classmethod
    def of(cls, fields: Iterable[object], validators: Iterable[Any]) -> "Stamp":
        own = (unwrap(each) for each in validators if each and not _only_checks(each))
        return cls(_checksum(fields), _checksum({part for each in own for part in _parts(each)}))

    @classmethod
    def read(cls, number: int) -> "Stamp":
        return cls(*divmod(number, 2**32))

    def as_number(self) -> int:
        return self.fields * 2**32 + self.validators


def _checksum(parts: Iterable[object]) -> int:
    return crc32("\n".join(sorted(_OF_THIS_PROCESS.sub("", ascii(p)) for p in parts)).encode())


def _only_checks(function: Any) -> bool:
    """Pydantic's own validators change nothing, except decoders such as that of `Base64Bytes`."""
    is_pydantics = str(getattr(function, "__module__", "")).startswith("pydantic")
    return is_pydantics and not getattr(function, "__qualname__", "").startswith("Encoded")


def functions_in(schema: Any) -> Iterator[Any]:
    """The validators of a core schema, and of the models within it."""
    if isinstance(schema, dict):
        is_node = isinstance(schema.get("type"), str)  # Or else its keys are fields' names.
        yield from [loads] if is_node and schema["type"] == "json" else ()
        for key, part in schema.items():
            if not (is_node and key in _NOT_VALIDATION):
                yield from [part] if key == "function" and callable(part) else functions_in(part)
    elif isinstance(schema, list | tuple):
        for part in schema:
            yield from functions_in(part)


def _parts(function: Any) -> Iterator[object]:
    name = getattr(function, "__qualname__", type(function).__qualname__)
    yield name
    if function is not loads and (code := getattr(function, "__code__", None)):
        yield from ((name, word) for word in _words(code))


def _words(code: CodeType) -> Iterator[object]:
    """Its names, constants and operators. Unlike its bytecode, they outlast a version of Python."""
    yield from code.co_names
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _words(step.argval)
        elif step.opname == "BINARY_OP" and step.argrepr != "[]":
            yield step.argrepr
        elif step.opname.endswith(("_CONST", "_SMALL_INT", "COMPARE_OP")):
            yield from [step.argval] if isinstance(step.argval, str | int | float) else ()
