"""What the engine works out once for each plan, and shares between the plan's runs."""

from __future__ import annotations

import math

from asyncflow.core.errors import DefinitionError
from asyncflow.core.states import FAILED, SKIPPED, SUCCESS, UP_FOR_RETRY
from asyncflow.executors.local import Recipe
from asyncflow.graph.assets import BaseAsset
from asyncflow.graph.dag import DAG
from asyncflow.graph.options import converted
from asyncflow.graph.plan import Node, Plan
from asyncflow.graph.sharing import sharing_the_gil
from asyncflow.operators.base import BaseOperator

_CALLBACKS = {
    SUCCESS: "on_success_callback",
    FAILED: "on_failure_callback",
    SKIPPED: "on_skipped_callback",
    UP_FOR_RETRY: "on_retry_callback",
}


def require_own_user(name: str | None) -> None:
    if name:
        from getpass import getuser

        if name != getuser():
            raise DefinitionError(
                f"`run_as_user={name!r}` cannot be kept: tasks run as {getuser()}."
            )


class Step(Recipe):
    """A recipe, and what the engine does around it."""

    __slots__ = (
        "callbacks",
        "has_own_limits",
        "looks_back",
        "needs",
        "reruns",
        "retries",
        "retry_delay",
        "timeout",
        "total_timeout",
        "updates_assets",
        "winds_up",
    )

    def __init__(self, node: Node) -> None:
        task: BaseOperator = node.task  # type: ignore[assignment]
        super().__init__(task, node.feeds_mapping)
        # These may have been assigned since the task was built, and so not have been checked.
        try:
            self.retries: int = converted("retries", task.retries)
            self.retry_delay: float = converted("retry_delay", task.retry_delay).total_seconds()
            timeout = converted("execution_timeout", task.execution_timeout)
            require_own_user(task.run_as_user)
        except DefinitionError as error:
            raise DefinitionError(error.message, task.dag.ids.locations[task.task_id]) from None
        self.timeout: float | None = timeout.total_seconds() if timeout else None
        self.total_timeout = task._bounds.total_timeout
        if self.total_timeout and not timeout:
            self.timeout = math.inf  # Its tries too must be able to fail on time.
        self.reruns = (
            task.on_interrupt == "rerun"
            if task.on_interrupt
            else task.operator_class.is_repeatable()
        )
        self.callbacks = {state: name for state, name in _CALLBACKS.items() if getattr(task, name)}
        self.winds_up = bool(self.callbacks or task.email)
        self.looks_back = task.depends_on_past or task.wait_for_downstream
        self.updates_assets = any(isinstance(each, BaseAsset) for each in task.outlets)
        self.needs = (task.operator_class.uses_subprocess, task.pool, task.pool_slots)
        self.has_own_limits = bool(
            task.max_active_tis_per_dag or task.max_active_tis_per_dagrun or task._bounds.limit
        )


class Program:
    def __init__(self, plan: Plan, steps: list[Step], resources: dict[str, BaseOperator]) -> None:
        self.plan = plan
        self.steps = steps
        self.resources = resources
        """For each resource that is needed, a task that needs it."""
        self.pools = {step.needs[1:]: step.task for step in reversed(steps)}
        """The same for each pool and number of slots."""
        self.looks_back = any(step.looks_back for step in steps)
        self.dated = [step.task for step in steps if step.task.start_date or step.task.end_date]

    @classmethod
    def is_ready(cls, dag: DAG) -> bool:
        return "plan" in vars(dag) and cls in dag.plan.derived

    @classmethod
    def of(cls, plan: Plan) -> Program:
        if cls not in plan.derived:
            steps = [Step(node) for node in sharing_the_gil(plan.nodes)]
            resources = {
                name: step.task
                for step in sharing_the_gil(steps)
                for name in step.task.required_resources()
            }
            plan.derived[cls] = cls(plan, steps, resources)
        program: Program = plan.derived[cls]
        return program
