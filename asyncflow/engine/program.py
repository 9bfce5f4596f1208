"""What the engine works out once for each plan, and shares between the plan's runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from asyncflow.core.errors import DefinitionError
from asyncflow.executors.local import ENDS, TaskSpec
from asyncflow.graph.assets import BaseAsset
from asyncflow.graph.dag import DAG
from asyncflow.graph.options import EXECUTORS, TaskOptions, converted
from asyncflow.graph.plan import Node, Plan
from asyncflow.graph.sharing import sharing_the_gil
from asyncflow.operators.base import BaseOperator, EmptyOperator

Needs = tuple[tuple[str, ...], str, int]
"""Where a task runs, its pool, and how many of that pool's slots it takes."""

ISOLATED = "isolated"
CALLED = ".call"
"""Ends the id of a called task, if its DAG has a task of the same name."""
_NONE: Mapping[str, float] = {}


def require_own_user(name: str | None) -> None:
    if name:
        from getpass import getuser

        if name != getuser():
            raise DefinitionError(
                f"`run_as_user={name!r}` cannot be kept: tasks run as {getuser()}."
            )


@lru_cache(maxsize=256)
def _shared(needs: Needs) -> Needs:
    """A wide DAG's tasks mostly have the same, and each object brings a collection nearer."""
    return needs


class Step(TaskSpec):
    """A `TaskSpec`, and what the engine does around it."""

    __slots__ = (
        "cache",
        "callbacks",
        "calls_back",
        "dask_resources",
        "executor",
        "factory",
        "has_afterwork",
        "has_own_limits",
        "is_direct",
        "isolates_callbacks",
        "looks_back",
        "needs",
        "reruns",
        "retries",
        "retry_delay",
        "streams",
        "timeout",
        "total_timeout",
        "updates_assets",
    )

    def __init__(self, node: Node, default_executor: str | None) -> None:
        task: BaseOperator = node.task  # type: ignore[assignment]
        super().__init__(task, node.feeds_mapping and not (node.expansion or node.feed))
        # These may have been assigned since the task was built, and so not have been checked.
        try:
            self.retries: int = converted("retries", task.retries)
            self.retry_delay: float = converted("retry_delay", task.retry_delay).total_seconds()
            timeout = converted("execution_timeout", task.execution_timeout)
            require_own_user(task.run_as_user)
            named = executor_for(task.dag, default_executor, task.executor)
            self.executor = self._executor_of(task, named)
            """Empty for the engine's own process."""
            self.isolates_callbacks = named == ISOLATED
            self.dask_resources = _dask_resources(task) if self.executor == "dask" else _NONE
        except DefinitionError as error:
            raise DefinitionError(error.message, task.dag.ids.locations.get(task.task_id)) from None
        self.timeout: float | None = timeout.total_seconds() if timeout else None
        self.total_timeout = task._bounds.total_timeout
        if self.total_timeout and not timeout:
            self.timeout = math.inf  # Its tries too must be able to fail on time.
        self.reruns = (
            task.on_interrupt == "rerun"
            if task.on_interrupt
            else task.operator_class.is_repeatable()
        )
        self.callbacks = {state: name for state, name in ENDS.items() if getattr(task, name)}
        self.calls_back = bool(self.callbacks or task.email)
        self.looks_back = task.depends_on_past
        self.updates_assets = any(isinstance(each, BaseAsset) for each in task.outlets)
        self.streams = node.feed is not None and node.expansion is None
        self.has_afterwork = bool(self.updates_assets or task.map_index_template or self.streams)
        self.on_loop |= bool(self.executor)  # All that the engine does is wait for the worker.
        place = self.executor or ("subprocess" if task.operator_class.uses_subprocess else "")
        self.needs = _shared(((place, *self.dask_resources), task.pool, task.pool_slots))
        if (cache := task._bounds.cache) and self.streams:
            raise DefinitionError(
                f"`{task.task_id}` is a stream, so it cannot have a Cache. Its stages can.",
                task.dag.ids.locations.get(task.task_id),
            )
        self.cache = cache
        self.factory: Any = None
        """That of a called task, for a worker to build it from."""
        self.has_own_limits = bool(
            task.max_active_tis_per_dag or task.max_active_tis_per_dagrun or task._bounds.limit
        )
        self.is_direct = not (
            self.looks_back or self.total_timeout or self.has_own_limits or self.executor
        ) and not (task.is_teardown or cache)
        """Its first try waits for nothing but slots."""

    def callbacks_for(self, state: Any, own: Mapping[str, list[str]] | None) -> str | None:
        """The attribute with those to call, if any. `own` are those of the try's operator."""
        if own is None:
            return self.callbacks.get(state)
        return name if own.get(name := ENDS.get(state, "")) else None

    def alerts(self, own: Mapping[str, list[str]] | None) -> bool:
        """Whether a failure may be told by e-mail."""
        return bool(self.task.email if own is None else own.get("email"))

    @property
    def name(self) -> str:
        """The same for a task of the DAG and for the calls of its function."""
        return self.task.task_id.removesuffix(CALLED)

    def _executor_of(self, task: BaseOperator, named: str) -> str:
        if named and not self.has_hooks:
            is_built_in = named == ISOLATED and not (
                task.runs_users_code() or task.depends_on_its_load()
            )
            return "" if is_built_in or task.operator_class.stays_in_engine else named
        return named


def executor_for(dag: DAG, default: str | None, own: str | None = None) -> str:
    """Empty for the engine's own process. `default` is the engine's, as `Executors` has it."""
    if default is None:
        return ""
    name = own if own in EXECUTORS else dag.executor or default
    if not name and dag.file and dag.file.stands_in and dag.dialect.is_airflow:
        return ISOLATED
    return "" if name == "local" else name or ""


def _dask_resources(task: BaseOperator) -> Mapping[str, float]:
    config = task.executor_config
    wanted = config.get("resources", {}) if isinstance(config, Mapping) else {}
    if not isinstance(wanted, Mapping) or not all(
        isinstance(name, str) and isinstance(amount, int | float) for name, amount in wanted.items()
    ):
        raise DefinitionError(
            f'On Dask, the "resources" of an executor_config are like {{"GPU": 1}}, not {wanted!r}.'
        )
    return {**({} if task.queue in (None, TaskOptions.queue) else {task.queue: 1}), **wanted}


class Callee:
    """A task that a DAG's runs have called."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self._added: dict[object, dict[str, Any]] = {}

    def keywords(self, factory: Any, args: Sequence[Any], given: dict[str, Any]) -> dict[str, Any]:
        shape = (len(args), *given) if given else len(args)
        if (added := self._added.get(shape)) is None:
            added = self._added[shape] = factory.keywords_of_call(self.step.task.dag, args, given)
        return added | given if added else given


class Program:
    def __init__(self, plan: Plan, steps: list[Step], resources: dict[str, BaseOperator]) -> None:
        self.plan = plan
        self.steps = steps
        self.resources = resources
        """For each resource that is needed, a task that needs it."""
        self.pools = {step.needs[1:]: step.task for step in reversed(steps)}
        """The same for each pool and number of slots."""
        self.on_dask = next((step.task for step in steps if step.executor == "dask"), None)
        self.shares_process = any(not s.executor and s.task.runs_users_code() for s in steps)
        """Some of its users' code runs in the engine's process."""
        self.shipment: Any = None
        """Its DAG as workers get it, once one has needed that."""
        self.callees: WeakKeyDictionary[Any, Callee] = WeakKeyDictionary()
        self.adapt: Callable[[Step], Step] | None = None
        """What a test makes of a called task."""
        self.looks_back = any(step.looks_back for step in steps)
        self.dated = [step.task for step in steps if step.task.start_date or step.task.end_date]

    @staticmethod
    def unknown_step(dag: DAG, task_id: str) -> Step:
        """For a called task of which only a store's records are known."""
        task = EmptyOperator(task_id=task_id, dag=DAG(dag.dag_id, auto_register=False))
        vars(task).update(_dag=dag, task_group=dag.task_group, custom_operator_name="@task")
        return Step(Node(task, 0, {}, 0), None)

    @classmethod
    def is_ready(cls, dag: DAG, default_executor: str | None) -> bool:
        return "plan" in vars(dag) and (cls, default_executor) in dag.plan.derived

    @classmethod
    def of(cls, plan: Plan, default_executor: str | None) -> Program:
        if (key := (cls, default_executor)) not in plan.derived:
            steps = [Step(node, default_executor) for node in sharing_the_gil(plan.nodes)]
            resources = {
                name: step.task
                for step in sharing_the_gil(steps)
                for name in step.task.required_resources()
            }
            plan.derived[key] = cls(plan, steps, resources)
        program: Program = plan.derived[key]
        return program
