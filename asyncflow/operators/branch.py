"""Choosing which downstream tasks run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AsyncflowError, TryFinished
from asyncflow.core.wording import did_you_mean, listing
from asyncflow.graph.task import Task
from asyncflow.operators.base import BaseAsyncOperator
from asyncflow.runtime.calls import call_blocking, is_async
from asyncflow.runtime.context import Context, get_current_context
from asyncflow.runtime.log import LoggingMixin

if TYPE_CHECKING:
    from asyncflow.runtime.task_instance import TaskInstance

SKIP_KEY = "skipmixin_key"


class SkipMixin(LoggingMixin):
    """Lets an operator skip other tasks, whatever their trigger rules say."""

    def skip(self, *args: Any, tasks: Iterable[Task] | None = None, **ignored: Any) -> None:
        """Skip `tasks`, the last argument. Airflow's versions differ in what comes before it."""
        ti = get_current_context()["ti"]
        self._skip_tasks(ti, args[-1] if tasks is None else tasks, f"`{ti.task_id}` skipped it")

    def _skip_tasks(self, ti: TaskInstance, tasks: Iterable[Task], reason: str) -> None:
        if names := [task.task_id for task in tasks]:
            _record(self.log, ti, names, reason, {"skipped": names})

    def skip_all_except(self, ti: TaskInstance, branch_task_ids: Any) -> None:
        """Skip every direct downstream but those named, and those that lie below one of them."""
        task = ti.task
        chosen = list(_chosen_tasks(task, branch_task_ids))
        choice = listing(chosen) or "nothing"
        self.log.info("Following %s.", listing(chosen, len(chosen)) or "no branch")
        if children := task.downstream_task_ids:
            # Only a child with a second upstream can lie below the choice.
            kept = set(chosen)
            if any(len(task.dag.task_dict[name].upstream_task_ids) > 1 for name in children - kept):
                kept |= task.dag.reachable(chosen)
            reason = f"branch `{task.task_id}` chose {choice}"
            _record(
                self.log, ti, sorted(children - kept), reason, {"followed": sorted(children & kept)}
            )


def _record(log: Any, ti: TaskInstance, skipped: list[str], reason: str, xcom: object) -> None:
    ti.xcom_push(SKIP_KEY, xcom)
    if skipped:
        log.info("Skipping %s.", listing(skipped, 20))
        ti.skip(skipped, reason)
        if ti.task.dag_dialect.skipping_ends_try and ti.map_index < 0:
            raise TryFinished


def _chosen_tasks(task: Task, choice: Any) -> Iterator[str]:
    """A group's id stands for the group's roots."""
    dag = task.dag
    several = isinstance(choice, Iterable) and not isinstance(choice, str)
    for name in choice if several else [] if choice is None else [choice]:
        if not isinstance(name, str):
            raise AsyncflowError(
                f"A branch returns a task id, a list of them or None, not {name!r}."
            )
        if dag.has_task_group(name):
            yield from (root.task_id for root in dag.task_group_dict[name].roots)
        elif dag.has_task(name):
            yield name
        else:
            hint = did_you_mean(name, task.downstream_task_ids)
            raise AsyncflowError(f"The branch chose `{name}`, which is no task of this DAG.{hint}")


class BranchMixIn(SkipMixin):
    def do_branch(self, context: Context, branches_to_execute: Any) -> Any:
        self.skip_all_except(context["ti"], branches_to_execute)
        return branches_to_execute

    def stand_in(self, context: Context, result: Any) -> Any:
        return self.do_branch(context, result)


class BaseBranchOperator(BranchMixIn, BaseAsyncOperator):
    """Subclass it and write `choose_branch`, as `def` or `async def`."""

    def choose_branch(self, context: Context) -> Any:
        """Return the id of the task or group to follow, a list of ids, or `None`."""
        raise NotImplementedError(f"{self.task_type} must define `choose_branch(self, context)`.")

    @property
    def is_async(self) -> bool:
        return is_async(self.choose_branch)

    def execute(self, context: Context) -> Any:
        return self.do_branch(context, call_blocking(self.choose_branch, context))

    async def aexecute(self, context: Context) -> Any:
        return self.do_branch(context, await self.choose_branch(context))
