"""Telling from the names that it uses whether code takes something that it must give back."""

import gc
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from asyncflow.core.caches import cached_by_code
from asyncflow.graph.source import is_built_in
from asyncflow.runtime.project_files import is_installed

_TEMPORARY = {"NamedTemporaryFile", "TemporaryDirectory", "TemporaryFile", "mkdtemp", "mkstemp"}
_MAKERS_OF_FILES = {("tempfile", name) for name in _TEMPORARY}
_BORROWING = frozenset(
    {"acquire", "checkout", "getconn", *_TEMPORARY}
    | {"aclose", "checkin", "cleanup", "close", "disconnect", "put", "put_nowait", "putconn"}
    | {"release", "rmdir", "rmtree", "unlink", "unlock"}
)
_MAKING = "__init__", "__post_init__", "__call__", "__dataclass_fields__", "__pydantic_fields__"
_MOST_FUNCTIONS, _MOST_PARTS = 200, 100


def borrows(frame: FrameType) -> bool:
    """In its own code, or in the project's functions that it may call. A called task is none."""
    held = frame.f_locals.values()
    own = [each if issubclass(type(each), type | FunctionType) else type(each) for each in held]
    key = frozenset(each.__code__ if type(each) is FunctionType else _name_of(each) for each in own)
    if key not in (known := _verdicts(frame.f_code)):
        known[key] = _search(frame, own)
    return known[key]


@cached_by_code
def _verdicts(code: CodeType) -> dict[object, bool]:
    """Many runs wait in the same code, so it is searched once for the classes that it holds."""
    return {}


def _search(frame: FrameType, own: list[Any]) -> bool:
    seen, pending = {frame.f_code}, [(frame.f_code, frame.f_globals, own)]
    for code, scope, held in islice(pending, _MOST_FUNCTIONS):
        if not _BORROWING.isdisjoint(names := set(_names_in(code))):
            return True
        for value in *held, *map(scope.get, names):
            for each in _callables_in(value, names):
                if _name_of(each) in _MAKERS_OF_FILES:
                    return True
                if _is_projects(each) and each.__code__ not in seen:
                    seen.add(each.__code__)
                    pending.append((each.__code__, each.__globals__, [*(each.__closure__ or ())]))
    return False


def _name_of(definition: Any) -> tuple[object, str]:
    return getattr(definition, "__module__", None), definition.__qualname__


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if type(inner) is CodeType else ()


def _is_projects(function: object) -> bool:
    return type(function) is FunctionType and not is_installed(function.__code__.co_filename)


def _callables_in(value: object, names: set[str]) -> Iterator[Any]:
    """The functions and classes that using it may call, as a `partial` or a property does."""
    parts, seen = [value], {id(value)}
    for each in islice(parts, _MOST_PARTS):
        if issubclass(type(each), type | FunctionType):
            yield each
        for inner in islice(_parts_of(each, names), _MOST_PARTS):
            if gc.is_tracked(inner) and id(inner) not in seen:
                seen.add(id(inner))
                parts.append(inner)


def _parts_of(value: Any, names: set[str]) -> Iterable[object]:
    """Of a module or a class, only what has one of the names, or makes an object. None is run."""
    kind = type(value)
    if kind is FunctionType or is_built_in(value if issubclass(kind, type) else kind):
        return ()
    if kind is ModuleType:
        return map(vars(value).get, names)
    if issubclass(kind, type):
        return (vars(base).get(name) for base in value.__mro__ for name in (*names, *_MAKING))
    return kind, *gc.get_referents(value)
