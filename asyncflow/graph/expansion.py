"""What a task or a group is mapped over, and how one index's arguments come out of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from asyncflow.core.copying import isolate
from asyncflow.core.errors import ArgumentError, MappingError, TemplateError
from asyncflow.graph import scope
from asyncflow.graph.arguments import warn
from asyncflow.graph.inputs import RunInput
from asyncflow.graph.outputs import Batching, Items, Read, XComArg, is_mappable, items_of
from asyncflow.graph.placeholders import Placeholder, placeholders_in

if TYPE_CHECKING:
    from asyncflow.graph.task import Task

MOST_ITEMS = 1_000_000
_REQUIRED: Any = object()

Render = Callable[[Any], Any]


class Expansion:
    """The mapped arguments: each a list, a dict or a task's output."""

    def __init__(self, arguments: Mapping[str, Any], fixed: Iterable[str]) -> None:
        for name, value in arguments.items():
            if not isinstance(value, XComArg | RunInput) and not is_mappable(value):
                raise ArgumentError(
                    f"`{name}` must be a list, a dict or a task's output to be mapped over, not "
                    f"{type(value).__name__}. A value for every instance goes in partial()."
                )
        self.arguments = dict(arguments)
        self._fixed = frozenset(fixed)
        self.holds_templates = True
        """If not, even the items that its file has written out are not rendered."""

    def outputs(self) -> list[XComArg]:
        """The outputs that must exist before the number of instances is known."""
        mapped = (value for value in self.arguments.values() if isinstance(value, XComArg))
        return [output for value in mapped for output in value.outputs()]

    @property
    def calls_function(self) -> bool:
        return any(isinstance(v, XComArg) and v.calls_function for v in self.arguments.values())

    def producers(self) -> list[Task]:
        return [task for each in placeholders_in(self.arguments) for task in each.producers()]

    def items(self, read: Read) -> Items:
        """For each index, the dict of its arguments. Nothing is built until it is asked for."""
        values: list[Any] = []

        def noting(output: Placeholder) -> Any:
            values.append(read(output))
            return values[-1]

        lists = [
            value.items(noting)
            if isinstance(value, XComArg)
            else items_of(noting(value) if isinstance(value, RunInput) else value, f"`{name}`")
            for name, value in self.arguments.items()
        ]
        length = math.prod(items.length for items in lists)
        if length > MOST_ITEMS:
            sizes = " x ".join(f"{items.length:,}" for items in lists)
            raise MappingError(
                f"Mapping over {sizes} items passes the limit of {MOST_ITEMS:,} instances."
            )
        items = Items(length, lambda index: self._arguments_at(lists, index))
        items.sources = [items_of(each, "") for each in values] if self.calls_function else ()
        return items

    def growing_source(self) -> tuple[XComArg, Batching | None] | None:
        value, *others = self.arguments.values()
        return value.growing_source() if isinstance(value, XComArg) and not others else None

    def growing_items(self, value_at: Callable[[int, str], Any]) -> Items:
        """Like `items`, for a feed, which sets the length. `value_at` takes an index and a key."""
        (value,) = self.arguments.values()
        key = value.outputs()[0].key
        lists = [value.made_from(source := Items(0, lambda index: value_at(index, key)))]
        items = Items(0, lambda index: self._arguments_at(lists, index))
        items.sources = [source]
        return items

    def _arguments_at(self, lists: Sequence[Items], index: int) -> dict[str, Any]:
        raise NotImplementedError

    def _is_authored(self, name: str) -> bool:
        """Whether the argument was written in the DAG file, so that it may hold templates."""
        raise NotImplementedError

    def arguments_in(self, context: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
        """The running instance's arguments, and the names of those that may hold templates."""
        item = context["ti"].mapped_item()
        if isinstance(item, Placeholder):  # An output in the list that expand_kwargs() was given.
            return self._checked(item.resolve(context)), set()
        arguments = self._checked(item)
        return arguments, set(filter(self._is_authored, arguments if self.holds_templates else ()))

    def task_arguments_in(self, context: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
        """The same, where a task is mapped and not a group."""
        return self.arguments_in(context)

    def _checked(self, item: Any) -> dict[str, Any]:
        return item  # type: ignore[no-any-return]

    def argument(self, name: str, default: Any = _REQUIRED) -> MappedArgument:
        return MappedArgument(self, name, default)

    def all_arguments(self, fixed: Mapping[str, Any]) -> MappedArgument:
        return _AllArguments(self, "", dict(fixed))


class ProductExpansion(Expansion):
    """`expand(a=..., b=...)`: every combination, the last argument varying fastest."""

    def __init__(self, arguments: Mapping[str, Any], fixed: Iterable[str]) -> None:
        super().__init__(arguments, fixed)
        if not arguments:
            raise ArgumentError("expand() needs an argument to map over.")
        for name in self._fixed & arguments.keys():
            raise ArgumentError(f"`{name}` is given to both partial() and expand().")

    def _arguments_at(self, lists: Sequence[Items], index: int) -> dict[str, Any]:
        if len(lists) == 1:
            return dict.fromkeys(self.arguments, lists[0][index])
        values = []
        for items in reversed(lists):
            index, position = divmod(index, items.length)
            values.append(items[position])
        return dict(zip(self.arguments, reversed(values), strict=True))

    def _is_authored(self, name: str) -> bool:
        return not isinstance(self.arguments[name], Placeholder)


class KeywordsExpansion(Expansion):
    """`expand_kwargs([...])`: a dict of arguments for each index."""

    def __init__(self, dicts: Any, fixed: Iterable[str]) -> None:
        super().__init__({"kwargs": dicts}, fixed)

    def task_arguments_in(self, context: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
        arguments, templates = self.arguments_in(context)
        dag = context["dag"]
        is_input = isinstance(self.arguments["kwargs"], RunInput)
        if templates or is_input or not dag.dialect.pulled_keywords_are_templates:
            return arguments, templates
        if conf := context["dag_run"].conf:
            _refuse_templates_from(conf, arguments, dag.get_template_env())
        return arguments, set(arguments)

    def _arguments_at(self, lists: Sequence[Items], index: int) -> dict[str, Any]:
        return lists[0][index]  # type: ignore[no-any-return]

    def _checked(self, item: Any) -> dict[str, Any]:
        if not isinstance(item, Mapping) or not all(isinstance(name, str) for name in item):
            raise MappingError(
                f"expand_kwargs() needs dicts with string keys, not {type(item).__name__}."
            )
        for name in self._fixed & item.keys():
            raise MappingError(f"`{name}` is given to both partial() and expand_kwargs().")
        return dict(item)

    def _is_authored(self, name: str) -> bool:
        return not isinstance(self.arguments["kwargs"], Placeholder)


def _refuse_templates_from(conf: Any, arguments: Mapping[str, Any], jinja: Any) -> None:
    """A task may have passed the conf's text on, whole or in pieces."""
    from asyncflow.graph.shell_text import texts_in

    starts = jinja.variable_start_string, jinja.block_start_string, jinja.comment_start_string
    marks = [*filter(None, (*starts, jinja.line_statement_prefix))]
    for name, value in arguments.items():
        if any(mark in text for text in texts_in(value) for mark in marks):
            if any(m in text or text.endswith(m[0]) for text in texts_in(conf) for m in marks):
                raise TemplateError(
                    f"`{name}` from expand_kwargs() is not rendered, as it may hold a template "
                    "from the run's conf."
                )
            return  # The conf is the same for the other arguments.


class MappedArgument(Placeholder):
    """Stands for one mapped argument of whichever index is running."""

    def __init__(self, expansion: Expansion, name: str, default: Any) -> None:
        self._expansion = expansion
        self._name = name
        self._default = default

    def resolve(self, context: Mapping[str, Any], render: Render = lambda value: value) -> Any:
        arguments, authored = self._expansion.arguments_in(context)
        value = arguments.get(self._name, self._default)
        if value is _REQUIRED:
            raise MappingError(f"This item of expand_kwargs() lacks `{self._name}`.")
        return render(value) if self._name in authored or self._name not in arguments else value

    def upstreams(self, taker: Task) -> Sequence[Task]:
        return self._expansion.producers() if taker.dag_dialect.items_make_edges else ()

    def __getitem__(self, key: object) -> Any:
        raise ArgumentError(
            f"`{self._name}` has no value until the DAG runs. Index it inside a task."
        )

    def __str__(self) -> str:
        if group := scope.current_group(None):
            problem = (
                f"`{self._name}` has no value until the DAG runs, so it cannot be formatted into "
                "a string. Pass it to a task as an argument of its own."
            )
            if not group.dag.dialect.task_arguments_are_templates:
                raise ArgumentError(problem)
            warn(problem)  # Airflow loads such a file, which may only be printing it.
        return repr(self)

    def __repr__(self) -> str:
        return f"<mapped argument {self._name}>"


class _AllArguments(MappedArgument):
    """Stands for the fixed arguments, overlaid with all the mapped ones."""

    def producers(self) -> Sequence[Task]:
        return [task for each in placeholders_in(self._default) for task in each.producers()]

    def resolve(self, context: Mapping[str, Any], render: Render = lambda value: value) -> Any:
        arguments, authored = self._expansion.task_arguments_in(context)
        mapped = {name: render(v) if name in authored else v for name, v in arguments.items()}
        return render(isolate(self._default)) | mapped
