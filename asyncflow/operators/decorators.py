"""`@task` and its variants, which make a function into a factory of tasks."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from types import MethodType
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, overload

from asyncflow.core.errors import ArgumentError
from asyncflow.core.extensions import EXTENSIONS
from asyncflow.core.rules import TriggerRule
from asyncflow.core.wording import did_you_mean
from asyncflow.graph.arguments import unknown_argument
from asyncflow.graph.dag import DAG
from asyncflow.graph.expansion import Expansion, KeywordsExpansion, ProductExpansion
from asyncflow.graph.outputs import XComArg
from asyncflow.graph.placeholders import CallArgument
from asyncflow.graph.task import group_for, merged_defaults
from asyncflow.operators.python import (
    BranchPythonOperator,
    CallsFunction,
    PythonOperator,
    ShortCircuitOperator,
)
from asyncflow.runtime.backend import CallKey, calling_try
from asyncflow.runtime.context import KEYS, keys_of
from asyncflow.runtime.rendering import Renderer
from asyncflow.runtime.signatures import signature_of

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")

_ARGUMENTS = ("op_args", "op_kwargs")
_IN_ENGINE = {"limit", "cache", "retry_policy", "dag", "task_group"} | {
    f"on_{end}_callback" for end in ("success", "failure", "retry", "skipped")
}
_OF_A_CALL: dict[str, Any] = {"do_xcom_push": True, "trigger_rule": "all_success"} | dict.fromkeys(
    ("depends_on_past", "wait_for_downstream", "is_setup", "is_teardown"), False
)


class DecoratedOperator(CallsFunction):
    """In our own dialect the function's arguments are values: no text in them is a template."""

    shallow_copy_attrs: Collection[str] = ("python_callable",)

    def argument_renderer(self, context: Mapping[str, Any]) -> Renderer:
        return Renderer(self, context, templates=self.dag_dialect.task_arguments_are_templates)

    def render_fields(
        self, names: Iterable[str], context: Mapping[str, Any], jinja_env: Any
    ) -> None:
        self.argument_renderer(context).render_fields(self, _ARGUMENTS)
        if others := [n for n in names if n not in _ARGUMENTS and getattr(self, n) is not None]:
            super().render_fields(others, context, jinja_env)


class _PythonDecoratedOperator(DecoratedOperator, PythonOperator):
    custom_operator_name = "@task"
    stateless = True


class _BranchPythonDecoratedOperator(DecoratedOperator, BranchPythonOperator):
    custom_operator_name = "@task.branch"


class _ShortCircuitDecoratedOperator(DecoratedOperator, ShortCircuitOperator):
    custom_operator_name = "@task.short_circuit"


def _refuse_formatted_placeholders(arguments: Iterable[Any], options: Mapping[str, Any]) -> None:
    """An f-string makes a template of an output or a param, which our dialect would not render."""
    for text in (
        argument for argument in arguments if isinstance(argument, str) and "{{" in argument
    ):
        group = group_for(options)
        if (
            group
            and not group.dag.dialect.task_arguments_are_templates
            and any(t in text for t in group.dag.formatted)
        ):
            raise ArgumentError(
                "An output or a param has no value until the DAG runs, so it cannot be formatted "
                "into a @task's argument. Pass it as an argument of its own."
            )


class TaskFactory(Generic[P, R]):
    """A decorated function. Calling it adds a task to the DAG and returns the task's output."""

    is_built_in = False
    names: ClassVar[set[str]] = set()
    """The task ids of every factory made so far."""

    def __init__(
        self,
        function: Callable[P, R],
        operator: type[CallsFunction],
        options: dict[str, Any],
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        """The undecorated function, for calling in a test."""
        self.operator_class = operator
        self.options = options
        self._fixed = dict(fixed or {})
        self._name = getattr(function, "__name__", type(function).__name__)
        self._signature = signature_of(function)
        self.names.add(self.task_id)

    @property
    def task_id(self) -> str:
        return str(self.options.get("task_id", self._name))

    def override(self, **options: Any) -> TaskFactory[P, R]:
        """The same function, with other task arguments."""
        return TaskFactory(self.function, self.operator_class, self.options | options, self._fixed)

    @overload
    def __call__(
        self: TaskFactory[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> XComArg[T]: ...
    @overload
    def __call__(
        self: TaskFactory[P, AsyncIterator[T]], *args: P.args, **kwargs: P.kwargs
    ) -> XComArg[list[T]]: ...
    @overload
    def __call__(
        self: TaskFactory[P, Iterator[T]], *args: P.args, **kwargs: P.kwargs
    ) -> XComArg[list[T]]: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> XComArg[R]: ...
    def __call__(self, *args: Any, **kwargs: Any) -> XComArg:
        options = self._task_options()
        keywords = self._checked_arguments(args, self._fixed | kwargs, options)
        task = self.operator_class(
            python_callable=self.function, op_args=args, op_kwargs=keywords, **options
        )
        if self.function.__doc__:
            self._document(task)
        return task.output

    @overload
    def call(
        self: TaskFactory[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def call(
        self: TaskFactory[P, AsyncIterator[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, list[T]]: ...
    @overload
    def call(
        self: TaskFactory[P, Iterator[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, list[T]]: ...
    @overload
    def call(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    def call(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """In an `async def` task: run it as an instance of the same run, and give its result.

        A later try of the caller gets that result again. It raises `CallFailed` if the call fails.
        """
        return calling_try(self._name, ".call").call(self, args, kwargs, None)

    def keyed(self, key: Any) -> KeyedCall[P, R]:
        """Identify a call by this key, for when its arguments may differ from try to try."""
        return KeyedCall(self, key)

    def bare(self) -> TaskFactory[P, R]:
        """A copy for a worker, without the engine-only options, which may not be picklable."""
        options = {name: value for name, value in self.options.items() if name not in _IN_ENGINE}
        return TaskFactory(self.function, self.operator_class, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskFactory, (self.function, self.operator_class, self.options, self._fixed)

    def task_for_calls(self, dag: DAG, task_id: str) -> CallsFunction:
        """The task behind `.call`. It has the DAG's defaults, but is not in its graph."""
        scratch = DAG(dag.dag_id, auto_register=False)
        scratch.dialect = dag.dialect
        scratch.default_args = {} if self.is_built_in else dag.default_args
        options = {name: value for name, value in self.options.items() if name != "task_group"}
        options |= _OF_A_CALL | {"task_id": task_id, "dag": scratch}
        arguments: dict[str, Any] = {"op_args": CallArgument(0), "op_kwargs": CallArgument(1)}
        task = self.operator_class(python_callable=self.function, **arguments, **options)
        vars(task).update(_dag=dag, task_group=dag.task_group)
        return task

    def keywords_of_call(self, dag: DAG, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The keywords that `partial` and `default_args` add. Raises if the call does not fit."""
        options = {} if self.is_built_in else {"dag": dag}
        whole = self._checked_arguments(args, self._fixed | kwargs, options)
        return {name: value for name, value in whole.items() if name not in kwargs}

    def partial(self, **kwargs: Any) -> TaskFactory[..., R]:
        """The arguments that are the same for every instance of `expand`."""
        return TaskFactory(self.function, self.operator_class, self.options, self._fixed | kwargs)

    @overload
    def expand(self: TaskFactory[P, Coroutine[Any, Any, T]], **kwargs: Any) -> XComArg[list[T]]: ...
    @overload
    def expand(self: TaskFactory[P, AsyncIterator[T]], **kwargs: Any) -> XComArg[list[list[T]]]: ...
    @overload
    def expand(self: TaskFactory[P, Iterator[T]], **kwargs: Any) -> XComArg[list[list[T]]]: ...
    @overload
    def expand(self, **kwargs: Any) -> XComArg[list[R]]: ...
    def expand(self, **kwargs: Any) -> XComArg:
        """An instance for each item of a list, dict or output, or for each combination."""
        expansion = ProductExpansion(kwargs, self._fixed)
        mapped = {name: expansion.argument(name) for name in kwargs}
        options = self._task_options()
        return self._mapped(
            expansion, self._checked_arguments((), self._fixed | mapped, options), options
        )

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> XComArg:
        """An instance for each dict of arguments. Unless `strict`, those may override `partial`."""
        options = self._task_options()
        expansion = KeywordsExpansion(kwargs, self._fixed if strict else {})
        defaults = {k: v for k, v in merged_defaults(options).items() if k in self._signature.named}
        return self._mapped(expansion, expansion.all_arguments(defaults | self._fixed), options)

    def _mapped(self, expansion: Expansion, kwargs: Any, options: dict[str, Any]) -> XComArg:
        task = self.operator_class(python_callable=self.function, op_kwargs=kwargs, **options)
        task.expand_over(expansion)
        if self.function.__doc__ and not task.dag_dialect.is_airflow:
            self._document(task)
        return task.output

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _task_options(self) -> dict[str, Any]:
        options = {"task_id": self._name} | self.options
        if group := group_for(options):
            options["task_id"] = group.dag.ids.unused(group.id_prefix, options["task_id"])
        if options.get("multiple_outputs") is None:
            options.pop("multiple_outputs", None)
            if self._returns_mapping:
                options["multiple_outputs"] = True
        return options

    def _document(self, task: CallsFunction) -> None:
        """The docstring serves unless the task has other docs, its own or from `default_args`."""
        if not (task.doc or task.doc_md or task.doc_json or task.doc_rst or task.doc_yaml):
            vars(task)["doc_md"] = self.function.__doc__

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
        _refuse_formatted_placeholders((*args, *kwargs.values()), options)
        if len(args) <= len(signature.positional) and signature.is_filled_by(args, kwargs):
            return kwargs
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
        context_keys = keys_of(group.dag) if group else KEYS
        for name in unfilled:
            default = signature.original.parameters[name].default
            default = inspect.Parameter.empty if name in signature.from_context else default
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


class KeyedCall(Generic[P, R]):
    def __init__(self, factory: TaskFactory[P, R], key: Any) -> None:
        self._factory, self._key = factory, key

    @overload
    def call(
        self: KeyedCall[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def call(
        self: KeyedCall[P, AsyncIterator[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, list[T]]: ...
    @overload
    def call(
        self: KeyedCall[P, Iterator[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, list[T]]: ...
    @overload
    def call(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    def call(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        backend = calling_try(self._factory.task_id, ".call")
        return backend.call(self._factory, args, kwargs, CallKey(self._key))


class TaskDecorator:
    """Works bare, as `@task`, and with a task's arguments, as `@task(retries=2)`."""

    def __init__(self, operator: type[CallsFunction], **defaults: Any) -> None:
        self._operator = operator
        self._defaults = defaults

    @overload
    def __call__(self, python_callable: Callable[P, R], **options: Any) -> TaskFactory[P, R]: ...
    @overload
    def __call__(self, **options: Any) -> Callable[[Callable[P, R]], TaskFactory[P, R]]: ...
    def __call__(self, python_callable: Any = None, **options: Any) -> Any:
        options = self._defaults | options
        if python_callable is None:
            return lambda function: TaskFactory(function, self._operator, options)
        if not callable(python_callable):
            raise ArgumentError(
                f"@task takes keywords only. Did you mean task_id={python_callable!r}?"
            )
        return TaskFactory(python_callable, self._operator, options)


class TaskDecorators(TaskDecorator):
    def __init__(self, **defaults: Any) -> None:
        super().__init__(_PythonDecoratedOperator, **defaults)
        self.python = TaskDecorator(_PythonDecoratedOperator, **defaults)
        self.branch = TaskDecorator(_BranchPythonDecoratedOperator, **defaults)
        self.short_circuit = TaskDecorator(_ShortCircuitDecoratedOperator, **defaults)

    @property
    def bash(self) -> TaskDecorator:
        from asyncflow.operators.decorated import _BashDecoratedOperator

        return TaskDecorator(_BashDecoratedOperator, **self._defaults)

    @property
    def virtualenv(self) -> TaskDecorator:
        from asyncflow.operators.isolated.operators import _PythonVirtualenvDecoratedOperator

        return TaskDecorator(_PythonVirtualenvDecoratedOperator, **self._defaults)

    @property
    def external_python(self) -> TaskDecorator:
        from asyncflow.operators.isolated.operators import _PythonExternalDecoratedOperator

        return TaskDecorator(_PythonExternalDecoratedOperator, **self._defaults)

    @property
    def branch_virtualenv(self) -> TaskDecorator:
        from asyncflow.operators.isolated.operators import _BranchPythonVirtualenvDecoratedOperator

        return TaskDecorator(_BranchPythonVirtualenvDecoratedOperator, **self._defaults)

    @property
    def branch_external_python(self) -> TaskDecorator:
        from asyncflow.operators.isolated.operators import _BranchExternalPythonDecoratedOperator

        return TaskDecorator(_BranchExternalPythonDecoratedOperator, **self._defaults)

    @property
    def run_if(self) -> Callable[..., Callable[[TaskFactory[P, R]], TaskFactory[P, R]]]:
        from asyncflow.operators.conditions import run_if

        return run_if

    @property
    def skip_if(self) -> Callable[..., Callable[[TaskFactory[P, R]], TaskFactory[P, R]]]:
        from asyncflow.operators.conditions import skip_if

        return skip_if

    @property
    def sensor(self) -> TaskDecorator:
        from asyncflow.operators.decorated import DecoratedSensorOperator

        return TaskDecorator(DecoratedSensorOperator, **self._defaults)

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            for find in () if name.startswith("_") else EXTENSIONS["decorators"]:
                if found := find(name):
                    return functools.partial(found, **self._defaults)
            hint = did_you_mean(name, dir(self))
            raise AttributeError(f"asyncflow has no decorator `@task.{name}`.{hint}")


task = TaskDecorators()


def _marked(function: Any, **marks: Any) -> TaskFactory[Any, Any]:
    from asyncflow.graph.group_decorator import GroupFactory

    if isinstance(function, GroupFactory):
        raise ArgumentError("A task group cannot be a setup, a teardown or a result.")
    return (function if isinstance(function, TaskFactory) else task(function)).override(**marks)


def setup(function: Callable[P, Any]) -> TaskFactory[P, Any]:
    """Make a function, or a `@task`, a setup."""
    return _marked(function, is_setup=True)


@overload
def teardown(function: Callable[P, Any], /) -> TaskFactory[P, Any]: ...
@overload
def teardown(
    *, on_failure_fail_dagrun: bool = False
) -> Callable[[Callable[P, Any]], TaskFactory[P, Any]]: ...
def teardown(function: Any = None, /, *, on_failure_fail_dagrun: bool = False) -> Any:
    """Make a function, or a `@task`, a teardown."""
    mark = functools.partial(
        _marked,
        is_teardown=True,
        trigger_rule=TriggerRule.ALL_DONE_SETUP_SUCCESS,
        on_failure_fail_dagrun=on_failure_fail_dagrun,
    )
    return mark(function) if function else mark


def result(function: Callable[P, Any]) -> TaskFactory[P, Any]:
    """Make a `@task`'s result that of the run: `run.result()`."""
    return _marked(function, returns_dag_result=True)
