"""Telling from the names that it uses whether code takes something that it must give back."""

import gc
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from asyncflow.runtime.project_files import is_installed

_BORROWING = frozenset(
    {"acquire", "checkout", "getconn"}
    | {"aclose", "checkin", "cleanup", "close", "disconnect", "put", "put_nowait", "putconn"}
    | {"release", "unlock"}
    | {"NamedTemporaryFile", "TemporaryDirectory", "TemporaryFile", "mkdtemp", "mkstemp"}
)
_MOST_SEARCHED = 200


def borrows(frame: FrameType) -> bool:
    """In its own code, or in the project's functions that it may call. A called task is none."""
    seen = {frame.f_code}
    pending = [(frame.f_code, frame.f_globals, [*frame.f_locals.values()])]
    for code, scope, held in pending:
        if not _BORROWING.isdisjoint(names := set(_names_in(code))):
            return True
        for value in *held, *map(scope.get, names):
            for each in _functions_of(value, names):
                if each.__code__ not in seen and len(seen) < _MOST_SEARCHED:
                    seen.add(each.__code__)
                    pending.append((each.__code__, each.__globals__, _enclosed_by(each)))
    return False


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if type(inner) is CodeType else ()


def _enclosed_by(function: FunctionType) -> list[Any]:
    return [each for cell in function.__closure__ or () for each in gc.get_referents(cell)]


def _functions_of(value: Any, names: set[str]) -> Iterator[FunctionType]:
    """Itself, or those of its members that have one of the names. No code of its own is run."""
    kind = type(value)
    if kind is FunctionType or kind is MethodType:
        members = [value]
    elif kind is ModuleType:
        members = [*map(vars(value).get, names)]
    else:
        owners = (value if issubclass(kind, type) else kind).__mro__
        members = [vars(owner).get(name) for owner in owners for name in (*names, "__init__")]
    for each in members:
        each = each.__func__ if type(each) in (MethodType, classmethod, staticmethod) else each
        if type(each) is FunctionType and not is_installed(each.__code__.co_filename):
            yield each
