"""Operators that call a Python function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from asyncflow.core.blocking import WouldBlock, quickly
from asyncflow.core.copying import isolate
from asyncflow.core.errors import ArgumentError
from asyncflow.operators.base import BaseAsyncOperator, BaseOperator
from asyncflow.operators.binding import Binding
from asyncflow.operators.branch import BranchMixIn, SkipMixin
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import call_blocking, without_blocking
from asyncflow.runtime.context import Context
from asyncflow.runtime.rendering import Renderer, is_constant
from asyncflow.runtime.signatures import Signature, signature_of

_Arguments = Callable[[Context], tuple[Sequence[Any], dict[str, Any]]]


class CallsFunction(BaseOperator):
    """The part that operators with a `python_callable` share."""

    template_fields: Sequence[str] = ("templates_dict", "op_args", "op_kwargs")
    python_callable: Callable[..., Any]
    _signature: Signature
    _checked_attributes = BaseOperator._checked_attributes | {"python_callable"}

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Sequence[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        templates_dict: dict[str, Any] | None = None,
        templates_exts: Sequence[str] | None = None,
        show_return_value_in_logs: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args = () if op_args is None else op_args
        self.op_kwargs = {} if op_kwargs is None else op_kwargs
        self.templates_dict = templates_dict
        if templates_exts:
            self.template_ext = templates_exts
        self.show_return_value_in_logs = show_return_value_in_logs

    def _checked_attribute(self, name: str, value: Any) -> Any:
        if name != "python_callable":
            return super()._checked_attribute(name, value)
        if not callable(value):
            raise ArgumentError(
                f"`python_callable` must be a function, not {value!r}. Do not call it."
            )
        vars(self)["_signature"] = signature_of(value)
        return value

    def is_field_constant(self, name: str) -> bool:
        if name == "op_kwargs" and type(self.op_kwargs) is dict:  # The function gets a new dict.
            return is_constant(tuple(self.op_kwargs.values()), self)
        if name == "op_args" and type(self.op_args) is list:  # And only the list's items.
            return is_constant(tuple(self.op_args), self)
        return super().is_field_constant(name)

    def required_resources(self) -> Collection[str]:
        if not self._signature.resources:
            return ()
        args = self.op_args if isinstance(self.op_args, Sequence) else ()
        kwargs = self.op_kwargs if isinstance(self.op_kwargs, Mapping) else {}
        return self._signature.unfilled_resources(args, kwargs).values()

    def named_arguments(self, context: Context) -> Mapping[str, Any]:
        bound = self._signature.original.bind(*self.op_args, **self.determine_kwargs(context))
        bound.apply_defaults()
        return bound.arguments | dict(self.op_kwargs)

    def determine_kwargs(self, context: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments: `op_kwargs`, and the context keys that it names."""
        return self._keywords(self.op_args, self.op_kwargs, context or {})

    def _keywords(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], context: Mapping[str, Any]
    ) -> dict[str, Any]:
        reserved = self.dag_dialect.context_names_are_reserved
        return self._signature.keywords(args, kwargs, context, reserved)

    def argument_renderer(self, context: Mapping[str, Any]) -> Renderer:
        return Renderer(self, context)


class PythonOperator(CallsFunction, BaseAsyncOperator):
    """Calls `python_callable`: an `async def` on the loop, any other in a thread."""

    ui_color = "#ffefeb"
    stateless = True

    @property
    def is_async(self) -> bool:
        overridden = type(self).execute_callable is not PythonOperator.execute_callable
        return self._signature.is_async and not overridden

    def execute(self, context: Context) -> Any:
        self.op_kwargs = self.determine_kwargs(context)
        return self.execute_callable()

    def execute_callable(self) -> Any:
        result = call_blocking(self.python_callable, *self.op_args, **self.op_kwargs)
        if self._signature.is_generator and (backend := current_try.get()):
            return backend.context["outlet_events"].drain(result)
        return result

    async def aexecute(self, context: Context) -> Any:
        return await _Call(self._arguments).make(self, context)

    def shared_method(self, has_templates: bool) -> Callable[..., Any] | None:
        is_patched = vars(self).keys() & {"execute", "execute_callable"}
        is_plain = self.templates_dict is None and not (is_patched or self._signature.is_generator)
        if not (self.stateless and is_plain):
            return None
        may_clash = self.op_args and self.dag_dialect.context_names_are_reserved
        is_filled = not may_clash and self._signature.is_filled_by(self.op_args, self.op_kwargs)
        if not has_templates:
            return PythonOperator._call_as_written if is_filled else _Call(self._arguments).make
        binding = Binding.of(self.op_args, self.op_kwargs, self.argument_renderer({}).is_constant)
        if binding is None:
            return _Call(self._rendered_arguments).make
        bound = binding.arguments
        return _Call(bound if is_filled else partial(self._with_context, bound)).make

    def _call_as_written(self, context: Context) -> Any:
        return self.python_callable(*self.op_args, **self.op_kwargs)

    def _with_context(
        self, given: _Arguments, context: Context
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        args, kwargs = given(context)
        return args, self._keywords(args, kwargs, context)

    def _arguments(self, context: Context) -> tuple[Sequence[Any], dict[str, Any]]:
        return self.op_args, self._keywords(self.op_args, self.op_kwargs, context)

    def _rendered_arguments(self, context: Context) -> tuple[Sequence[Any], dict[str, Any]]:
        render = self.argument_renderer(context).render
        args = render(isolate(self.op_args)) if self.op_args else ()
        kwargs = render(isolate(self.op_kwargs)) if self.op_kwargs else {}
        if (backend := current_try.get()) and backend.keeps_rendered:
            backend.keep_rendered({"op_args": args, "op_kwargs": kwargs})
        return args, self._keywords(args, kwargs, context)


class _Call:
    """A way to call a task's function that all its tries share."""

    __slots__ = ("_arguments",)

    def __init__(self, arguments: _Arguments) -> None:
        self._arguments = arguments

    def make(self, task: CallsFunction, context: Context) -> Any:
        """It is no coroutine, so that a waiting instance holds one frame less."""
        try:
            is_async, arguments = task._signature.is_async, self._arguments
            args, kwargs = quickly(arguments, context) if is_async else arguments(context)
        except WouldBlock:
            return self._make_later(task, context)
        return task.python_callable(*args, **kwargs)

    async def _make_later(self, task: CallsFunction, context: Context) -> Any:
        args, kwargs = await without_blocking(self._arguments, context)
        return await task.python_callable(*args, **kwargs)


class BranchPythonOperator(BranchMixIn, PythonOperator):
    """Follows the task or tasks whose ids the function returns, and skips its other downstreams."""

    def execute(self, context: Context) -> Any:
        return self.do_branch(context, super().execute(context))

    async def aexecute(self, context: Context) -> Any:
        return self.do_branch(context, await super().aexecute(context))


class ShortCircuitOperator(PythonOperator, SkipMixin):
    """If the function's result is false, skips all that lies below, or only the direct children."""

    def __init__(self, *, ignore_downstream_trigger_rules: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules

    def execute(self, context: Context) -> Any:
        return self._stop_unless(super().execute(context), context)

    async def aexecute(self, context: Context) -> Any:
        return self._stop_unless(await super().aexecute(context), context)

    def stand_in(self, context: Context, result: Any) -> Any:
        return self._stop_unless(result, context)

    def _stop_unless(self, condition: Any, context: Context) -> Any:
        if not condition:
            below = (
                self.get_flat_relatives()
                if self.ignore_downstream_trigger_rules
                else self.downstream_list
            )
            reason = f"short circuit `{self.task_id}` returned {condition!r}"
            self.log.info("Stopping here, as the condition is %r.", condition)
            self._skip_tasks(context["ti"], [t for t in below if not t.is_teardown], reason)
        return condition
