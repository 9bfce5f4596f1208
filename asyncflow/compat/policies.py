"""Cluster policies: the functions in a project's `airflow_local_settings`."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from asyncflow.compat.standins import exceptions
from asyncflow.core.dialect import ASYNCFLOW
from asyncflow.core.errors import DefinitionError, Location
from asyncflow.core.wording import describe
from asyncflow.graph.dag import DAG

_MODULE = "airflow_local_settings"
UNSUPPORTED = "task_instance_mutation_hook", "get_airflow_context_vars"


def _policy(*names: str) -> Callable[[Any], object]:
    spec = find_spec(_MODULE)
    try:
        module = spec and import_module(_MODULE)
    except Exception as error:
        raise DefinitionError(describe(error), Location(str(spec and spec.origin))) from error
    offered = getattr(module, "__all__", names)
    found = (getattr(module, name, None) for name in names if name in offered)
    return next(filter(None, found), lambda _: None)


def pod_mutation_hook(pod: Any) -> None:
    _policy("pod_mutation_hook")(pod)


def admitted(dags: list[DAG]) -> list[DAG]:
    """The policies may change a file's DAGs and their tasks, leave some out, or fail the file."""

    def is_admitted(dag: DAG) -> bool:
        try:
            of_dags(dag)
            for task in dag.tasks:
                of_tasks(task)
        except vars(exceptions)["AirflowClusterPolicySkipDag"]:
            return False
        return True

    if all(dag.dialect is ASYNCFLOW for dag in dags):
        return dags
    of_tasks, of_dags = _policy("task_policy", "policy"), _policy("dag_policy")
    return [dag for dag in dags if dag.dialect is ASYNCFLOW or is_admitted(dag)]
