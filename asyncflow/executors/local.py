"""The steps of a try in this process: render, hooks, `execute`, and keeping the result."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self

from asyncflow.core.blocking import WouldBlock, quickly
from asyncflow.core.errors import (
    AirflowFailException,
    AirflowSkipException,
    AsyncflowError,
    MappingError,
)
from asyncflow.core.states import FAILED, SKIPPED, SUCCESS, UP_FOR_RETRY
from asyncflow.core.values import ATOMS
from asyncflow.core.wording import describe
from asyncflow.graph.arguments import as_list
from asyncflow.graph.assets import BaseAsset
from asyncflow.graph.options import converted
from asyncflow.graph.outputs import RETURN_KEY, is_mappable
from asyncflow.graph.source import is_built_in
from asyncflow.graph.task import Task
from asyncflow.operators.base import BaseOperator
from asyncflow.runtime.backend import Backend
from asyncflow.runtime.calls import call, call_blocking, is_async, without_blocking
from asyncflow.runtime.context import Context
from asyncflow.runtime.log import abbreviated, task_logger
from asyncflow.runtime.rendering import templated_values

BROKEN_CALLBACK = "The callback"
"""How the log entry for a callback that raised begins."""
_Step = Callable[[], Any]


def overrides(task: BaseOperator, method: str) -> bool:
    is_own = getattr(task.operator_class, method) is not getattr(BaseOperator, method)
    return is_own or method in vars(task)


def _execute(task: BaseOperator, context: Context) -> Any:
    return task.execute(context=context)


ENDS = {
    SUCCESS: "on_success_callback",
    FAILED: "on_failure_callback",
    SKIPPED: "on_skipped_callback",
    UP_FOR_RETRY: "on_retry_callback",
}
"""The attribute with a task's callbacks, by the state that its try ends in."""


class TaskSpec:
    """What the tries of one task need, worked out once, so that they pay for nothing else."""

    __slots__ = (
        "bare",
        "begins",
        "feeds_mapping",
        "has_hooks",
        "method",
        "on_loop",
        "prepares",
        "renders",
        "resumes",
        "task",
    )

    def __init__(self, task: BaseOperator, feeds_mapping: bool) -> None:
        self.task = task
        self.feeds_mapping = feeds_mapping
        loop_method = task.loop_method()
        self.on_loop = loop_method is not None
        self.method: Callable[..., Any] = loop_method or _execute
        """Called with the operator and `context=`."""
        self.begins = True
        """False for a sensor's later pokes, whose operator is already prepared."""
        self.resumes: tuple[str, dict[str, Any]] | None = None
        """After a deferral, the name of the method to go on with, and its arguments."""
        has_templates = task.needs_rendering()
        self.renders = has_templates or task.operator_class.has_template_hooks
        self.prepares = bool(
            task._pre_execute_hook or overrides(task, "pre_execute") or task.on_execute_callback
        )
        """It has a hook that runs before its code."""
        self.has_hooks = bool(
            self.prepares
            or task._post_execute_hook
            or overrides(task, "post_execute")
            or task.dag_dialect.xcom_backend  # It may block, as a hook may.
        )
        # A mapped operator of the user's may give itself some as it is built.
        self.has_hooks |= task.operator_class is not type(task) and not is_built_in(
            task.operator_class
        )
        needs_copy = self.has_hooks or task._own_params
        self.bare = None if needs_copy else task.shared_method(has_templates)
        """If set, it replaces `method`, and the operator is copied only if the try asks for it."""

    def changed(self, **fields: Any) -> Self:
        twin = copy.copy(self)
        for name, value in fields.items():
            setattr(twin, name, value)
        return twin

    def resumed(self, name: str, kwargs: dict[str, Any], operator: Task) -> Self:
        def resume(task: BaseOperator, context: Context) -> Any:
            return task.resume_execution(name, kwargs, context)

        on_loop = is_async(getattr(operator, name, None))
        return self.changed(method=resume, on_loop=on_loop, begins=True, bare=None)


def render_for_show(spec: TaskSpec, task: Task, context: Context) -> None:
    """Render a copy that the try did not run on, but that its code or a callback asks for."""
    if spec.renders:
        with suppress(Exception):  # The try itself has met the same error.
            task.render_for_try(context)  # type: ignore[attr-defined]


async def perform_on_loop(spec: TaskSpec, backend: Backend) -> None:
    task = spec.task if (bare := spec.bare) else await without_blocking(_prepare, spec, backend)
    if spec.has_hooks and spec.begins:
        for step in _steps_before(task, backend):
            await call(step)
        _require_same_timeout(spec, task)
    try:
        result = await (bare(backend) if bare else spec.method(task, context=backend.context))
    except SystemExit as exit:
        result = _exit_result(task, exit)
    except Exception as error:
        _fail_if_retries_were_dropped(spec, backend, error)
        raise
    if not bare:
        _note_outlets(spec, backend)
    if spec.has_hooks:
        for step in _steps_after(spec, task, backend, result):
            await call(step)
    elif type(result) not in ATOMS:
        try:  # `without_blocking`, written out: most real tasks come this way.
            quickly(_keep, spec, task, backend, result)
        except WouldBlock:
            await backend.off_loop(partial(_keep, spec, task, backend, result))
    elif result is not None or spec.feeds_mapping:
        _keep(spec, task, backend, result)


def perform_blocking(spec: TaskSpec, backend: Backend) -> None:
    """All the steps share one thread, so a hook can open what `execute` uses."""
    task = spec.task if (bare := spec.bare) else _prepare(spec, backend)
    if spec.has_hooks and spec.begins:
        for step in _steps_before(task, backend):
            call_blocking(step)
        _require_same_timeout(spec, task)
    try:
        if bare:
            result = call_blocking(bare, backend)
        else:
            result = call_blocking(spec.method, task, context=backend.context)
    except SystemExit as exit:
        result = _exit_result(task, exit)
    except Exception as error:
        _fail_if_retries_were_dropped(spec, backend, error)
        raise
    _note_outlets(spec, backend)
    if spec.has_hooks:
        for step in _steps_after(spec, task, backend, result):
            call_blocking(step)
    elif result is not None or spec.feeds_mapping:
        _keep(spec, task, backend, result)


async def run_callbacks(callbacks: Any, *args: Any) -> None:
    """A callback that raises is logged, and changes nothing."""
    for callback in filter(None, as_list(callbacks)):
        try:
            await call(callback, *args)
        except BaseException as error:
            _report_broken(callback, error)


def run_callbacks_blocking(callbacks: Any, *args: Any) -> None:
    for callback in filter(None, as_list(callbacks)):
        try:
            call_blocking(callback, *args)
        except Exception as error:
            _report_broken(callback, error)


def task_callbacks(task: Task, attribute: str, context: Context) -> list[Any]:
    callbacks, error = as_list(getattr(task, attribute)), context.get("exception")
    if not (task.dag_dialect.callbacks_handle_errors and isinstance(error, BaseException)):
        return callbacks
    return [_handling(error, each) if each and not is_async(each) else each for each in callbacks]


def _handling(error: BaseException, callback: Any) -> Callable[[Context], Any]:
    def call(context: Context) -> Any:
        traceback = error.__traceback__
        try:
            raise error
        except BaseException:
            error.__traceback__ = traceback
            return callback(context)

    call.__name__ = _name_of(callback)
    return call


def report_callbacks(spec: TaskSpec, backend: Backend) -> None:
    """Those that its operator's own code has set."""
    if (task := backend.operator) and (own := callback_names(task)) != callback_names(spec.task):
        backend.use_callbacks(own)


def _name_of(callback: Any) -> str:
    return getattr(callback, "__name__", type(callback).__name__)


def callback_names(
    owner: object, kinds: Iterable[str] = (*ENDS.values(), "email")
) -> dict[str, list[str]]:
    """By the attribute that has them. An address for alerts counts as one."""
    return {kind: [*map(_name_of, as_list(getattr(owner, kind)))] for kind in kinds}


def _report_broken(callback: Any, error: BaseException) -> None:
    from asyncflow.runtime.tracebacks import format_error

    name = _name_of(callback)
    is_stopped = isinstance(error, asyncio.CancelledError)
    what = "was stopped before it had finished" if is_stopped else f"raised {describe(error)}"
    task_logger.error(f"{BROKEN_CALLBACK} `{name}` {what}\n{format_error(error)}")


def _prepare(spec: TaskSpec, backend: Backend) -> BaseOperator:
    task: BaseOperator = backend.task  # type: ignore[assignment]
    if task._stands_for:
        _report_own_options(spec, task, backend)
    if task._own_params:
        backend.context["params"]  # A task whose own Param rejects the conf fails, used or not.
    if spec.renders and spec.begins:
        unrendered = vars(task).copy()
        try:
            task.render_for_try(backend.context)
        except WouldBlock:  # What has been rendered must never be taken for a template.
            vars(task).update(unrendered)
            raise
        if backend.keeps_rendered:
            backend.keep_rendered(templated_values(task))
    return task


def _report_own_options(spec: TaskSpec, task: BaseOperator, backend: Backend) -> None:
    """Those that a mapped operator's `__init__` has set, which only now has run."""
    report_callbacks(spec, backend)
    timeout = vars(task)["_built_with_timeout"] = task.execution_timeout
    if timeout and timeout != spec.task.execution_timeout:
        backend.use_timeout(converted("execution_timeout", timeout).total_seconds())


def _steps_before(task: BaseOperator, backend: Backend) -> list[_Step]:
    context = backend.context
    steps: list[_Step] = []
    if task._pre_execute_hook:
        steps.append(partial(task._pre_execute_hook, context))
    if overrides(task, "pre_execute"):
        steps.append(partial(task.pre_execute, context=context))
    if task.on_execute_callback:
        steps.append(partial(run_callbacks_blocking, task.on_execute_callback, context))
    return steps


def _steps_after(spec: TaskSpec, task: BaseOperator, backend: Backend, result: Any) -> list[_Step]:
    backend.refuse_if_stopped()  # Its thread may have outlived its try.
    context = backend.context
    pushes_first = task.dag_dialect.post_execute_follows_push
    steps: list[_Step] = []
    if task._post_execute_hook:
        steps.append(partial(task._post_execute_hook, context, result))
    if overrides(task, "post_execute"):
        more = {"result": result} if pushes_first else {}
        steps.append(partial(task.post_execute, context=context, **more))
    if result is not None or spec.feeds_mapping:
        steps.insert(0 if pushes_first else len(steps), partial(_keep, spec, task, backend, result))
    return steps


def _note_outlets(spec: TaskSpec, backend: Backend) -> None:
    outlets = vars(own).get("outlets") if (own := backend.operator) else None
    if outlets and outlets != spec.task.outlets:
        backend.add_outlets([each for each in outlets if isinstance(each, BaseAsset)])


def _require_same_timeout(spec: TaskSpec, task: BaseOperator) -> None:
    """Airflow reads it after the hooks. Here the try is being timed already."""
    before = vars(task).get("_built_with_timeout", spec.task.execution_timeout)
    if task.dag_dialect.is_airflow and vars(task).get("execution_timeout", before) != before:
        raise AirflowFailException(
            "asyncflow cannot change `execution_timeout` during a try. Give it to the operator."
        )


def _fail_if_retries_were_dropped(spec: TaskSpec, backend: Backend, error: Exception) -> None:
    own = spec.task.retries and spec.task.dag_dialect.tries_may_drop_retries and backend.operator
    if own and not own.retries and not isinstance(error, AirflowSkipException):
        raise AirflowFailException(describe(error)) from error


def _exit_result(task: BaseOperator, exit: SystemExit) -> Any:
    if exit.code not in (None, 0) or not task.dag_dialect.exit_zero_succeeds:
        raise exit


def _keep(spec: TaskSpec, task: BaseOperator, backend: Backend, result: Any) -> None:
    if spec.feeds_mapping and not (task.do_xcom_push and is_mappable(result)):
        what = abbreviated(result) if task.do_xcom_push else "nothing (do_xcom_push is off)"
        raise MappingError(
            f"Another task is mapped over its result, which must be a list or a dict, not {what}."
        )
    if not task.do_xcom_push:
        if task.show_return_value_in_logs:
            task_logger.info("Returned %s", abbreviated(result))
        return
    push = backend.context["ti"].xcom_push if spec.has_hooks else backend.xcom_push
    if task.multiple_outputs:
        if not isinstance(result, Mapping) or not all(isinstance(key, str) for key in result):
            raise AsyncflowError(
                "A task with multiple_outputs must return a dict whose keys are strings, "
                f"not {abbreviated(result)}."
            )
        for key, value in result.items():
            push(key, value)
    push(RETURN_KEY, result)
