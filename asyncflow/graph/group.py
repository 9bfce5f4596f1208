"""Task groups. Every DAG has an unnamed one at its root."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, overload

from asyncflow.core.errors import DefinitionError, TaskNotFound
from asyncflow.core.wording import did_you_mean
from asyncflow.graph import arguments, scope
from asyncflow.graph.edges import Linkable
from asyncflow.graph.ids import check_id
from asyncflow.graph.task import TASK_OPTIONS, Task

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG


class TaskGroup(Linkable):
    """Gives its tasks an id prefix and `default_args`, and links to others as one."""

    def __init__(
        self,
        group_id: str | None,
        prefix_group_id: bool = True,
        parent_group: TaskGroup | None = None,
        dag: DAG | None = None,
        default_args: dict[str, Any] | None = None,
        tooltip: str = "",
        ui_color: str = "CornflowerBlue",
        ui_fgcolor: str = "#000",
        add_suffix_on_collision: bool = False,
        group_display_name: str = "",
        doc_md: str | None = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            raise arguments.unknown_argument(
                "TaskGroup", name, inspect.signature(TaskGroup).parameters
            )
        self.prefix_group_id = prefix_group_id
        self.default_args = dict(default_args or {})
        self.tooltip = tooltip
        self.ui_color = ui_color
        self.ui_fgcolor = ui_fgcolor
        self.doc_md = doc_md
        self.children: dict[str, Task | TaskGroup] = {}
        self._above: dict[Task, None] = {}
        arguments.warn_of_near_misses(self.default_args, TASK_OPTIONS)

        self.dag: DAG
        self.parent_group: TaskGroup | None = None
        self.group_id: str | None = None
        self.label = group_display_name
        if group_id is None and dag is not None:
            self.dag = dag
            return
        name = check_id("group id", group_id)
        parent = parent_group or scope.current_group(dag)
        if parent is None:
            raise DefinitionError(f"The group `{name}` must be inside a DAG, or be given `dag=`.")
        self.dag, self.parent_group = parent.dag, parent
        if add_suffix_on_collision:
            name = self.dag.ids.unused(parent.prefix, name)
        self.group_id = parent.prefix + name
        self.label = group_display_name or name
        self.default_args = parent.default_args | self.default_args
        self.dag.ids.claim(self.group_id)
        self.dag.task_group_dict[self.group_id] = parent.children[self.group_id] = self

    @property
    def is_root(self) -> bool:
        return self.group_id is None

    @property
    def prefix(self) -> str:
        return f"{self.group_id}." if self.prefix_group_id and self.group_id else ""

    def child_id(self, label: str) -> str:
        return self.prefix + label

    def get_child_by_label(self, label: str) -> Task | TaskGroup:
        name = self.child_id(label)
        if name not in self.children:
            raise TaskNotFound(f"{self!r} has no `{name}`.{did_you_mean(name, self.children)}")
        return self.children[name]

    __getitem__ = get_child_by_label

    def iter_tasks(self) -> Iterator[Task]:
        """Its tasks, and those of the groups within it."""
        pending = list(reversed(self.children.values()))
        while pending:
            child = pending.pop()
            if isinstance(child, TaskGroup):
                pending += reversed(child.children.values())
            else:
                yield child

    __iter__ = iter_tasks

    @property
    def roots(self) -> list[Task]:
        ids = {task.task_id for task in self}
        return [task for task in self if task.upstream_task_ids.isdisjoint(ids)]

    @property
    def leaves(self) -> list[Task]:
        ids = {task.task_id for task in self}
        return [task for task in self if task.downstream_task_ids.isdisjoint(ids)]

    def _exits(self) -> Sequence[Task]:
        """An edge from an empty group leaves from whatever is above the group."""
        return self.leaves or list(self._above)

    def _note_upstream(self, tasks: Sequence[Task]) -> None:
        if self.dag.dialect.empty_groups_pass_edges:
            self._above.update(dict.fromkeys(tasks))

    def _enclosing_group(self) -> TaskGroup | None:
        return self.parent_group

    def _widened(self) -> Linkable:
        return self if self.parent_group is None or self.parent_group.is_root else self.parent_group

    def __enter__(self) -> Self:
        scope.enter(self)
        return self

    def __exit__(self, *error: object) -> None:
        scope.leave()

    def __repr__(self) -> str:
        return f"<TaskGroup: {self.group_id}>"


class GroupFactory:
    """A `@task_group` function. Each call makes a group and runs the function inside it."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.options = options

    def override(self, **options: Any) -> GroupFactory:
        return GroupFactory(self.function, self.options | options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Returns what the function returns, or else the group."""
        defaults = {"group_id": self.function.__name__, "tooltip": self.function.__doc__ or ""}
        with TaskGroup(**{**defaults, "add_suffix_on_collision": True, **self.options}) as group:
            result = self.function(*args, **kwargs)
        return group if result is None else result


@overload
def task_group(function: Callable[..., Any], /) -> GroupFactory: ...
@overload
def task_group(
    group_id: str | None = None, **options: Any
) -> Callable[[Callable[..., Any]], GroupFactory]: ...
def task_group(group_id: Any = None, **options: Any) -> Any:
    """Make a function into a task group. It takes the arguments of `TaskGroup`."""
    if callable(group_id):
        return GroupFactory(group_id, options)
    named = {"group_id": group_id} if group_id else {}
    return lambda function: GroupFactory(function, named | options)
