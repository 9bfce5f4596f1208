"""Where the user's own code is: for messages that point at it, and for workers."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec import Struct, structs

from asyncflow.core.blocking import may_block
from asyncflow.core.errors import Location

if TYPE_CHECKING:
    from pathlib import Path

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def stamp_of(file: str | Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        return (status := os.stat(file)).st_mtime_ns, status.st_size, status.st_ino
    return None


class ModuleText(Struct, frozen=True):
    path: str
    stamp: object
    text: bytes

    def is_edited(self) -> bool:
        return stamp_of(self.path) != self.stamp


class DagFile(Struct, frozen=True):
    """A file as it was when it built a DAG, so that a worker can build the same."""

    path: Path
    folder: Path
    text: bytes
    airflow_version: int | None
    variables: dict[str, str | None]
    """The Variables that it read while it loaded."""
    load: int
    """Tells this load from all others."""
    stands_in: bool = False
    """It was loaded where we stand in for Airflow: by the command, or by a `DagFolder`."""
    code: bytes = b""
    """Its text, compiled and marshalled, once it has loaded."""
    modules: dict[str, ModuleText] = {}
    """The project's modules as it loaded them. A worker gets those that were edited since."""

    def for_workers(self) -> DagFile:
        if self.modules:
            may_block()
        edited = {name: each for name, each in self.modules.copy().items() if each.is_edited()}
        return structs.replace(self, modules=edited)


def reads_as_it_loads(dag: Any) -> bool:
    """Whether the DAG's file reads Variables, a config file or the network at its top."""
    return bool(dag.file and dag.file.variables) or bool(
        dag.environment and dag.environment.reads_data
    )


class FileEnvironment:
    """What an Airflow file has to itself, where we stand in for Airflow."""

    _alive: WeakValueDictionary[int, FileEnvironment] = WeakValueDictionary()

    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}
        self.variables: Mapping[bytes, bytes | None] = {}
        """The environment variables that the file has set or unset."""
        self.imports: dict[str, None] = {}
        """Its imports of installed modules that can be preloaded: `module` or `module:name`."""
        self.reads_data = False
        """While it loaded, it read a file or the network, so another load may differ."""
        self.is_imposed = False
        self._alive[id(self)] = self

    @classmethod
    def all(cls) -> list[FileEnvironment]:
        """The latest first."""
        return [each for ref in reversed(cls._alive.valuerefs()) if (each := ref())]

    def module(self, name: str) -> ModuleType:
        """What the file would get if it imported that."""
        raise NotImplementedError

    def impose(self) -> None:
        """Apply it to the whole process, for tasks that run here."""
        raise NotImplementedError


def is_ours(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def is_built_in(definition: object) -> bool:
    """Whether a class or a function is ours."""
    return str(getattr(definition, "__module__", "")).startswith("asyncflow.")


def is_overridden(owner: object, method: str) -> bool:
    """Whether the method is a user's, or a provider's."""
    return not is_built_in(getattr(owner, method))


def caller() -> Location:
    """The innermost line outside asyncflow that led to this call."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)
