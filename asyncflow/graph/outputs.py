"""A task's output as a stand-in for its value, and the ways to reshape one without a task."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from msgspec import Struct

from asyncflow.core.copying import isolate
from asyncflow.core.errors import ArgumentError, MappingError, XComNotFound
from asyncflow.graph.arguments import at_least, convert, optional, seconds
from asyncflow.graph.brackets import CanBracket
from asyncflow.graph.placeholders import Placeholder

if TYPE_CHECKING:
    import typing_extensions

    from asyncflow.graph.task import Task

    # So that a type checker lets an output pass for the value that it stands for.
    class _AnyValue(Any): ...  # type: ignore[misc]

    Value = typing_extensions.TypeVar("Value", covariant=True, default=Any)
else:
    _AnyValue, Value = object, TypeVar("Value", covariant=True)

RETURN_KEY = "return_value"
_MISSING: Any = object()

Read = Callable[[Placeholder], Any]
"""Gives the value behind a plain output, or behind a part of the run's input."""


class Batching(Struct, frozen=True):
    size: int
    max_wait: float | None


class Items(Sequence[Any]):
    """Makes each item when it is asked for, which is inside the try that needs it."""

    sources: Sequence[Items] = ()
    """For an expansion's items, the outputs that they are made from, in the order of reading."""

    def __init__(self, length: int, item: Callable[[int], Any]) -> None:
        self.length = length
        self._item = item

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self._item(index)

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, range(self.length))


def is_mappable(value: Any) -> bool:
    return isinstance(value, Sequence | Mapping) and not isinstance(value, str | bytes | bytearray)


def items_of(value: Any, source: str) -> Items:
    """A dict's items are its pairs."""
    if not is_mappable(value):
        kind = "nothing" if value is None else f"a {type(value).__name__}"
        raise MappingError(f"Only a list or a dict can be mapped over, and {source} gave {kind}.")
    items = list(value.items()) if isinstance(value, Mapping) else value
    return Items(len(items), lambda index: isolate(items[index]))


class XComArg(Placeholder, CanBracket, Generic[Value], _AnyValue):
    """A task's output. Passing it to another task passes the value and draws the edge."""

    def __init__(self, operator: Task, key: str = RETURN_KEY) -> None:
        self.operator = operator
        self.key = key

    @property
    def is_result(self) -> bool:
        return self.key == RETURN_KEY

    @property
    def is_one_result(self) -> bool:
        """Whether it stands for the return value of exactly one instance."""
        task = self.operator
        is_many = task.is_mapped or task.mapped_group or task.yields_items
        return type(self) is XComArg and self.is_result and not is_many

    @property
    def calls_function(self) -> bool:
        """Whether resolving it calls a function that was given to `map`."""
        return False

    def outputs(self) -> Sequence[XComArg]:
        """The plain outputs that it is made from."""
        return (self,)

    def producers(self) -> Sequence[Task]:
        return [output.operator for output in self.outputs()]

    @property
    def roots(self) -> Sequence[Task]:
        return self.producers()

    @property
    def leaves(self) -> Sequence[Task]:
        return self.producers()

    def resolve(self, context: Mapping[str, Any]) -> Any:
        value = context["ti"].output_of(self.operator, self.key, _MISSING)
        if value is not _MISSING:
            return value
        if self.is_result or self.operator.multiple_outputs:
            return None
        raise XComNotFound(
            f"`{self.operator.task_id}` pushed no XCom named `{self.key}`. To index a returned "
            "dict, give that task `multiple_outputs=True`."
        )

    def items(self, read: Read) -> Items:
        return items_of(read(self), f"`{self.operator.task_id}`")

    def growing_source(self) -> tuple[XComArg, Batching | None] | None:
        """The plain output whose items it can follow as they arrive, if there is one."""
        return self, None

    def made_from(self, items: Items) -> Items:
        """Its items, given the items or batches of its `growing_source`."""
        return items

    def batch(self, size: int, *, max_wait: timedelta | float | None = None) -> XComArg:
        """Lists of up to `size` items. Of a mapped task or a stream, each is made as they come.

        max_wait: a batch is sent unfilled once its first item has waited this long.
        """
        wait = convert("max_wait", max_wait, optional(seconds))
        return _Batched(self, Batching(convert("size", size, at_least(1)), wait))

    def outcomes(self) -> XComArg:
        """An `Outcome` for each mapped instance. A task that takes them runs even if some fail."""
        if type(self) is not XComArg or not (self.operator.is_mapped or self.operator.mapped_group):
            raise ArgumentError(f"Only a mapped task's own output has outcomes, and not {self!r}.")
        return Outcomes(self.operator, "outcomes")

    def map(self, f: Callable[[Any], Any]) -> XComArg:
        """Each item passed through a plain function, which may skip or fail just that instance."""
        if hasattr(f, "expand"):
            raise ArgumentError("map() takes a plain function. For a @task, use its expand().")
        return _Mapped([self], lambda items: Items(len(items), lambda index: f(items[index])))

    def zip(self, *others: XComArg, fillvalue: Any = _MISSING) -> XComArg:
        """Tuples of items: as many as the shortest has, or with a `fillvalue` the longest."""

        def zipped(*lists: Items) -> Items:
            length = (min if fillvalue is _MISSING else max)(map(len, lists))
            return Items(
                length, lambda i: tuple(x[i] if i < len(x) else isolate(fillvalue) for x in lists)
            )

        return _Reshaped([self, *others], zipped)

    def concat(self, *others: XComArg) -> XComArg:
        def joined(*lists: Items) -> Items:
            def item(index: int) -> Any:
                for items in lists:
                    if index < len(items):
                        return items[index]
                    index -= len(items)
                raise IndexError(index)

            return Items(sum(map(len, lists)), item)

        return _Reshaped([self, *others], joined)

    def __getitem__(self, key: str) -> XComArg:
        if not isinstance(key, str):
            raise ArgumentError(f"A task's output is indexed by an XCom's key, not by {key!r}.")
        return XComArg(self.operator, key)

    def __iter__(self) -> NoReturn:
        raise ArgumentError(
            f"The output of `{self.operator.task_id}` does not exist until the DAG runs, so it "
            "cannot be unpacked or looped over here. To run a task for each item, use expand()."
        )

    def __str__(self) -> str:
        """A template, so that an output can be part of an f-string."""
        task, ti, where = self.operator, "ti", f"task_ids={self.operator.task_id!r}"
        if task.dag_dialect.is_airflow:  # Projects' tests compare the text.
            ti, where = "task_instance", f"{where}, dag_id={task.dag_id!r}"
        template = f"{{{{ {ti}.xcom_pull({where}, key={self.key!r}) }}}}"
        if dag := task.get_dag():
            dag.formatted.add(template)
        return template

    def __repr__(self) -> str:
        return f"XComArg({self.operator!r}, {self.key!r})"


class Outcomes(XComArg):
    def growing_source(self) -> None:
        return None

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return context["ti"].outcomes_of(self.operator.task_id)

    def __getitem__(self, key: str) -> NoReturn:
        raise ArgumentError("What outcomes() gives has no keys.")

    __str__ = XComArg.__repr__


class _Reshaped(XComArg):
    def __init__(self, parts: Sequence[XComArg], reshape: Callable[..., Items]) -> None:
        for part in parts:
            if not isinstance(part, XComArg):
                raise ArgumentError(f"zip() and concat() take tasks' outputs, not {part!r}.")
        super().__init__(parts[0].operator)
        self._parts = parts
        self._reshape = reshape

    @property
    def calls_function(self) -> bool:
        return isinstance(self, _Mapped) or any(part.calls_function for part in self._parts)

    def outputs(self) -> Sequence[XComArg]:
        return [output for part in self._parts for output in part.outputs()]

    def items(self, read: Read) -> Items:
        return self._reshape(*(part.items(read) for part in self._parts))

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return list(self.items(lambda output: output.resolve(context)))

    def __getitem__(self, key: str) -> NoReturn:
        raise ArgumentError("What map(), zip(), concat() or batch() gives has no keys.")

    def growing_source(self) -> tuple[XComArg, Batching | None] | None:
        return None

    __str__ = XComArg.__repr__


class _Mapped(_Reshaped):
    def growing_source(self) -> tuple[XComArg, Batching | None] | None:
        return self._parts[0].growing_source()

    def made_from(self, items: Items) -> Items:
        return self._reshape(self._parts[0].made_from(items))


class _Batched(_Reshaped):
    def __init__(self, part: XComArg, batching: Batching) -> None:
        def chunked(items: Items) -> Items:
            starts = range(0, len(items), size := batching.size)
            every = range(len(items))
            return Items(len(starts), lambda n: [items[i] for i in every[starts[n] :][:size]])

        super().__init__([part], chunked)
        self.batching = batching

    def growing_source(self) -> tuple[XComArg, Batching | None] | None:
        found = self._parts[0].growing_source()
        return (found[0], self.batching) if found and not found[1] else None

    def made_from(self, items: Items) -> Items:
        def batch(number: int) -> list[Any]:
            values = items[number]
            return list(self._parts[0].made_from(Items(len(values), values.__getitem__)))

        return Items(0, batch)
