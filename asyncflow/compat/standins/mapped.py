"""A mapped task as Airflow's users see it: its classes, and its `partial_kwargs`."""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from types import MappingProxyType
from typing import Any

from asyncflow.graph.expansion import MappedArgument
from asyncflow.graph.options import TaskOptions
from asyncflow.graph.task import Task
from asyncflow.operators import mapped


class _AnyMappedTask(type):
    """Here a mapped task may be of any class."""

    def __instancecheck__(cls, task: object) -> bool:
        is_meant = cls is MappedOperator or not isinstance(task, mapped.MappedOperator)
        return isinstance(task, Task) and task.is_mapped and is_meant


class MappedOperator(mapped.MappedOperator, metaclass=_AnyMappedTask):
    pass


class DecoratedMappedOperator(MappedOperator):
    pass


class Options(MutableMapping[str, Any]):
    """A task's attributes, as a dict."""

    names = frozenset(TaskOptions.__annotations__)

    def __init__(self, task: Task) -> None:
        self._task: Any = task

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        return getattr(self._task, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._task, name, value)

    def __delitem__(self, name: str) -> None:
        vars(self._task).pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class PartialKwargs(ChainMap[str, Any]):
    """An option is set on the task, and any other argument among those for its operators."""

    def __setitem__(self, name: str, value: Any) -> None:
        options, arguments, _ = self.maps
        (options if name in options else arguments)[name] = value


class DecoratedKwargs(Options):
    """Those of a mapped `@task`, which lack the options that it was not given."""

    names = Options.names | {"python_callable", "op_args", "op_kwargs"}

    def __contains__(self, name: object) -> bool:
        is_given = vars(self._task).get(str(name)) not in (None, [], {})
        return name in self.names and (is_given or name not in Options.names)

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name] if name in self.names else default

    def __getitem__(self, name: str) -> Any:
        if name != "op_kwargs":
            return [] if name == "op_args" else super().__getitem__(name)
        given = self._task.op_kwargs
        fixed = given if isinstance(given, dict) else given._default
        return MappingProxyType({k: v for k, v in fixed.items() if not _is_mapped(v)})

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "op_kwargs":
            if isinstance(given := self._task.op_kwargs, dict):
                value = {**value, **{k: v for k, v in given.items() if _is_mapped(v)}}
            else:
                value = self._task._expansion.all_arguments(value)
        super().__setitem__(name, value)


def _is_mapped(value: object) -> bool:
    return isinstance(value, MappedArgument)
