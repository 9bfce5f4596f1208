"""The tags by which a store knows classes, and finding a loaded class by its tag."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from asyncflow.graph.loads import class_at, modules_of, preferred
from asyncflow.graph.source import FileEnvironment
from asyncflow.runtime.backend import current_try

Finder = Callable[[str], type | None]
_met: dict[str, type] = {}
"""The class last seen for each tag. It stands in while its module is being reloaded."""
note, latest = _met.__setitem__, _met.get


def tag_of(kind: type) -> str:
    return f"{_module_name(kind.__module__)}:{kind.__qualname__}"


def _module_name(name: str) -> str:
    """A DAG file's module is named after its path, which a deploy may change."""
    return re.sub(r"^dag_file_[0-9a-f]{8}_", "dag_file_", name)


def _names_of(module_name: str) -> list[str]:
    """The reverse of that, the last to be imported first. A client may `import` a DAG's file."""
    if not module_name.startswith("dag_file_"):
        return [module_name]
    # From a copy, as another thread may be importing.
    stem = module_name.removeprefix("dag_file_")
    names = [name for name in reversed(list(sys.modules)) if name.endswith(stem)]
    loads = [name for name in names if _module_name(name) == module_name]
    return loads + [name for name in names if name.rpartition(".")[2] == stem]


def _modules_named(name: str) -> Iterator[Any]:
    """The modules of that name, the likeliest first. Each Airflow file has its own copy."""
    yield sys.modules.get(name)
    yield from (each.modules.get(name) for each in FileEnvironment.all())


def _of_own_load(module_name: str, path: str) -> type | None:
    """A run may be of an older version than the one whose modules are now imported."""
    dag = preferred.get() or (backend.run.dag if (backend := current_try.get()) else None)
    if not (dag and dag.module):
        return None
    is_file = module_name == _module_name(dag.module.__name__)
    return class_at(dag.module if is_file else modules_of(dag).get(module_name), path)


def loaded(tag: str) -> type | None:
    module_name, _, path = tag.partition(":")
    if (own := _of_own_load(module_name, path)) is not None:
        return own
    met = _met.get(tag)
    for name in [met.__module__] if met else _names_of(module_name):
        for module in _modules_named(name):
            if (found := class_at(module, path)) is not None:
                return found
    origin = loaded(tag.partition("[")[0]) if met and "[" in tag else None
    is_outdated = met and origin and not issubclass(met, origin)  # Such as `Page[Item]`.
    return None if is_outdated else met


class Loaded(dict[str, type | None]):
    """For one value, which may have many objects of a class."""

    def __missing__(self, tag: str) -> type | None:
        return self.setdefault(tag, loaded(tag))
