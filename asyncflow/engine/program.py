"""What the engine works out once for each plan, and shares between the plan's runs."""

from __future__ import annotations

from asyncflow.core.states import FAILED, SKIPPED, SUCCESS, UP_FOR_RETRY
from asyncflow.executors.local import Recipe
from asyncflow.graph.plan import Plan
from asyncflow.operators.base import BaseOperator

_CALLBACKS = {
    SUCCESS: "on_success_callback",
    FAILED: "on_failure_callback",
    SKIPPED: "on_skipped_callback",
    UP_FOR_RETRY: "on_retry_callback",
}


class Step(Recipe):
    """A recipe, and what the engine does around it."""

    __slots__ = ("callbacks", "timeout")

    def __init__(self, task: BaseOperator) -> None:
        super().__init__(task)
        self.timeout = task.execution_timeout.total_seconds() if task.execution_timeout else None
        self.callbacks = {state: name for state, name in _CALLBACKS.items() if getattr(task, name)}


class Program:
    def __init__(self, plan: Plan) -> None:
        tasks: list[BaseOperator] = [node.task for node in plan.nodes]  # type: ignore[misc]
        self.steps = [Step(task) for task in tasks]
        self.resources = {name: task for task in tasks for name in task.required_resources()}
        self.looks_back = next(
            (t for t in tasks if t.depends_on_past or t.wait_for_downstream), None
        )

    @classmethod
    def of(cls, plan: Plan) -> Program:
        if cls not in plan.derived:
            plan.derived[cls] = cls(plan)
        program: Program = plan.derived[cls]
        return program
