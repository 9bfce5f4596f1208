"""Sending a run's own tasks to a worker in which their file has built others.

That follows a change of a Variable or a config file. The worker has executed the same text, so the
tasks cross without their modules, and use the worker's classes and globals.
"""

from collections.abc import Iterable
from functools import WRAPPER_ASSIGNMENTS
from hashlib import sha256
from importlib import import_module
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from asyncflow.executors.wire import CACHED, CALLBACKS, Pickler, Wire
from asyncflow.graph.dag import DAG
from asyncflow.graph.loads import class_at, modules_of, preferred

_OF_A_FUNCTION = *WRAPPER_ASSIGNMENTS, "__defaults__", "__dict__", "__kwdefaults__"


def shape_of(dag: DAG) -> bytes:
    """A digest of its tasks' ids and edges."""
    edges = sorted((task.task_id, sorted(task.upstream_task_ids)) for task in dag.tasks)
    return sha256(ascii(edges).encode()).digest()


def dumps_beside_file(wire: Wire, dag: DAG) -> bytes:
    return _BesideFile(wire, dag).dumps(dag)


class _BesideFile(Pickler):
    stays = Pickler.stays - CALLBACKS

    def __init__(self, wire: Wire, dag: DAG) -> None:
        super().__init__(wire, frozenset(dag.task_dict))
        self._modules = wire.own_modules

    def shared_modules(self, among: Iterable[ModuleType]) -> Iterable[ModuleType]:
        return *self._modules.values(), *super().shared_modules(among)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            # Not by name, as a loop may have defined it once for each task.
            module = self._modules.get(value.__globals__.get("__name__", ""))
            if module and vars(module) is value.__globals__:
                made = _function_in, (module, value.__code__)
                attributes = {name: getattr(value, name) for name in _OF_A_FUNCTION}
                return *made, (attributes, value.__closure__ or ()), None, None, _fill_function
        elif isinstance(value, ModuleType):
            if self._modules.get(value.__name__) is value:
                return _own_module, (value.__name__,)
        elif isinstance(value, type | CACHED):
            module, name = self._modules.get(value.__module__), getattr(value, "__qualname__", "")
            if module and vars(module).get(name) is value:
                return getattr, (module, name)
            if class_at(module, name) is value:  # A nested one.
                return class_at, (module, name)
        return super().reducer_override(value)


def _own_module(name: str) -> ModuleType:
    """A warm worker may have another copy of it in `sys.modules`."""
    dag = preferred.get()
    return (modules_of(dag).get(name) if dag else None) or import_module(name)


def _function_in(module: ModuleType, code: CodeType) -> FunctionType:
    return FunctionType(code, vars(module), closure=tuple(CellType() for _ in code.co_freevars))


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], list[CellType]]) -> None:
    attributes, cells = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for own, cell in zip(function.__closure__ or (), cells, strict=True):
        if cell != CellType():
            own.cell_contents = cell.cell_contents
