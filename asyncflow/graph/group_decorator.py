"""`@task_group`, which makes a function into a factory of groups."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, overload

from asyncflow.core import signatures
from asyncflow.core.errors import DefinitionError
from asyncflow.graph import scope
from asyncflow.graph.arguments import warn
from asyncflow.graph.expansion import Expansion, KeywordsExpansion, ProductExpansion
from asyncflow.graph.group import TaskGroup

P = ParamSpec("P")
_POSITIONAL_ID = "positional id"


class GroupFactory(Generic[P]):
    """Each call makes a group and runs the function inside it."""

    def __init__(
        self,
        function: Callable[P, Any],
        options: dict[str, Any],
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.options = options
        self._fixed = dict(fixed or {})

    def override(self, **options: Any) -> GroupFactory[P]:
        return GroupFactory(self.function, self.options | options, self._fixed)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Returns what the function returns, or else the group."""
        return self._build(None, args, kwargs)

    def partial(self, **kwargs: Any) -> GroupFactory[...]:
        """The arguments that are the same for every index of `expand`."""
        return GroupFactory(self.function, self.options, self._fixed | kwargs)

    def expand(self, **kwargs: Any) -> Any:
        """Run the group once for each item. Each index goes through it at its own pace."""
        expansion = ProductExpansion(kwargs, self._fixed)
        return self._build(expansion, (), {name: expansion.argument(name) for name in kwargs})

    def expand_kwargs(self, kwargs: Any) -> Any:
        """The same, with a dict of arguments for each index."""
        expansion = KeywordsExpansion(kwargs, self._fixed)
        parameters = signatures.signature(self.function).parameters.values()
        mapped = {
            p.name: expansion.argument(p.name, *([] if p.default is p.empty else [p.default]))
            for p in parameters
            if p.name not in self._fixed and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        return self._build(expansion, (), mapped)

    def _build(self, expansion: Expansion | None, args: Any, kwargs: dict[str, Any]) -> Any:
        doc = self.function.__doc__
        defaults: dict[str, Any] = {
            "group_id": self.function.__name__,
            "tooltip": doc or "",
            "doc_md": doc,
        }
        options = dict(self.options)
        if positional_id := options.pop(_POSITIONAL_ID, None):
            outer = scope.current_group(options.get("dag"))
            if outer is None or outer.dag.dialect.groups_take_positional_id:
                defaults["group_id"] = positional_id
            else:
                warn(f"As in Airflow, that id is ignored. Write group_id={positional_id!r}.")
        with TaskGroup(**{**defaults, "add_suffix_on_collision": True, **options}) as group:
            if expansion:
                if group.mapped_group:
                    raise DefinitionError(
                        f"`{group.group_id}` is in a mapped group, so it cannot be mapped itself."
                    )
                group.expansion, group.mapped_group = expansion, group
                expansion.holds_templates = not group.dag.dialect.is_airflow
            result = self.function(*args, **self._fixed | kwargs)
        if expansion:
            group.set_upstream(expansion.producers())
        return group if result is None else result


@overload
def task_group(function: Callable[P, Any], /) -> GroupFactory[P]: ...
@overload
def task_group(
    first: str | None = None, /, **options: Any
) -> Callable[[Callable[P, Any]], GroupFactory[P]]: ...
def task_group(first: Any = None, /, **options: Any) -> Any:
    """Make a function into a task group. It takes the arguments of `TaskGroup`."""
    if callable(first):
        return GroupFactory(first, options)
    options = {name: value for name, value in options.items() if value or name != "group_id"}
    named = {_POSITIONAL_ID: first} if first else {}
    return lambda function: GroupFactory(function, named | options)
