"""The base of Airflow's notifiers: callbacks with templated fields."""

import copy
from collections import ChainMap
from collections.abc import Generator, MutableMapping, Sequence
from typing import Any, Self

from asyncflow.graph.dag import DAG
from asyncflow.operators.base import EmptyOperator
from asyncflow.runtime.calls import block_on
from asyncflow.runtime.context import get_current_context
from asyncflow.runtime.log import LoggingMixin
from asyncflow.runtime.rendering import Renderer

_Context = MutableMapping[str, Any]


def _dummy_task() -> EmptyOperator:
    return EmptyOperator(task_id="notifier", dag=DAG("notifier", auto_register=False))


class BaseNotifier(LoggingMixin):
    """Subclass it and write `notify` or `async_notify`."""

    template_fields: Sequence[str] = ()
    template_ext: Sequence[str] = ()
    context: _Context | None = None

    def __init__(self, context: _Context | None = None) -> None:
        self.context = context

    def notify(self, context: _Context) -> None:
        block_on(self.async_notify(context))

    async def async_notify(self, context: _Context) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define `notify` or `async_notify`.")

    def __call__(self, context: _Context) -> None:
        self._rendered(context).notify(context)

    def __await__(self) -> Generator[Any, None, None]:
        context = self.context or get_current_context()
        return self._rendered(context).async_notify(context).__await__()

    def _rendered(self, context: _Context) -> Self:
        """A copy, because one notifier serves many tasks and runs."""
        twin = copy.copy(self)
        if self.template_fields:
            task = copy.copy(context.get("task") or _dummy_task())  # A deadline alert has none.
            vars(task)["template_ext"] = self.template_ext
            fields = {name: getattr(self, name, None) for name in self.template_fields}
            Renderer(task, ChainMap(fields, context)).render_fields(twin, self.template_fields)
        return twin
