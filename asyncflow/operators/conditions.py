"""`@task.run_if` and `@task.skip_if`, which decide just before a try whether it is skipped."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from asyncflow.core.errors import AirflowSkipException, ArgumentError
from asyncflow.operators.decorators import TaskFactory
from asyncflow.runtime.calls import call_blocking
from asyncflow.runtime.context import Context

Condition = Callable[[Context], Any]
"""Returns a truth value, or one and the reason to give for the skip."""
_Factory = TypeVar("_Factory", bound=TaskFactory[..., Any])


def run_if(condition: Condition, skip_message: str | None = None) -> Callable[[_Factory], _Factory]:
    """Above a `@task`: skip it unless `condition(context)` is true."""
    return _guard("run_if", condition, skip_message, skips_on=False)


def skip_if(
    condition: Condition, skip_message: str | None = None
) -> Callable[[_Factory], _Factory]:
    """Above a `@task`: skip it if `condition(context)` is true."""
    return _guard("skip_if", condition, skip_message, skips_on=True)


def _guard(
    name: str, condition: Condition, message: str | None, skips_on: bool
) -> Callable[[Any], Any]:
    def decorate(factory: Any) -> Any:
        if not isinstance(factory, TaskFactory):
            raise ArgumentError(f"@task.{name} goes above @task.")
        earlier = factory.options.get("pre_execute")

        def check(context: Context) -> None:
            if earlier:
                call_blocking(earlier, context)
            answer = call_blocking(condition, context)
            verdict, reason = answer if isinstance(answer, tuple) else (answer, None)
            if bool(verdict) is skips_on:
                said = f"its {name} condition is {str(skips_on).lower()}"
                raise AirflowSkipException(reason or message or said)

        return factory.override(pre_execute=check)

    return decorate
