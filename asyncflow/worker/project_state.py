"""What an isolated try has changed in its project's code, for its next poke or its callbacks.

In Airflow those share the try's process. Here a poke has a new one, and so has the callback of a
try that was killed. So the changes go with the try.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from importlib import import_module
from itertools import takewhile
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

from asyncflow.core.errors import UnserializableValue
from asyncflow.core.values import ATOMS
from asyncflow.executors.wire import Wire, loads
from asyncflow.graph.source import is_built_in
from asyncflow.operators.base import BaseOperator
from asyncflow.runtime.environment import change_variables, difference, variables_now
from asyncflow.runtime.project_files import is_projects

_LARGEST = 10_000_000
_OF_CLASSES = ATOMS | {list, dict, set}  # Anything else there may be a library's machinery.
_OF_ONE_LOAD = str, int, float, date, PurePath, UUID
"""Values of these types are carried even if unchanged, since the next load may give others."""
_Place = tuple[str, ...]
"""The name of a module, or none for the task, and then the way to a variable."""


class ProjectState:
    """Make it before the try's code runs. It covers the values that can be pickled."""

    def __init__(self, task: BaseOperator, wire: Wire, carried: bytes, last_ahead: str) -> None:
        """`last_ahead` names the last module that was imported before the file.

        To look at earlier ones would copy the memory that this process shares with its server.
        """
        self._task, self._wire, self._last_ahead = task, wire, last_ahead
        variables, changed = _unpacked(carried)
        self._variables = dict(variables_now())
        change_variables(variables)
        for module in {place[0] for place in changed} - {""}:
            with suppress(ImportError):
                import_module(module)
        loaded = {at: v for at, v in self._values().items() if not isinstance(v, _OF_ONE_LOAD)}
        self._as_loaded = self._pickled(loaded)
        for place, (owner, name) in self._owners().items():
            if place in changed:
                _put(owner, name, changed[place])

    def changes(self) -> bytes:
        values = self._values()
        places = [
            at for at, data in self._pickled(values).items() if data != self._as_loaded.get(at)
        ]
        variables = difference(self._variables, variables_now())
        changed = {place: values[place] for place in places}
        return self._wire.dumps((variables, changed)) if variables or changed else b""

    def would_lose_an_iterator(self) -> bool:
        """Only iterators matter. Other unpicklable values, such as clients, can be made again."""
        iterators = {at: v for at, v in self._values().items() if isinstance(v, Iterator)}
        return len(self._pickled(iterators)) < len(iterators)

    def _owners(self) -> dict[_Place, tuple[Any, str]]:
        given = self._task.given_arguments().items()
        roots: dict[_Place, Any] = {("", name): each for name, each in given if _is_own(each)}
        for name in list(takewhile(self._last_ahead.__ne__, reversed(sys.modules))):
            module = sys.modules.get(name)
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.endswith(".py") and is_projects(file):
                roots[name,] = module
        return {
            place: (owner, name)
            for start, root in roots.items()
            for place, owner, name in _variables_in(root, start, ())
        }

    def _values(self) -> dict[_Place, Any]:
        return {place: getattr(*where) for place, where in self._owners().items()}

    def _pickled(self, values: dict[_Place, Any]) -> dict[_Place, bytes]:
        found = {}
        for place, value in values.items():
            with suppress(UnserializableValue, TypeError):
                if sys.getsizeof(value) < _LARGEST > len(data := self._wire.dumps(value)):
                    found[place] = data
        return found


def _unpacked(carried: bytes) -> Any:
    with suppress(UnserializableValue):
        return loads(carried) if carried else ({}, {})
    return {}, {}


def _is_own(code: Any) -> bool:
    """Whether it is a function or a class of the project's."""
    if type(code) is FunctionType:
        return is_projects(code.__code__.co_filename)
    module = sys.modules.get(code.__module__) if issubclass(type(code), type) else None
    return bool(file := getattr(module, "__file__", None)) and is_projects(str(file))


def _variables_in(
    owner: Any, place: _Place, within: tuple[int, ...]
) -> Iterator[tuple[_Place, Any, str]]:
    """The variables of a module, class or function, and of the functions and classes in it."""
    found = [(n, owner, n, v) for n, v in vars(owner).items() if not n.startswith("__")]
    if type(owner) is FunctionType:
        found.append(("defaults", owner, "__defaults__", owner.__defaults__))
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is empty.
                found.append((name, cell, "cell_contents", cell.cell_contents))
    for label, holder, name, value in found:
        if _is_own(value):
            is_imported = type(owner) is ModuleType and value.__module__ != owner.__name__
            if not (is_imported or id(value) in within):
                yield from _variables_in(value, (*place, label), (*within, id(value)))
        elif type(value) in _OF_CLASSES or (_is_data(value) and not isinstance(owner, type)):
            yield (*place, label), holder, name


def _is_data(value: Any) -> bool:
    kind = type(value)
    is_code = callable(value) or hasattr(kind, "__get__") or kind is ModuleType
    return not (is_code or is_built_in(kind))


def _put(owner: Any, name: str, value: Any) -> None:
    """In place if it can be, as other objects may hold the same one."""
    old = getattr(owner, name)
    if type(old) is type(value) is list:
        old[:] = value
    elif type(old) is type(value) and type(old) in (dict, set):
        old.clear()
        old.update(value)
    elif not (type(old) is type(value) and isinstance(old, _OF_ONE_LOAD) and old == value):
        setattr(owner, name, value)
