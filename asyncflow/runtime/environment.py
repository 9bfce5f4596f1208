"""The process's environment, working folder and import path, without DAG files' changes."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Self

from msgspec import Struct

from asyncflow.graph.source import FileEnvironment
from asyncflow.runtime.backend import current_try

Changes = Mapping[bytes, bytes | None]
"""`None` unsets a variable."""


def variables_now() -> dict[bytes, bytes]:
    """Not a copy. Decoding `os.environ` for each command would add a tenth to its cost."""
    return os.environ._data  # type: ignore[attr-defined,no-any-return]


def change_variables(changes: Changes) -> None:
    for name, value in changes.items():
        os.environb.pop(name, None) if value is None else os.environb.update({name: value})
    if b"TZ" in changes:
        time.tzset()


def difference(before: Mapping[bytes, bytes], after: Mapping[bytes, bytes]) -> Changes:
    return {name: after.get(name) for name, _ in before.items() ^ after.items()}


class Setting(Struct, frozen=True):
    variables: dict[bytes, bytes]
    folder: str
    import_path: list[str]

    @classmethod
    def now(cls) -> Self:
        return cls(dict(variables_now()), os.getcwd(), list(sys.path))

    def restore(self) -> None:
        if variables_now() != self.variables:
            change_variables(difference(variables_now(), self.variables))
        sys.path[:] = self.import_path
        with suppress(OSError):
            os.chdir(self.folder)


class _Process:
    before_load: Setting | None = None
    """Set while a file loads. That file's changes will be undone."""
    imposed: dict[bytes, tuple[bytes | None, bytes | None]] = {}
    """What files have set for tasks that run in this process, and what was there before."""
    imposed_path: set[str] = set()


process = _Process()


def impose(changes: Changes, import_path: Iterable[str]) -> None:
    """Record a file's lasting changes to this process, so that workers do not inherit them."""
    for name, value in changes.items():
        process.imposed[name] = value, process.imposed.get(name, (0, variables_now().get(name)))[1]
    process.imposed_path.update(set(import_path) - set(sys.path))


def own_setting() -> Setting:
    """What a worker starts from."""
    setting = process.before_load or Setting.now()
    if not (process.imposed or process.imposed_path):
        return setting
    given = setting.variables
    undone = {name: was for name, (now, was) in process.imposed.items() if given.get(name) == now}
    path = [entry for entry in setting.import_path if entry not in process.imposed_path]
    return Setting(_changed(given, undone), setting.folder, path)


def python_environment() -> dict[bytes, bytes]:
    """For a new Python, so that it finds asyncflow and whatever this one can import."""
    setting = own_setting()
    path = [*filter(None, setting.import_path), __file__.rsplit(os.sep, 3)[0]]
    return setting.variables | {b"PYTHONPATH": os.fsencode(os.pathsep.join(path))}


def _changed(variables: dict[bytes, bytes], changes: Changes) -> dict[bytes, bytes]:
    return {name: value for name, value in {**variables, **changes}.items() if value is not None}


def file_environment() -> FileEnvironment | None:
    """The environment of the running try's DAG file."""
    return backend.run.dag.environment if (backend := current_try.get()) else None


def _as_seen() -> dict[bytes, bytes]:
    """The variables as the running try sees them, or outside a try as they are."""
    if current_try.get() is None:
        return variables_now()
    variables = before.variables if (before := process.before_load) else variables_now()
    own = file_environment()
    return _changed(variables, own.variables) if own and not own.is_imposed else variables


def getenv(name: str) -> str | None:
    value = _as_seen().get(name.encode(errors="backslashreplace"))
    return None if value is None else os.fsdecode(value)


def environment() -> dict[str, str]:
    """A copy, for a command."""
    return _decoded(tuple(_as_seen().items())).copy()


@lru_cache(maxsize=1)
def _decoded(pairs: tuple[tuple[bytes, bytes], ...]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
