"""Drawing edges: `>>`, `<<`, labels and the chain functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar

from asyncflow.core.errors import ArgumentError, DefinitionError

if TYPE_CHECKING:
    from asyncflow.graph.group import TaskGroup
    from asyncflow.graph.task import Task

Linkables: TypeAlias = "Linkable | Iterable[Linkable]"
L = TypeVar("L", bound=Linkables)


class Linkable:
    """Whatever can stand beside `>>`: a task, a task's output, a group or a label."""

    @property
    def roots(self) -> Sequence[Task]:
        """The tasks at which an incoming edge arrives."""
        raise NotImplementedError

    @property
    def leaves(self) -> Sequence[Task]:
        """The tasks from which an outgoing edge leaves."""
        raise NotImplementedError

    def set_downstream(
        self, task_or_task_list: Linkables, edge_modifier: Label | None = None
    ) -> None:
        _connect([self], as_linkables(task_or_task_list), _text(edge_modifier))

    def set_upstream(
        self, task_or_task_list: Linkables, edge_modifier: Label | None = None
    ) -> None:
        _connect(as_linkables(task_or_task_list), [self], _text(edge_modifier))

    def __rshift__(self, other: L) -> L:
        self.set_downstream(other)
        return other

    def __lshift__(self, other: L) -> L:
        self.set_upstream(other)
        return other

    def __rrshift__(self, other: Linkables) -> Self:
        self.set_upstream(other)
        return self

    def __rlshift__(self, other: Linkables) -> Self:
        self.set_downstream(other)
        return self

    def _exits(self) -> Sequence[Task]:
        return self.leaves

    def _note_upstream(self, upper: Linkable, tasks: Sequence[Task]) -> None:
        """Told of each new upstream. Only a group records it."""

    def _note_downstream(self, lower: Linkable) -> None:
        """Told of each new downstream. Only a group records it."""

    def _enclosing_group(self) -> TaskGroup | None:
        return self.roots[0].task_group

    def _widened(self) -> Linkable:
        """What this stands for beside a label that crosses the border of a group."""
        return self


class Label(Linkable):
    """Text on the edges that pass through it: `check >> Label("if valid") >> load`."""

    def __init__(self, label: str | None = None) -> None:
        self.label = label
        self._above: list[Linkable] = []
        self._below: list[Linkable] = []

    def _attach(self, ends: list[Linkable], *, above: bool) -> None:
        (self._above if above else self._below).extend(ends)
        waiting = self._below if above else self._above
        if len({end._enclosing_group() for end in (*self._above, *self._below)}) > 1:
            # As in Airflow, a task on the side that was given first now stands for its group.
            waiting = [end._widened() for end in waiting]
        _connect(*((ends, waiting) if above else (waiting, ends)), self.label)


def _text(label: Label | None) -> str | None:
    return label.label if label else None


def as_linkables(ends: Linkables) -> list[Linkable]:
    items = (
        list(ends)
        if isinstance(ends, Iterable) and not isinstance(ends, Linkable | str)
        else [ends]
    )
    for item in items:
        if not isinstance(item, Linkable):
            hint = " Did you forget to call it?" if callable(item) else ""
            raise ArgumentError(f"Only tasks and task groups can be linked, not {item!r}.{hint}")
    return items


def _connect(above: list[Linkable], below: list[Linkable], label: str | None) -> None:
    without_dag: list[tuple[Task, Task]] = []  # Another of these edges may bring them into a DAG.
    for upper in above:
        # Computed once, since an edge drawn inside a group would change its leaves.
        sources = () if isinstance(upper, Label) else upper._exits()
        for lower in below:
            if isinstance(upper, Label):
                upper._attach([lower], above=False)
            elif isinstance(lower, Label):
                lower._attach([upper], above=True)
            else:
                lower._note_upstream(upper, sources)
                upper._note_downstream(lower)
                for target in lower.roots:
                    for source in sources:
                        if source._dag or target._dag:
                            source._add_edge(target, label)
                        else:
                            without_dag.append((source, target))
    for source, target in without_dag:
        source._add_edge(target, label)


def chain(*tasks: Linkables) -> None:
    """Link each argument to the next. Two lists are linked item by item."""
    for upper, lower in pairwise(tasks):
        above, below = as_linkables(upper), as_linkables(lower)
        if isinstance(upper, Linkable) or isinstance(lower, Linkable):
            _connect(above, below, None)
        elif len(above) != len(below):
            raise DefinitionError(
                f"chain() pairs the items of two lists, but got {len(above)} and {len(below)} "
                "items. chain_linear() links every item to every item."
            )
        else:
            for source, target in zip(above, below, strict=True):
                source.set_downstream(target)


def chain_linear(*elements: Linkables) -> None:
    """Link every item of each argument to every item of the next."""
    if len(elements) < 2:
        raise DefinitionError("chain_linear() needs two arguments or more. Is a `*` missing?")
    for upper, lower in pairwise(map(as_linkables, elements)):
        _connect(upper, lower, None)


def cross_downstream(from_tasks: Linkables, to_tasks: Linkables) -> None:
    """Link every task of the first list to every task of the second."""
    chain_linear(from_tasks, to_tasks)
