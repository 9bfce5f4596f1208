"""The tags by which a store knows classes, and finding a loaded class by its tag."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from asyncflow.graph.source import FileEnvironment
from asyncflow.runtime.environment import file_environment

Finder = Callable[[str], type | None]
_met: dict[str, type] = {}
"""The class last seen for each tag. It stands in while its module is being reloaded."""
note, latest = _met.__setitem__, _met.get


def tag_of(kind: type) -> str:
    return f"{_module_name(kind.__module__)}:{kind.__qualname__}"


def _module_name(name: str) -> str:
    """A DAG file's module is named after its path, which a deploy may change."""
    if not name.startswith("dag_file_"):  # Each module's name comes here for each value read.
        return name
    return re.sub(r"^dag_file_[0-9a-f]{8}_", "dag_file_", name)


def _modules_named(name: str) -> Iterator[Any]:
    """The modules of that name, the likeliest first. Each Airflow file has its own copy."""
    if own := FileEnvironment.preferred.get() or file_environment():
        yield own.modules.get(name)
    yield sys.modules.get(name)
    yield from (each.modules.get(name) for each in FileEnvironment.all())


def loaded(tag: str) -> type | None:
    module_name, _, path = tag.partition(":")
    names = (  # From a copy, as another thread may be importing.
        [name for name in list(sys.modules) if _module_name(name) == module_name]
        if module_name.startswith("dag_file_")
        else [module_name]
    )
    met = _met.get(tag)
    for name in reversed(names):
        for found in _modules_named(name):
            for part in path.split("."):
                found = getattr(found, "__dict__", {}).get(part)
            if isinstance(found, type) and not (met and met.__module__ != name):
                return found
    origin = loaded(tag.partition("[")[0]) if met and "[" in tag else None
    is_outdated = met and origin and not issubclass(met, origin)  # Such as `Page[Item]`.
    return None if is_outdated else met
