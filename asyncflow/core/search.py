"""A page of a filtered, ordered list, as data. The store turns the same into SQL."""

import operator
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from glob import escape
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
_WILDCARDS = str.maketrans("%_", "*?")


def is_like(text: str, patterns: Iterable[str]) -> bool:
    """As SQL's LIKE, whatever the case, with any of the patterns."""
    return any(
        fnmatchcase(text.lower(), escape(each.lower()).translate(_WILDCARDS)) for each in patterns
    )


_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "like": is_like,
    "not in": lambda value, others: value not in others,
}


class Filter(NamedTuple):
    field: str
    relation: str
    """`in`, `not in` and `like` take a list. Only `in` ever holds for `None`."""
    value: Any

    def holds_for(self, value: object) -> bool:
        if self.relation == "in":
            return value in self.value
        return value is not None and _RELATIONS[self.relation](value, self.value)


class Order(NamedTuple):
    """`None` counts as the largest value."""

    field: str
    is_descending: bool = False


class Search(NamedTuple):
    filters: Sequence[Filter] = ()
    orders: Sequence[Order] = ()
    offset: int = 0
    limit: int = 2**62

    def where(self, *filters: Filter) -> "Search":
        return self._replace(filters=[*self.filters, *filters])

    def then_by(self, *fields: str) -> "Search":
        return self._replace(orders=[*self.orders, *map(Order, fields)])

    def among(self, rows: Iterable[T]) -> tuple[list[T], int]:
        """The page, and how many rows pass the filters."""
        found = list(rows)
        for each in self.filters:
            found = [row for row in found if each.holds_for(getattr(row, each.field))]
        for field, is_descending in reversed(self.orders):
            found.sort(key=partial(_rank, field), reverse=is_descending)
        return found[self.offset : self.offset + self.limit], len(found)


def _rank(field: str, row: object) -> tuple[bool, Any]:
    value = getattr(row, field)
    return value is None, value


class RunFacts(NamedTuple):
    """What runs are searched by."""

    key: float
    """It grows from each run to the next."""
    dag_id: str
    run_id: str
    logical_time: float
    due: float
    """For a run of a schedule its logical time, and otherwise when it was free to start."""
    run_type: str
    state: str
    started: float | None
    ended: float | None
    duration: float | None


class InstanceFacts(NamedTuple):
    """What task instances are searched by. The fields come from the run and the latest try."""

    key: float
    dag_id: str
    run_id: str
    logical_time: float
    due: float
    task_id: str
    map_index: int
    state: str | None
    number: int = 0
    started: float | None = None
    ended: float | None = None
    duration: float | None = None


OF_THE_RUN = RunFacts._fields[:5]
OF_THE_TRY = InstanceFacts._fields[-4:]
