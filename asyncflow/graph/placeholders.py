"""Arguments whose values are known only when the task runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from asyncflow.core.values import ATOMS

if TYPE_CHECKING:
    from asyncflow.graph.task import Task


class Placeholder:
    def resolve(self, context: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def producers(self) -> Sequence[Task]:
        """The tasks that must come before a task that is given this."""
        return ()

    def upstreams(self, taker: Task) -> Sequence[Task]:
        """The tasks that get an edge to `taker`, the task that is given this."""
        return self.producers()


class _Literal(Placeholder):
    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return self.value


class CallArgument(Placeholder):
    """Stands for the positional arguments, or the keywords, of whichever call is running."""

    def __init__(self, part: int) -> None:
        self._part = part

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return context["ti"].mapped_item()[self._part]

    def __repr__(self) -> str:
        return "<given by its caller>"


def literal(value: Any) -> Any:
    """Keep a value in a templated field from being rendered."""
    return _Literal(value)


def placeholders_in(value: Any) -> Iterator[Placeholder]:
    """The placeholders at any depth of containers and of objects with `template_fields`."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if type(item) in ATOMS or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Placeholder):
            yield item
        elif isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, (list, tuple, set)):
            pending += item
        else:
            pending += [getattr(item, name, None) for name in nested_template_fields(item)]


def nested_template_fields(value: object) -> Sequence[str]:
    fields = getattr(value, "template_fields", ())
    return fields if isinstance(fields, list | tuple) and not isinstance(value, type) else ()
