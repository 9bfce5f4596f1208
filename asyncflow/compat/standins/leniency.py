"""Values that Airflow lets pass as a file loads, turned into ones that our checks accept."""

from collections.abc import Callable
from typing import Any

from asyncflow.core.errors import ArgumentError
from asyncflow.graph.arguments import as_list, warn
from asyncflow.graph.options import TaskOptions


def callbacks(value: Any) -> Any:
    """Airflow finds out only when it calls one, and then logs the error and goes on."""
    given = as_list(value)
    if all(map(callable, given)):
        return value
    for each in given:
        if each and not callable(each):
            warn(f"The callback {each!r} is not a function, so it is never called.")
    return list(filter(callable, given)) or None


def dag_limit(name: str, value: Any) -> Any:
    if isinstance(value, int) and value < 1:
        warn(f"With `{name}={value}` Airflow may start nothing. Here the default limit applies.")
        return None
    return value


def _retries(count: Any) -> Any:
    return max(int(count), 0) if isinstance(count, int | float) else count


def _resources(asked: Any) -> Any:
    """Old operators for Kubernetes took a pod's limits under this name. They would be lost."""
    if isinstance(asked, dict) and (unknown := asked.keys() - {"cpus", "disk", "gpus", "ram"}):
        raise ArgumentError(
            f"`resources` takes cpus, disk, gpus and ram, not `{min(unknown)}`. "
            "A pod's limits go in `container_resources`."
        )
    return asked


CALLBACKS = [name for name in TaskOptions.__annotations__ if name.endswith("_callback")]
TASK_VALUES: dict[str, Callable[[Any], Any]] = {
    "resources": _resources,
    "retries": _retries,
    "priority_weight": lambda weight: TaskOptions.priority_weight if weight is None else weight,
    **dict.fromkeys(CALLBACKS, callbacks),
}
FORMER_ARGUMENTS = {
    "skip_exit_code": "skip_on_exit_code",
    "use_task_execution_date": "use_task_logical_date",
    "use_task_execution_day": "use_task_logical_date",
    "xcom_push": "do_xcom_push",
}
UNREACHED_STATES = frozenset({"scheduled", "removed", "restarting", "shutdown"})
