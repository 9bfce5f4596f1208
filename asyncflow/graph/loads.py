"""The project's modules as one load of a DAG's file saw them. A reload makes others beside them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG

T = TypeVar("T")
_SHARED = "__shared_modules__"
preferred: ContextVar[DAG | None] = ContextVar("asyncflow.load", default=None)
"""The DAG in whose modules to look first for a class that a value names."""


def note_shared(file: ModuleType, modules: dict[str, ModuleType]) -> None:
    """For a file that has no environment, and so shares the project's modules with others."""
    vars(file)[_SHARED] = modules


def modules_of(dag: DAG) -> Mapping[str, ModuleType]:
    if not (file := dag.module):
        return {}
    others = dag.environment.modules if dag.environment else vars(file).get(_SHARED, {})
    return ChainMap({file.__name__: file}, others)


def class_at(module: Any, path: str) -> type | None:
    for part in path.split("."):
        module = getattr(module, "__dict__", {}).get(part)
    return module if isinstance(module, type) else None


def class_among(modules: Mapping[str, ModuleType], kind: type[T]) -> type[T]:
    """Its namesake there. For a generic one such as `Page[Item]`, that may be just `Page`."""
    module, name = modules.get(kind.__module__), kind.__qualname__
    found = (class_at(module, each) for each in (name, name.partition("[")[0]))
    namesake: Any = next((each for each in found if each is not None), kind)
    return kind if issubclass(kind, namesake) else namesake


@contextmanager
def preferring(dag: DAG | None) -> Iterator[None]:
    token = preferred.set(dag)
    try:
        yield
    finally:
        preferred.reset(token)
