"""The objects that an application lends to tasks, for all runs or for one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from asyncflow.core.errors import ArgumentError, DefinitionError
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.program import Program
from asyncflow.graph.dag import DAG
from asyncflow.runtime.context import KEYS, keys_of


def checked_resources(resources: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(resources, Mapping | None):
        raise ArgumentError(f"Resources are a dict by name, not {type(resources).__name__}.")
    for name in resources or ():
        if name in KEYS or name == "input":
            raise ArgumentError(f"The resource `{name}` is named like a context key. Rename it.")
    return dict(resources or {})


def require_resources(dag: DAG, program: Program, names: set[str]) -> None:
    for name, task in program.resources.items():
        if name in keys_of(dag):
            problem = "which is named like a context key. Rename it."
        elif name not in names:
            problem = (
                "which is in neither Engine(resources=...) nor the run's own resources."
                f"{did_you_mean(name, names)}"
            )
        else:
            continue
        raise DefinitionError(
            f"`{task.task_id}` needs the resource `{name}`, {problem}",
            dag.ids.locations.get(task.task_id),
        )


def loss_of(name: str) -> str:
    return (
        f"the resource `{name}`, which was given to this run alone and so was not stored; "
        "resume the run with resources=..."
    )
