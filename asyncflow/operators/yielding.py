"""Running a task's function that yields."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any

from asyncflow.core.copying import isolate
from asyncflow.graph.assets import Metadata
from asyncflow.runtime.backend import Backend
from asyncflow.runtime.log import task_logger


class _Yields:
    """Routes yielded values: to the stream or, for a mapped or called task, into its result."""

    def __init__(self, backend: Backend, are_items: bool) -> None:
        self._backend, self._are_items = backend, are_items
        self._listed: list[Any] | None = [] if are_items and not backend.streams else None

    def is_for_the_stream(self, value: Any) -> bool:
        if isinstance(value, Metadata):
            self._backend.context["outlet_events"].take(value)
        elif not self._are_items:
            task_logger.warning(
                "A yielded %s is no Metadata, and is ignored.", type(value).__name__
            )
        elif self._listed is None:
            return True
        else:
            self._listed.append(isolate(value))
            self._backend.context.has_loose_items = True
        return False

    def result(self, returned: Any) -> Any:
        return self._listed if self._listed or returned is None else returned


def drain(generator: Generator[Any, None, Any], backend: Backend, are_items: bool) -> Any:
    yields = _Yields(backend, are_items)
    with closing(generator):
        while True:
            try:
                value = next(generator)
            except StopIteration as end:
                return yields.result(end.value)
            if yields.is_for_the_stream(value):
                backend.on_loop(backend.put_item(value))


async def adrain(generator: AsyncGenerator[Any, None], backend: Backend, are_items: bool) -> Any:
    yields = _Yields(backend, are_items)
    async with aclosing(generator):
        async for value in generator:
            if yields.is_for_the_stream(value):
                await backend.put_item(value)
    return yields.result(None)
