"""Methods that Airflow's operators call and ours do not, so that overriding one does nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType

from asyncflow.core.errors import DefinitionError
from asyncflow.graph.dag import DAG
from asyncflow.graph.source import is_built_in

_NEVER_CALLED = {
    "ApprovalOperator": "skip",
    "BashOperator": "subprocess_hook",
    "BranchPythonOperator": "choose_branch",
    "ExternalPythonOperator": "get_python_source",
    "ExternalTaskSensor": "get_count",
    "HITLOperator": "validate_chosen_options validate_params_input",
    "PythonOperator": "aexecute_callable",
    "PythonVirtualenvOperator": "get_python_source",
    "ShortCircuitOperator": "skip",
}
_CALLERS = {
    "ApprovalOperator": "execute_complete",
    "ExternalTaskSensor": "poke",
    "HITLOperator": "execute_complete",
}
"""The method from which Airflow calls them, where that is not `execute`."""


def refuse_ignored_overrides(dag: DAG) -> None:
    classes = {getattr(task, "operator_class", object): task for task in reversed(dag.tasks)}
    for kind, task in classes.items():
        for base, name in _ignored_in(kind):
            raise DefinitionError(
                f"`{kind.__name__}` overrides `{name}`, which asyncflow's {base} never calls. "
                "Override `execute` instead.",
                dag.ids.locations.get(task.task_id),
            )


def _ignored_in(kind: type) -> Iterator[tuple[str, str]]:
    own = [each for each in kind.__mro__ if not is_built_in(each)]

    def is_used(name: str, *, outside: str | None = None) -> bool:
        members = (v for each in own for key, v in vars(each).items() if key != outside)
        return any(name in _names_in(member, set()) for member in members)

    for index, base in enumerate(kind.__mro__):
        if base in own:
            continue
        # A mixin that comes after the operator overrides nothing.
        ahead = [each for each in kind.__mro__[:index] if each in own]
        overrides = {name: v for each in reversed(ahead) for name, v in vars(each).items()}
        caller = _CALLERS.get(base.__name__, "execute")
        for name in _NEVER_CALLED.get(base.__name__, "").split():
            if name not in overrides or is_used(name, outside=name):
                continue
            # With its caller replaced outright, Airflow does not call it either.
            if caller not in overrides or is_built_in(overrides[caller]) or is_used(caller):
                yield base.__name__, name


def _names_in(value: object, seen: set[int]) -> Iterator[str]:
    """The names that a member's code uses, behind its decorators and in its inner functions."""
    if id(value) in seen or isinstance(value, type):
        return
    seen.add(id(value))
    parts: list[object] = [getattr(value, "__dict__", {}).get("__wrapped__")]
    if isinstance(value, CodeType):
        yield from value.co_names
        parts += value.co_consts
    elif isinstance(value, FunctionType):
        parts.append(value.__code__)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # Its variable is not set yet.
                parts.append(cell.cell_contents)
    elif isinstance(value, property):
        parts.append(value.fget)
    elif isinstance(value, cached_property):
        parts.append(value.func)
    elif isinstance(value, classmethod | staticmethod):
        parts.append(value.__func__)
    for part in parts:
        yield from _names_in(part, seen)
