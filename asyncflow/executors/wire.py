"""Pickling values, errors and DAGs between an engine and its own workers. None of it is stored."""

from __future__ import annotations

import marshal
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from io import BytesIO
from itertools import count
from operator import attrgetter
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType, TracebackType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle

from asyncflow.core.enums import member_named, name_of
from asyncflow.core.errors import UnserializableValue
from asyncflow.core.values import ATOMS, attributes_of, filled, is_dataclass
from asyncflow.core.wording import describe
from asyncflow.executors.local import ENDS
from asyncflow.executors.sentinels import Place, homes_of, is_sentinel, place_of, sentinels_in
from asyncflow.graph.dag import DAG, top_of
from asyncflow.graph.group import TaskGroup
from asyncflow.graph.source import FileEnvironment
from asyncflow.graph.task import Task
from asyncflow.operators.decorators import TaskFactory
from asyncflow.runtime.project_files import is_of_a_library
from asyncflow.runtime.run_info import RunInfo

shared: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""The wires and classes that both sides have, by name."""
_lent: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_borrowed: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_numbers = count()
CACHED: Any = type(lru_cache(repr))

_STRUCTURE = frozenset(
    {"task_dict", "task_group", "task_group_dict", "children", "parent_group", "mapped_group"}
    | {"dag", "_dag", "upstream_task_ids", "downstream_task_ids", "trigger_rule", "tags"}
    | {"start_date", "end_date", "retry_delay"}
)
CALLBACKS = frozenset(ENDS.values())
_ARGUMENTS = ("default_args", "_fixed", "_instance_defaults")


def share(value: object) -> str:
    shared[name := str(next(_numbers))] = value
    return name


def _shared(name: str) -> Any:
    return shared[name]


def _dag_of(name: str) -> Any:
    return shared[name].dag


def _member_of(name: str, key: str) -> Any:
    wire, (module, _, path) = shared[name], key.partition(":")
    if key not in wire.classes and (own := wire.own_modules.get(module)):
        return attrgetter(path)(own)
    if key not in wire.classes and wire.environment:
        return attrgetter(path)(wire.environment.module(module))
    return wire.classes.get(key) or resolve_name(key)


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return lru_cache(**options)(function)


def _task_of(dag: DAG, task_id: str) -> Task:
    return dag.task_dict[task_id]


def _function_of(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name).function


def _made(kind: type, state: dict[str, Any]) -> tuple[Any, ...]:
    return object.__new__, (kind,), state


def _is_beyond_tblib(kind: Any) -> bool:
    """An error that is frozen, or has slots."""
    is_frozen = is_dataclass(kind) and kind.__dataclass_params__.frozen
    return bool(is_frozen or getattr(kind, "__slots__", ()))


def _error(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    return filled(kind.__new__(kind, *args), attributes)


def _outline(part: DAG | TaskGroup | Task) -> tuple[Any, ...]:
    """Its place in the graph and its simplest settings, without any of a user's code."""
    kind = next(kind for kind in (DAG, TaskGroup, Task) if isinstance(part, kind))
    state = {k: v for k, v in vars(part).items() if type(v) in ATOMS or k in _STRUCTURE}
    if isinstance(part, Task) and part.is_mapped:
        state["_expansion"] = True
    return _made(kind, state)


def _whole(part: DAG | TaskGroup | Task, stays: frozenset[str]) -> tuple[Any, ...]:
    def lighter(state: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in state.items() if name not in stays}

    state = lighter(vars(part))
    return _made(type(part), state | {k: lighter(state[k]) for k in _ARGUMENTS if k in state})


def _key_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _classes_in(dag: DAG) -> dict[str, type]:
    """The project's classes as the DAG's file saw them. They may have been reloaded since."""
    dag = top_of(dag)
    if not (dag.file and dag.module):
        return {}
    folder = str(dag.file.folder)

    def is_own(module: object) -> bool:
        return isinstance(module, ModuleType) and str(vars(module).get("__file__")).startswith(
            folder
        )

    modules = [*filter(is_own, vars(dag.module).values()), dag.module]
    return {
        _key_of(kind): kind
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and is_own(sys.modules.get(each.__module__, module))
        for kind in _with_nested(each)
    }


def _with_nested(kind: type) -> Iterator[type]:
    yield kind
    for name, each in vars(kind).items():
        if isinstance(each, type) and each.__qualname__ == f"{kind.__qualname__}.{name}":
            yield from _with_nested(each)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """For one value."""

    stays = CALLBACKS | {
        *("retry_policy", "plan", "templates", "parent_dag", "file", "module", "environment")
    }
    """The attributes that only the engine uses, which need not be picklable."""

    def __init__(self, wire: Wire, whole: frozenset[str] | None) -> None:
        self._file, self._wire, self._whole = BytesIO(), wire, whole
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self.lent: dict[str, type] = {}

    def dumps(self, value: Any) -> bytes:
        try:
            self.dump((value, self.lent))  # The second is filled as the first is written.
        except Exception as error:
            raise UnserializableValue(
                f"A value cannot pass between the engine and a worker: {describe(error)}"
            ) from None
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name from tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, DAG | TaskGroup | Task):
            return self._of_graph(value)
        if isinstance(value, CACHED) and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, RunInfo):
            return self._of_run(value)
        if isinstance(value, BaseException) and _is_beyond_tblib(type(value)):
            attributes = attributes_of(value) | {"__cause__": value.__cause__}
            return _error, (type(value), value.args, attributes)
        if isinstance(value, BaseException | TracebackType):
            from tblib.pickling_support import pickle_exception, pickle_traceback

            is_error = isinstance(value, BaseException)
            return pickle_exception(value) if is_error else pickle_traceback(value)
        if isinstance(value, Enum) and (name := name_of(value)):
            return member_named, (type(value), name)  # Its value may be a sentinel.
        if is_sentinel(value):
            return self._of_sentinel(value)
        return NotImplemented

    def _of_sentinel(self, value: object) -> Any:
        if self._wire.is_engines:
            place = place_of(value, self.shared_modules(homes_of(value)))
        else:  # A global that a try has set would be missing elsewhere.
            _, place = self._wire.sentinels.get(id(value), (None, None))
            place = place or place_of(value, filter(is_of_a_library, homes_of(value)))
        if not place or not self._wire.dag:
            return NotImplemented
        if self._whole is None:
            return _member_of, (self._wire.name, f"{place[0].__name__}:{place[1]}")
        return attrgetter(place[1]), place[:1]

    def shared_modules(self, among: Iterable[ModuleType]) -> Iterable[ModuleType]:
        """Those that a worker imports. The globals of the others cross with their functions."""
        by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        yield from self._wire.own_modules.values() if self._whole is None else ()
        for each in among:
            name = each.__name__
            is_imported = each.__spec__ and not name.startswith("dag_file_")
            if is_imported and by_value.isdisjoint({name, name.partition(".")[0]}):
                yield each

    def _of_class(self, kind: type) -> Any:
        """A class received by value goes back by name, or its copy would replace the real one."""
        wire, key = self._wire, _key_of(kind)
        if self._whole is None and (key in wire.classes or wire.is_own_by_name(kind)):
            return _member_of, (wire.name, key)
        if kind in _borrowed:
            return _shared, (_borrowed[kind],)
        reduced = super().reducer_override(kind)
        if reduced is NotImplemented:
            return reduced
        if "__msgspec_cache__" in vars(kind):  # Checking an input leaves it. It cannot be pickled.
            reduced[2][0].pop("__msgspec_cache__", None)
        if wire.is_engines and kind.__module__ != "builtins":
            if kind not in _lent:
                _lent[kind] = share(kind)
            self.lent[_lent[kind]] = kind
        return reduced

    def _of_function(self, function: FunctionType) -> Any:
        """A module's `@task` is imported like its other functions, with the module's globals."""
        module, name = function.__module__, function.__qualname__
        factory = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        is_imported = module != "__main__" and (
            module not in cloudpickle.list_registry_pickle_by_value()
        )
        if is_imported and isinstance(factory, TaskFactory) and factory.function is function:
            return _function_of, (module, name)
        return super().reducer_override(function)

    def _of_graph(self, part: DAG | TaskGroup | Task) -> Any:
        is_task = isinstance(part, Task)
        dag = part if isinstance(part, DAG) else vars(part).get("_dag" if is_task else "dag")
        if dag is None or (isinstance(part, Task) and not part._is_definition):
            return NotImplemented
        if dag is not self._wire.dag:
            return _outline(part)
        if self._whole is not None:
            is_left_out = isinstance(part, Task) and part.task_id not in self._whole
            return _outline(part) if is_left_out else _whole(part, self.stays)
        if isinstance(part, Task):
            return _task_of, (dag, part.task_id)
        return (_dag_of, (self._wire.name,)) if part is dag else _outline(part)

    def _of_run(self, run: RunInfo) -> Any:
        state = vars(run) | {"secrets": run.secrets, "resources": {}}
        state.pop("_shelf", None)
        state.pop("_scope", None)
        if run.dag is not self._wire.dag:  # An outline has no timetable, nor the input's class.
            state |= {"data_interval": run.data_interval, "input": None}
        return _made(RunInfo, state)


class Wire:
    """For one DAG, which both sides know by `name`. Any other DAG crosses as an outline."""

    def __init__(self, dag: DAG | None = None, name: str = "", *, is_engines: bool = False) -> None:
        self.dag, self.is_engines = dag, is_engines
        self.classes = _classes_in(dag) if dag else {}
        self.environment = dag.environment if dag else None
        self.sentinels: dict[int, tuple[object, Place]] = {}
        self.name = share(self) if is_engines else name

    @property
    def own_modules(self) -> dict[str, ModuleType]:
        """Those of the DAG's file, and the file itself."""
        file = self.dag.module if self.dag else None
        own = *(self.environment.modules.values() if self.environment else ()), file
        return {each.__name__: each for each in own if each}

    def note_sentinels(self) -> None:
        """In a worker, before any try's code has run."""
        self.sentinels = self.sentinels or sentinels_in(self.own_modules.values())

    def is_own_by_name(self, kind: type) -> bool:
        """Whether it is of a project's module, of which each side has its own copy."""
        module = self.environment and self.environment.modules.get(kind.__module__)
        top, name = kind.__qualname__.partition(".")[0], kind.__qualname__
        return bool(module) and hasattr(module, top) and "<locals>" not in name

    def dumps(self, value: Any, whole: frozenset[str] | None = None) -> bytes:
        """With `whole`, the DAG itself crosses, with the code of these tasks."""
        return Pickler(self, whole).dumps(value)

    def dumps_each(self, values: Mapping[str, Any]) -> dict[str, bytes]:
        """Pickle each value by itself, and leave out those that fail."""
        pickled = {}
        for name, value in values.items():
            with suppress(UnserializableValue):
                pickled[name] = self.dumps(value)
        return pickled


class _Unpickler(pickle.Unpickler):
    environment: FileEnvironment

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("dag_file_") or module == "__main__":
            return super().find_class(module, name)
        return attrgetter(name)(self.environment.module(module))


def loads(data: bytes, environment: FileEnvironment | None = None) -> Any:
    """With the `environment` of a file, names are those of that file's own modules."""
    try:
        if environment:
            (unpickler := _Unpickler(BytesIO(data))).environment = environment
        value, lent = unpickler.load() if environment else pickle.loads(data)
    except Exception as error:
        raise UnserializableValue(
            f"A value cannot pass between the engine and a worker: {describe(error)}"
        ) from error
    for name, kind in lent.items():
        _borrowed[kind] = name
    return value


def loads_each(
    pickled: Mapping[str, bytes], environment: FileEnvironment | None = None
) -> dict[str, Any]:
    values = {}
    for name, data in pickled.items():
        with suppress(UnserializableValue):
            values[name] = loads(data, environment)
    return values
