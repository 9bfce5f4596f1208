"""`@task` and its kin, which make a function into a factory of tasks."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from asyncflow.core.errors import ArgumentError, AsyncflowError
from asyncflow.core.wording import did_you_mean
from asyncflow.graph.arguments import unknown_argument
from asyncflow.graph.placeholders import XComArg
from asyncflow.graph.task import group_for, merged_defaults
from asyncflow.operators.bash import BashOperator
from asyncflow.operators.python import (
    BranchPythonOperator,
    CallsFunction,
    PythonOperator,
    ShortCircuitOperator,
)
from asyncflow.runtime.calls import call
from asyncflow.runtime.context import KEYS, Context
from asyncflow.runtime.rendering import Renderer
from asyncflow.runtime.signatures import signature_of

P = ParamSpec("P")
R = TypeVar("R")

_ARGUMENTS = ("op_args", "op_kwargs")


class DecoratedOperator(CallsFunction):
    """In our own dialect the function's arguments are values: no text in them is a template."""

    def render_fields(self, names: Iterable[str], context: Mapping[str, Any]) -> None:
        templates = self.dag_dialect.task_arguments_are_templates
        Renderer(self, context, templates=templates).render_fields(
            self, [n for n in names if n in _ARGUMENTS]
        )
        super().render_fields([name for name in names if name not in _ARGUMENTS], context)


class _PythonTask(DecoratedOperator, PythonOperator):
    custom_operator_name = "@task"
    stateless = True


class _BranchTask(DecoratedOperator, BranchPythonOperator):
    custom_operator_name = "@task.branch"


class _ShortCircuitTask(DecoratedOperator, ShortCircuitOperator):
    custom_operator_name = "@task.short_circuit"


class _BashTask(DecoratedOperator, BashOperator):
    custom_operator_name = "@task.bash"
    template_fields: Sequence[str] = (*CallsFunction.template_fields, "env", "cwd")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(bash_command=None, **kwargs)

    async def aexecute(self, context: Context) -> Any:
        command = await call(self.python_callable, *self.op_args, **self.determine_kwargs(context))
        if not isinstance(command, str) or not command.strip():
            raise AsyncflowError(f"A @task.bash function must return a command, not {command!r}.")
        self.bash_command = command
        if self.dag_dialect.task_arguments_are_templates:
            self.render_command(context)
        return await super().aexecute(context)


class TaskFactory(Generic[P, R]):
    """A decorated function. Calling it adds a task to the DAG and returns the task's output."""

    def __init__(
        self, function: Callable[P, R], operator: type[CallsFunction], options: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        """The undecorated function, for calling in a test."""
        self.operator_class = operator
        self.options = options
        self._name = getattr(function, "__name__", type(function).__name__)
        self._signature = signature_of(function)

    def override(self, **options: Any) -> TaskFactory[P, R]:
        """The same function, with other task arguments."""
        return TaskFactory(self.function, self.operator_class, self.options | options)

    def __call__(self, *args: Any, **kwargs: Any) -> XComArg:
        options = self._task_options()
        kwargs = self._checked_arguments(args, kwargs, options)
        task = self.operator_class(
            python_callable=self.function, op_args=args, op_kwargs=kwargs, **options
        )
        return task.output

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def _task_options(self) -> dict[str, Any]:
        options = {"task_id": self._name} | self.options
        if group := group_for(options):
            options["task_id"] = group.dag.ids.unused(group.prefix, options["task_id"])
        if options.get("multiple_outputs") is None:
            options.pop("multiple_outputs", None)
            if self._returns_mapping:
                options["multiple_outputs"] = True
        if self.function.__doc__:
            options.setdefault("doc_md", self.function.__doc__)
        return options

    @functools.cached_property
    def _returns_mapping(self) -> bool:
        annotation = self._signature.original.return_annotation
        if isinstance(annotation, str):
            try:
                annotation = eval(
                    annotation, getattr(inspect.unwrap(self.function), "__globals__", {})
                )
            except (NameError, AttributeError, TypeError):
                return False
        kind = typing.get_origin(annotation) or annotation
        return isinstance(kind, type) and issubclass(kind, Mapping)

    def _checked_arguments(
        self, args: Sequence[Any], kwargs: dict[str, Any], options: dict[str, Any]
    ) -> dict[str, Any]:
        """`kwargs` and what `default_args` adds, once the call is known to fit the function."""
        signature = self._signature
        if not signature.takes_any_keyword:
            for name in kwargs.keys() - signature.named:
                raise unknown_argument(f"The function `{self._name}`", name, signature.named)
        try:
            bound = signature.original.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"The call to `{self._name}` does not fit it: {error}.") from None
        unfilled = [name for name in signature.named if name not in bound]
        if not unfilled:
            return kwargs
        defaults = merged_defaults(options)
        group = group_for(options)
        context_keys = {*KEYS, *(group.dag.dialect.extra_context if group else ())}
        for name in unfilled:
            default = signature.original.parameters[name].default
            if name in context_keys:
                if default is not None and default is not inspect.Parameter.empty:
                    raise ArgumentError(
                        f"`{name}` is a context key, so `{self._name}` would never see the default "
                        "of that parameter. Rename it, or make the default None."
                    )
            elif name in defaults:
                kwargs[name] = defaults[name]
            elif default is inspect.Parameter.empty:
                hint = did_you_mean(name, context_keys, cutoff=0.8)
                raise ArgumentError(
                    f"The call to `{self._name}` lacks the argument `{name}`.{hint}"
                )
        return kwargs

    def __repr__(self) -> str:
        return f"<@task function {self._name}>"


class TaskDecorator:
    """Works bare, as `@task`, and with a task's arguments, as `@task(retries=2)`."""

    def __init__(self, operator: type[CallsFunction]) -> None:
        self._operator = operator

    @overload
    def __call__(self, python_callable: Callable[P, R], **options: Any) -> TaskFactory[P, R]: ...
    @overload
    def __call__(self, **options: Any) -> Callable[[Callable[P, R]], TaskFactory[P, R]]: ...
    def __call__(self, python_callable: Any = None, **options: Any) -> Any:
        if python_callable is None:
            return lambda function: TaskFactory(function, self._operator, options)
        if not callable(python_callable):
            raise ArgumentError(
                f"@task takes keywords only. Did you mean task_id={python_callable!r}?"
            )
        return TaskFactory(python_callable, self._operator, options)


class _TaskDecorators(TaskDecorator):
    python = TaskDecorator(_PythonTask)
    branch = TaskDecorator(_BranchTask)
    short_circuit = TaskDecorator(_ShortCircuitTask)
    bash = TaskDecorator(_BashTask)

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = did_you_mean(name, vars(type(self)))
            raise AttributeError(f"asyncflow has no decorator `@task.{name}`.{hint}")


task = _TaskDecorators(_PythonTask)
