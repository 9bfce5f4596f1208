"""An engine for tests."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeVar

from asyncflow.core.copying import isolate
from asyncflow.core.errors import TaskNotFound
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.api.blocking import run_to_end
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.internals import Overrides
from asyncflow.engine.api.run import Run
from asyncflow.engine.program import Program, Step
from asyncflow.graph.dag import DAG, with_subdags
from asyncflow.operators.base import BaseOperator
from asyncflow.operators.decorators import TaskFactory
from asyncflow.runtime.context import Context
from asyncflow.testing.clock import SkippingClock

Input = TypeVar("Input")


class FastEngine(Engine):
    """Skips retry delays and sensors' waits, sends no alert, and runs every task in this process.

    `replace` maps a task's id to the value that it returns, or the exception that it raises, in
    place of running. The other options are those of `Engine`.
    """

    def __init__(self, *, replace: Mapping[str, Any] | None = None, **options: Any) -> None:
        self._replacements = dict(replace or {})
        super().__init__(**options)

    def _overrides(self) -> Overrides:
        clock = SkippingClock(self)
        return Overrides(clock, runs_all_locally=True, sends_alerts=False, rewrite=self._replace)

    def _replace(self, dag: DAG, real: Program) -> Program:
        replaced, internals = self._replacements, internals_of(self)
        # A typo would let the real task run.
        others = [*internals.catalog.dags.values(), *(run.dag for run in internals.active_runs())]
        known = {task_id for each in with_subdags([dag, *others]) for task_id in each.task_dict}
        for name in replaced.keys() - TaskFactory.names - known:
            raise TaskNotFound(
                f"There is no task `{name}` to replace.{did_you_mean(name, dag.task_dict)}"
            )

        def adapt(step: Step) -> Step:
            return _stand_in(step, replaced[step.name]) if step.name in replaced else step

        steps = [*map(adapt, real.steps)]
        tasks = (step.task for step in steps if step.task.task_id not in replaced)
        needed = {name: task for task in tasks for name in task.required_resources()}
        program = Program(real.plan, steps, needed)
        program.adapt = adapt
        return program


def _stand_in(step: Step, outcome: Any) -> Step:
    async def method(task: BaseOperator, context: Context) -> Any:
        is_class = isinstance(outcome, type) and issubclass(outcome, BaseException)
        if is_class or isinstance(outcome, BaseException):
            raise outcome
        return task.stand_in(context, isolate(outcome))

    # The key of a limit or a cache is made from the arguments, with the resources among them.
    without = {"bare": None, "cache": None, "has_own_limits": False, "has_hooks": False}
    return step.changed(method=method, on_loop=True, renders=False, **without)


def run_dag(
    dag: DAG[Input],
    *,
    replace: Mapping[str, Any] | None = None,
    input: Input | Mapping[str, Any] | None = None,
    conf: Mapping[str, Any] | None = None,
    logical_date: datetime | str | None = None,
    **engine_options: Any,
) -> Run:
    """Run a DAG to its end on a `FastEngine`, from a plain test function."""
    engine = FastEngine(replace=replace, **engine_options)
    return run_to_end(engine, dag, input=input, conf=conf, logical_date=logical_date)
