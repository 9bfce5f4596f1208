"""An engine for tests."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from asyncflow.core.errors import TaskNotFound
from asyncflow.core.values import isolate
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.blocking import run_to_end
from asyncflow.engine.engine import Engine
from asyncflow.engine.program import Program, Step
from asyncflow.engine.run import Run
from asyncflow.graph.dag import DAG, with_subdags
from asyncflow.operators.base import BaseOperator
from asyncflow.runtime.context import Context
from asyncflow.testing.clock import SkippingClock


class FastEngine(Engine):
    """Skips retry delays and sensors' waits, sends no alert, and runs every task in this process.

    `replace` maps a task's id to the value that it returns, or the exception that it raises, in
    place of running. The other options are those of `Engine`.
    """

    def __init__(self, *, replace: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._replacements = dict(replace or {})
        host = self._host
        host.clock = SkippingClock(host)
        host.sends_alerts = False
        host.executors.default = None
        host.program_of = self._program_of  # type: ignore[method-assign]

    def _program_of(self, dag: DAG) -> Program:
        real, replaced = Program.of(dag.plan, None), self._replacements
        # A typo would let the real task run.
        others = [*self._host.dags.values(), *(flow.info.dag for flow in self._host.runs.active)]
        for name in replaced.keys() - {
            task_id for each in with_subdags([dag, *others]) for task_id in each.task_dict
        }:
            raise TaskNotFound(
                f"There is no task `{name}` to replace.{did_you_mean(name, dag.task_dict)}"
            )
        steps = [
            _stand_in(s, replaced[s.task.task_id]) if s.task.task_id in replaced else s
            for s in real.steps
        ]
        tasks = (step.task for step in steps if step.task.task_id not in replaced)
        return Program(
            real.plan, steps, {name: task for task in tasks for name in task.required_resources()}
        )


def _stand_in(step: Step, outcome: Any) -> Step:
    async def method(task: BaseOperator, context: Context) -> Any:
        is_class = isinstance(outcome, type) and issubclass(outcome, BaseException)
        if is_class or isinstance(outcome, BaseException):
            raise outcome
        return task.stand_in(context, isolate(outcome))

    return step.changed(method=method, on_loop=True, renders=False, has_hooks=False, is_bare=False)


def run_dag(
    dag: DAG,
    *,
    replace: Mapping[str, Any] | None = None,
    input: Any = None,
    conf: Mapping[str, Any] | None = None,
    logical_date: datetime | str | None = None,
    **engine_options: Any,
) -> Run:
    """Run a DAG to its end on a `FastEngine`, from a plain test function."""
    engine = FastEngine(replace=replace, **engine_options)
    return run_to_end(engine, dag, input=input, conf=conf, logical_date=logical_date)
