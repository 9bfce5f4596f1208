"""Operators that call a Python function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from asyncflow.core.blocking import WouldBlock, quickly
from asyncflow.core.copying import isolate
from asyncflow.core.errors import ArgumentError
from asyncflow.graph.placeholders import CallArgument
from asyncflow.operators.base import BaseAsyncOperator, BaseOperator
from asyncflow.operators.binding import Binding
from asyncflow.operators.branch import BranchMixIn, SkipMixin
from asyncflow.operators.yielding import adrain, drain
from asyncflow.runtime.backend import Backend, current_try
from asyncflow.runtime.calls import call_blocking, without_blocking
from asyncflow.runtime.context import Context
from asyncflow.runtime.rendering import Renderer, is_constant
from asyncflow.runtime.signatures import Signature, signature_of

_Arguments = tuple[Sequence[Any], Mapping[str, Any]]


class CallsFunction(BaseOperator):
    """The part that operators with a `python_callable` share."""

    template_fields: Sequence[str] = ("templates_dict", "op_args", "op_kwargs")
    python_callable: Callable[..., Any]
    _signature: Signature
    _has_list_of_args = False
    """If it is given none, as some of Airflow's operators have."""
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
        if self._has_list_of_args and type(self.op_args) is tuple and not self.op_args:
            self.op_args = []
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
        if not self._signature.resources or isinstance(self.op_args, CallArgument):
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
        dialect = self.dag_dialect
        found = self._signature.keywords(args, kwargs, context, dialect.context_names_are_reserved)
        if kwargs and dialect.keywords_join_context and type(context) is Context:
            context.update({name: kwargs[name] for name in kwargs if name not in context})
        return found

    def argument_renderer(self, context: Mapping[str, Any]) -> Renderer:
        return Renderer(self, context)


class PythonOperator(CallsFunction, BaseAsyncOperator):
    """Calls `python_callable`: an `async def` on the loop, any other in a thread."""

    template_fields_renderers = {"templates_dict": "json", "op_args": "py", "op_kwargs": "py"}
    shallow_copy_attrs: Collection[str] = ("python_callable", "op_kwargs")
    ui_color = BLUE = "#ffefeb"
    stateless = True

    @property
    def is_async(self) -> bool:
        overridden = type(self).execute_callable is not PythonOperator.execute_callable
        return (self._signature.is_async or self._signature.is_async_generator) and not overridden

    @property
    def yields_items(self) -> bool:
        is_ours = self.stateless and self.dag_dialect.generators_are_streams
        return is_ours and self._signature.is_generator

    def execute(self, context: Context) -> Any:
        self.op_kwargs = self.determine_kwargs(context)
        return self.execute_callable()

    def execute_callable(self) -> Any:
        result = call_blocking(self.python_callable, *self.op_args, **self.op_kwargs)
        if self._signature.is_generator and (backend := current_try.get()):
            if self._signature.is_async_generator:
                return backend.on_loop(adrain(result, backend, self.yields_items))
            return drain(result, backend, self.yields_items)
        return result

    async def aexecute(self, context: Context) -> Any:
        kwargs = await without_blocking(self.determine_kwargs, context)
        result = self.python_callable(*self.op_args, **kwargs)
        if self._signature.is_async_generator and (backend := current_try.get()):
            return await adrain(result, backend, self.yields_items)
        return await result

    def shared_method(self, has_templates: bool) -> Callable[[Backend], Any] | None:
        is_patched = "execute" in vars(self) or "execute_callable" in vars(self)
        is_plain = self.templates_dict is None and not (is_patched or self._signature.is_generator)
        if not (self.stateless and is_plain):
            return None
        if isinstance(self.op_args, CallArgument):
            return _Call(self, self._as_called, True).make
        needs_context = (self.op_args and self.dag_dialect.context_names_are_reserved) or (
            self.op_kwargs and self.dag_dialect.keywords_join_context
        )
        is_filled = not needs_context and self._signature.is_filled_by(self.op_args, self.op_kwargs)
        if not has_templates:
            return self._call_as_written if is_filled else _Call(self, self._as_written, False).make
        binding = Binding.of(self.op_args, self.op_kwargs, self.argument_renderer({}).is_constant)
        return _Call(self, binding.arguments if binding else self._rendered, is_filled).make

    def _call_as_written(self, backend: Backend) -> Any:
        return self.python_callable(*self.op_args, **self.op_kwargs)

    def _as_called(self, backend: Backend) -> _Arguments:
        args, kwargs = backend.own_item()
        if backend.keeps_rendered:
            backend.keep_rendered({"op_args": args, "op_kwargs": kwargs})
        if kwargs or len(args) != len(self._signature.named) or self._signature.takes_any_keyword:
            kwargs = self._keywords(args, kwargs, backend.context)
        return args, kwargs

    def _as_written(self, backend: Backend) -> _Arguments:
        return self.op_args, self.op_kwargs

    def _rendered(self, backend: Backend) -> _Arguments:
        render = self.argument_renderer(backend.context).render
        args = render(isolate(self.op_args)) if self.op_args else ()
        kwargs = render(isolate(self.op_kwargs)) if self.op_kwargs else {}
        if backend.keeps_rendered:
            backend.keep_rendered({"op_args": args, "op_kwargs": kwargs})
        return args, kwargs


class _Call:
    """A way to call a task's function that all its tries share."""

    __slots__ = ("_given", "_is_async", "_is_filled", "_task")

    def __init__(
        self, task: CallsFunction, given: Callable[[Backend], _Arguments], is_filled: bool
    ) -> None:
        self._task, self._given, self._is_filled = task, given, is_filled
        self._is_async = task._signature.is_async

    def make(self, backend: Backend) -> Any:
        """Not a coroutine itself, which saves a frame in each waiting instance."""
        arguments = self._given if self._is_filled else self._with_context
        try:
            args, kwargs = quickly(arguments, backend) if self._is_async else arguments(backend)
        except WouldBlock:
            return self._make_later(partial(arguments, backend), backend)
        return self._task.python_callable(*args, **kwargs)

    async def _make_later(self, arguments: Callable[[], _Arguments], backend: Backend) -> Any:
        args, kwargs = await backend.off_loop(arguments)
        return await self._task.python_callable(*args, **kwargs)

    def _with_context(self, backend: Backend) -> _Arguments:
        args, kwargs = self._given(backend)
        return args, self._task._keywords(args, kwargs, backend.context)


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
