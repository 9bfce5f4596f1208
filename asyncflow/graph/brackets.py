"""Setups and teardowns, which bracket the work between them."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import islice
from typing import TYPE_CHECKING, Self

from asyncflow.core.errors import DefinitionError
from asyncflow.core.rules import Role, TriggerRule
from asyncflow.graph.edges import Linkable, Linkables, as_linkables, cross_downstream

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.task import Task

_open: ContextVar[tuple[Bracket, ...]] = ContextVar("asyncflow.brackets", default=())


class CanBracket(Linkable):
    """A task, or its output."""

    def as_setup(self) -> Self:
        for task in self.leaves:
            task.is_setup = True
        return self

    def as_teardown(
        self, *, setups: Linkables = (), on_failure_fail_dagrun: bool | None = None
    ) -> Self:
        """It runs once its scope has ended, however badly, if one of its setups succeeded."""
        for task in self.leaves:
            task.is_teardown = True
            task.trigger_rule = TriggerRule.ALL_DONE_SETUP_SUCCESS
            if on_failure_fail_dagrun is not None:
                task.on_failure_fail_dagrun = on_failure_fail_dagrun
        for setup in as_linkables(setups):
            for task in setup.leaves:
                task.is_setup = True
            setup.set_downstream(self)
        return self

    def __enter__(self) -> Bracket:
        """The tasks that are made inside the block go between the setups and the teardowns."""
        bracket = Bracket(self.leaves[0])
        _open.set((*_open.get(), bracket))
        return bracket

    def __exit__(self, *error: object) -> None:
        *outer, bracket = _open.get()
        _open.set(tuple(outer))
        bracket.close(outer[-1] if outer else None)


class Bracket:
    def __init__(self, task: Task) -> None:
        if not task.is_setup and not task.is_teardown:
            raise DefinitionError(
                f"`{task.task_id}` is no setup or teardown, so it cannot open a `with` block."
            )
        self._dag = task.dag
        self._made_before = len(task.dag.task_dict)
        self._added: list[Task] = []
        self._taken: set[Task] = set()
        self.setups = [task] if task.is_setup else [t for t in task.upstream_list if t.is_setup]
        self.teardowns = (
            [task] if task.is_teardown else [t for t in task.downstream_list if t.is_teardown]
        )

    def add_task(self, task: Linkable) -> None:
        """Include a task that was made before the block."""
        self._added += task.leaves

    def close(self, outer: Bracket | None) -> None:
        tasks = self._dag.task_dict
        made = list(islice(reversed(tasks.values()), len(tasks) - self._made_before))[::-1]
        work = [
            t
            for t in (*self._added, *made)
            if not (t.is_setup or t.is_teardown or t in self._taken)
        ]
        roots = [task for task in work if not task.upstream_task_ids] or work[:1]
        leaves = [task for task in work if not task.downstream_task_ids] or work[-1:]
        cross_downstream(self.setups, roots)
        cross_downstream(leaves, self.teardowns)
        if outer:
            outer._taken.update(made)
            cross_downstream(outer.setups, self.setups)
            cross_downstream(self.teardowns, outer.teardowns)


def listeners_of_brackets(dag: DAG) -> Iterator[tuple[str, str, Role]]:
    """The (listener, source, role) links that setups and teardowns need beyond the edges."""
    awaited: set[tuple[str, str]] = set()
    for setup in (task for task in dag.task_dict.values() if task.is_setup):
        below = dag.reachable([setup.task_id])
        teardowns = [task for task in setup.downstream_list if task.is_teardown]
        scope = set() if teardowns else below
        for teardown in teardowns:
            between = below & dag.reachable([teardown.task_id], upstream=True)
            scope |= between
            awaited.update(
                (teardown.task_id, name) for name in between - teardown.upstream_task_ids
            )
        for name in scope | setup.downstream_task_ids:
            task = dag.task_dict[name]
            is_direct = name in setup.downstream_task_ids
            if task.trigger_rule is TriggerRule.ALL_DONE_SETUP_SUCCESS:
                if is_direct:
                    yield name, setup.task_id, Role.SETUP
            elif not is_direct and task.trigger_rule is not TriggerRule.ALWAYS:
                yield name, setup.task_id, Role.SETUP
    for teardown_id, name in sorted(awaited):
        yield teardown_id, name, Role.AWAITED
