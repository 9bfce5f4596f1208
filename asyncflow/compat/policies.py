"""Cluster policies: the functions in a project's `airflow_local_settings`, or in a package."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec
from itertools import product
from typing import Any

from asyncflow.compat import template_files
from asyncflow.compat.standins import exceptions
from asyncflow.core.errors import DagWarning, DefinitionError, Location
from asyncflow.core.wording import describe
from asyncflow.graph import scope
from asyncflow.graph.dag import DAG
from asyncflow.runtime.configuration import option

_MODULE = "airflow_local_settings"
UNSUPPORTED = "task_instance_mutation_hook", "get_airflow_context_vars"


def hookimpl(function: Any = None, **options: Any) -> Any:
    """Marks the policies that a package offers through its entry point."""
    if function is not None:
        function.is_policy = True
    return function or hookimpl


@cache
def declared_by_packages() -> EntryPoints:
    return entry_points(group="airflow.policy")


@cache
def _of_packages() -> list[Any]:
    return [each.load() for each in declared_by_packages()]


def _local_settings() -> Any:
    spec = find_spec(_MODULE)
    try:
        return spec and import_module(_MODULE)
    except Exception as error:
        raise DefinitionError(describe(error), Location(str(spec and spec.origin))) from error


def offered_by_packages(name: str) -> list[Callable[[Any], object]]:
    found = (getattr(each, name, None) for each in reversed(_of_packages()))
    return [each for each in found if each and hasattr(each, "is_policy")]


def may_act(policy: Callable[[Any], object]) -> bool:
    """cosmos always offers one, which does nothing unless its setting names a queue."""
    is_of_cosmos = policy.__module__ == "cosmos.plugin.cluster_policy"
    return not is_of_cosmos or bool(option("cosmos", "watcher_dbt_execution_queue"))


def _policies(*names: str) -> list[Callable[[Any], object]]:
    """The project's own, and then those of packages."""
    module, others = _local_settings(), offered_by_packages(names[0])
    offered = getattr(module, "__all__", names)
    own = [getattr(module, name) for name in names if name in offered and hasattr(module, name)]
    return [*own[:1], *others]


def pod_mutation_hook(pod: Any) -> None:
    for policy in _policies("pod_mutation_hook"):
        policy(pod)


def admitted(dags: list[DAG]) -> list[DAG]:
    """The policies may change a file's DAGs and their tasks, leave some out, or fail the file."""

    def is_admitted(dag: DAG) -> bool:
        try:
            with template_files.resolved(dag):
                for policy in of_dags:
                    policy(dag)
                for task, policy in product(dag.tasks, of_tasks):
                    policy(task)
        except vars(exceptions)["AirflowClusterPolicySkipDag"]:
            if scope.is_checking.get():
                message = f"A policy leaves out the DAG `{dag.dag_id}`."
                warnings.warn_explicit(
                    message, DagWarning, dag.location.file, dag.location.line or 0
                )
            return False
        return True

    if not any(dag.dialect.is_airflow for dag in dags):
        return dags
    of_tasks, of_dags = _policies("task_policy", "policy"), _policies("dag_policy")
    if not (of_tasks or of_dags):
        return dags
    return [dag for dag in dags if not dag.dialect.is_airflow or is_admitted(dag)]
