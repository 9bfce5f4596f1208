"""Task groups. Every DAG has an unnamed one at its root."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from asyncflow.core import signatures
from asyncflow.core.errors import DefinitionError, TaskNotFound
from asyncflow.core.wording import did_you_mean
from asyncflow.graph import arguments, scope
from asyncflow.graph.edges import Linkable
from asyncflow.graph.expansion import Expansion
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
                "TaskGroup", name, signatures.signature(TaskGroup).parameters
            )
        self.prefix_group_id = prefix_group_id
        self.default_args = dict(default_args or {})
        self.tooltip = tooltip
        self.ui_color = ui_color
        self.ui_fgcolor = ui_fgcolor
        self.doc_md = doc_md
        self.children: dict[str, Task | TaskGroup] = {}
        self._above: dict[Task, None] = {}
        self.upstream_group_ids: set[str | None] = set()
        self.downstream_group_ids: set[str | None] = set()
        self.upstream_task_ids: set[str] = set()
        self.downstream_task_ids: set[str] = set()
        """As in Airflow, these have only what was linked to the group as a whole."""
        self.group_display_name = group_display_name
        arguments.warn_of_near_misses(self.default_args, TASK_OPTIONS)

        self.dag: DAG
        self.parent_group: TaskGroup | None = None
        self.group_id: str | None = None
        self.expansion: Expansion | None = None
        self.mapped_group: TaskGroup | None = None
        """Itself or the group around it, if one of them is mapped."""
        self.label: Any = group_display_name or None
        if group_id is None and dag is not None:
            self.dag = dag
            return
        parent = parent_group or scope.current_group(dag)
        is_free = parent and parent.dag.dialect.unprefixed_group_ids_are_free
        if is_free and not prefix_group_id and group_id and isinstance(group_id, str):
            name = group_id
        else:
            name = check_id("group id", group_id)
        if parent is None:
            raise DefinitionError(f"The group `{name}` must be inside a DAG, or be given `dag=`.")
        self.dag, self.parent_group, self.mapped_group = parent.dag, parent, parent.mapped_group
        if add_suffix_on_collision:
            name = self.dag.ids.unused(parent.id_prefix, name)
        self.group_id = parent.id_prefix + name
        self.label = group_display_name or name
        self.default_args = parent.default_args | self.default_args
        self.dag.ids.claim(self.group_id)
        self.dag.task_group_dict[self.group_id] = parent.children[self.group_id] = self

    @property
    def is_root(self) -> bool:
        return self.group_id is None

    @property
    def id_prefix(self) -> str:
        return f"{self.group_id}." if self.prefix_group_id and self.group_id else ""

    def child_id(self, label: str) -> str:
        return self.id_prefix + label

    def get_child_by_label(self, label: str) -> Task | TaskGroup:
        name = self.child_id(label)
        if name not in self.children:
            raise TaskNotFound(f"{self!r} has no `{name}`.{did_you_mean(name, self.children)}")
        return self.children[name]

    __getitem__ = get_child_by_label

    @property
    def node_id(self) -> str | None:
        return self.group_id

    def has_task(self, task: Task) -> bool:
        return task in self.iter_tasks()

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
        """Its last tasks, without teardowns: what follows a group does not wait for those."""
        inside = {task.task_id: task for task in self}
        pending = [task for task in self if task.downstream_task_ids.isdisjoint(inside)]
        found = dict.fromkeys(pending)
        for task in pending:
            for above in task.upstream_list if task.is_teardown else ():
                below = (inside[name] for name in above.downstream_task_ids if name in inside)
                is_last = not above.is_setup and all(other.is_teardown for other in below)
                if (
                    above.task_id in inside
                    and above not in found
                    and (above.is_teardown or is_last)
                ):
                    found[above] = None
                    pending.append(above)
        return [task for task in found if not task.is_teardown]

    def get_roots(self) -> Iterator[Task]:
        return iter(self.roots)

    def get_leaves(self) -> Iterator[Task]:
        return iter(self.leaves)

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id

    def _exits(self) -> Sequence[Task]:
        """An edge from an empty group leaves from whatever is above the group."""
        return self.leaves or list(self._above)

    def _note_upstream(self, upper: Linkable, tasks: Sequence[Task]) -> None:
        if isinstance(upper, TaskGroup):
            self.upstream_group_ids.add(upper.group_id)
        else:
            self.upstream_task_ids.update(task.task_id for task in tasks)
        if self.dag.dialect.empty_groups_pass_edges:
            self._above.update(dict.fromkeys(tasks))

    def _note_downstream(self, lower: Linkable) -> None:
        if isinstance(lower, TaskGroup):
            self.downstream_group_ids.add(lower.group_id)
        else:
            self.downstream_task_ids.update(task.task_id for task in lower.roots)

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
