"""Finding a sentinel's name, by which a worker gets its own. A copy would match nothing there."""

import sys
from collections.abc import Iterable, Iterator
from types import ModuleType

Place = tuple[ModuleType, str]
"""A module, and a dotted path in it."""


def is_sentinel(value: object) -> bool:
    """It has no state, so only its identity can matter."""
    kind = type(value)
    is_simple = kind.__bases__ == (object,) and "__dict__" in vars(kind) and not callable(value)
    return kind is object or (is_simple and not vars(value))


def homes_of(sentinel: object) -> list[ModuleType]:
    """The imported modules that may have defined it."""
    is_bare = type(sentinel) is object
    found = sys.modules.copy().values() if is_bare else [sys.modules.get(sentinel.__module__)]
    return [each for each in found if type(each) is ModuleType]


def sentinels_in(modules: Iterable[ModuleType]) -> dict[int, tuple[object, Place]]:
    """By id."""
    return {
        id(value): (value, (module, path))
        for module in modules
        for path, value in _members(module, module.__name__, "")
        if is_sentinel(value)
    }


def place_of(sentinel: object, modules: Iterable[ModuleType]) -> Place | None:
    for module in modules:
        for path, value in _members(module, module.__name__, ""):
            if value is sentinel:
                return module, path
    return None


def _members(owner: object, module: str, prefix: str) -> Iterator[tuple[str, object]]:
    """With those of the classes that it defines."""
    for name, value in list(vars(owner).items()):
        yield (path := f"{prefix}{name}"), value
        is_class = issubclass(type(value), type)
        if is_class and (vars(value).get("__module__"), value.__qualname__) == (module, path):
            yield from _members(value, module, f"{path}.")
