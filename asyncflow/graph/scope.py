"""The `with DAG(...)` and `with TaskGroup(...)` blocks that are open, for each thread and task."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.group import TaskGroup

_open: ContextVar[tuple[TaskGroup, ...]] = ContextVar("asyncflow.groups", default=())

built_dags: ContextVar[list[DAG] | None] = ContextVar("asyncflow.built_dags", default=None)
"""While a file loads, this collects the DAGs whose `with` blocks end."""
is_checking: ContextVar[bool] = ContextVar("asyncflow.is_checking", default=False)
"""While a file is only checked, it may start no run."""


def enter(group: TaskGroup) -> None:
    _open.set((*_open.get(), group))


def leave() -> None:
    _open.set(_open.get()[:-1])


def current_group(dag: DAG | None = None) -> TaskGroup | None:
    """The group that a new task joins: the innermost open one, of `dag` if that is given."""
    for group in reversed(_open.get()):
        if dag is None or group.dag is dag:
            return group
    return dag.task_group if dag else None
