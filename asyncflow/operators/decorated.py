"""The operators behind `@task.sensor` and `@task.bash`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asyncflow.core.errors import AsyncflowError
from asyncflow.graph.params import NOTSET
from asyncflow.operators.base import by_dialect
from asyncflow.operators.bash import BashOperator
from asyncflow.operators.decorators import DecoratedOperator
from asyncflow.operators.python import CallsFunction
from asyncflow.operators.sensors import PythonSensor
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import call, without_blocking
from asyncflow.runtime.context import Context
from asyncflow.runtime.rendering import templated_values

_OF_ARGUMENTS = {"op_args": "py", "op_kwargs": "py"}


class DecoratedSensorOperator(DecoratedOperator, PythonSensor):
    custom_operator_name = "@task.sensor"
    template_fields: Sequence[str] = by_dialect(CallsFunction.template_fields)
    template_fields_renderers = _OF_ARGUMENTS


class _BashDecoratedOperator(DecoratedOperator, BashOperator):
    custom_operator_name = "@task.bash"
    template_fields: Sequence[str] = by_dialect(
        (*CallsFunction.template_fields, *BashOperator.template_fields)
    )
    template_fields_renderers = _OF_ARGUMENTS | BashOperator.template_fields_renderers
    overwrite_rtif_after_execution = _has_list_of_args = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(bash_command=NOTSET, **kwargs)

    async def aexecute(self, context: Context) -> Any:
        kwargs = await without_blocking(self.determine_kwargs, context)
        command = await call(self.python_callable, *self.op_args, **kwargs)
        if not isinstance(command, str) or not command.strip():
            raise AsyncflowError(f"A @task.bash function must return a command, not {command!r}.")
        self.bash_command = command
        if self.dag_dialect.task_arguments_are_templates:
            await without_blocking(self.render_command, context)
        if self.owns_try() and (backend := current_try.get()) and backend.keeps_rendered:
            await without_blocking(backend.keep_rendered, templated_values(self))
        return await super().aexecute(context)
