"""Arguments whose values are known only when the task runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from asyncflow.core.errors import ArgumentError, XComNotFound
from asyncflow.core.values import ATOMS
from asyncflow.graph.edges import Linkable

if TYPE_CHECKING:
    from asyncflow.graph.task import Task

RETURN_KEY = "return_value"
_MISSING = object()


class Placeholder:
    def resolve(self, context: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def producers(self) -> Sequence[Task]:
        """The tasks that must come before a task that is given this."""
        return ()


class _Literal(Placeholder):
    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return self.value


def literal(value: Any) -> Any:
    """Keep a value in a templated field from being rendered."""
    return _Literal(value)


class XComArg(Placeholder, Linkable):
    """A task's output. Passing it to another task passes the value and draws the edge."""

    def __init__(self, operator: Task, key: str = RETURN_KEY) -> None:
        self.operator = operator
        self.key = key

    def producers(self) -> Sequence[Task]:
        return (self.operator,)

    @property
    def roots(self) -> Sequence[Task]:
        return self.producers()

    @property
    def leaves(self) -> Sequence[Task]:
        return self.producers()

    def resolve(self, context: Mapping[str, Any]) -> Any:
        value = context["ti"].output_of(self.operator.task_id, self.key, _MISSING)
        if value is not _MISSING:
            return value
        if self.key == RETURN_KEY or self.operator.multiple_outputs:
            return None
        raise XComNotFound(
            f"`{self.operator.task_id}` pushed no XCom named `{self.key}`. To index a returned "
            "dict, give that task `multiple_outputs=True`."
        )

    def __getitem__(self, key: str) -> XComArg:
        if not isinstance(key, str):
            raise ArgumentError(f"A task's output is indexed by an XCom's key, not by {key!r}.")
        return XComArg(self.operator, key)

    def __iter__(self) -> NoReturn:
        raise ArgumentError(
            f"The output of `{self.operator.task_id}` does not exist until the DAG runs, so it "
            "cannot be unpacked or looped over here."
        )

    def __str__(self) -> str:
        """A template, so that an output can be part of an f-string."""
        return f"{{{{ ti.xcom_pull(task_ids={self.operator.task_id!r}, key={self.key!r}) }}}}"

    def __repr__(self) -> str:
        return f"XComArg({self.operator!r}, {self.key!r})"


def placeholders_in(value: Any) -> Iterator[Placeholder]:
    """Those in an argument, however deep in containers or in objects with `template_fields`."""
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
        elif isinstance(item, list | tuple | set):
            pending += item
        else:
            pending += [getattr(item, name, None) for name in nested_template_fields(item)]


def nested_template_fields(value: object) -> Sequence[str]:
    fields = getattr(value, "template_fields", ())
    return fields if isinstance(fields, list | tuple) and not isinstance(value, type) else ()
