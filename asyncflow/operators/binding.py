"""The arguments of a task that only passes values along, worked out once for all its tries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from asyncflow.graph.inputs import RunInput
from asyncflow.graph.outputs import XComArg
from asyncflow.runtime.backend import Backend, Source
from asyncflow.runtime.log import abbreviated


class Binding:
    """Each argument is a constant, another task's result, or a part of the run's input."""

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._args, self._kwargs = args, kwargs
        self._open: list[tuple[Any, Any]] = [
            (place, value if type(value) is RunInput else value.operator.task_id)
            for place, value in (*enumerate(args), *kwargs.items())
            if type(value) in (XComArg, RunInput)
        ]

    @classmethod
    def of(cls, args: Any, kwargs: Any, is_constant: Callable[[Any], bool]) -> Binding | None:
        """`None` if some argument needs rendering."""
        if not (type(args) in (tuple, list) and type(kwargs) is dict):
            return None
        for value in (*args, *kwargs.values()):
            is_result = type(value) is XComArg and value.is_one_result
            if not (is_result or type(value) is RunInput or is_constant(value)):
                return None
        return cls(args, kwargs)

    def arguments(self, backend: Backend) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = [*self._args], {**self._kwargs}
        for place, source in self._open:
            value = (
                backend.result_of(source)
                if type(source) is str
                else source.resolve(backend.context)
            )
            if type(place) is int:
                args[place] = value
            else:
                kwargs[place] = value
        if backend.keeps_rendered:
            shown = {"op_args": type(self._args)(args), "op_kwargs": kwargs}  # type: ignore[call-arg]
            backend.keep_rendered(shown, self._sources)
        return args, kwargs

    @cached_property
    def _sources(self) -> list[Source]:
        def source(keyword: str, value: Any) -> Source:
            if type(value) is XComArg:
                return keyword, "result", value.operator.task_id
            if type(value) is RunInput:
                return keyword, "input", ".".join(value._path)
            return keyword, "text", abbreviated(value)

        return [source(*each) for each in (*(("", a) for a in self._args), *self._kwargs.items())]
