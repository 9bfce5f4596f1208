"""How many runs wait, and whose they are."""

from __future__ import annotations

from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class Backlog:
    """The runs that wait to be stored, to begin, or for a slot for one of their tasks."""

    def __init__(self) -> None:
        self.size = 0
        self.by_tenant: dict[str, int] = {}

    def change(self, tenant: str, runs: int) -> None:
        self.size += runs
        if left := self.by_tenant.pop(tenant, 0) + runs:
            self.by_tenant[tenant] = left


class Turns(OrderedDict[str, T], Generic[T]):
    """A queue for each tenant that has one. The first is to be served next."""

    def first(self) -> tuple[str, T]:
        return next(iter(self.items()))

    def end_turn(self, tenant: str) -> None:
        if self[tenant]:
            self.move_to_end(tenant)
        else:
            del self[tenant]
