"""`Limit`: how often, and how many at once, for each key."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from asyncflow.core.errors import ArgumentError
from asyncflow.graph.arguments import at_least, convert, optional, positive_seconds


def _rate(rate: float) -> float:
    if not 0 < rate < math.inf:
        raise ValueError("give a number above zero.")
    return rate


def key_function(key: Any) -> Any:
    if not callable(key) or inspect.iscoroutinefunction(key):
        raise TypeError("give a quick, plain function of the task's arguments.")
    return key


class Limit:
    """Holds over all runs, and over all the tasks that are given this one object.

    rate: at most this many tries start in any stretch of `per`, by default a second.
    concurrency: at most this many are under way at once.
    key: each value that it returns has a limit of its own. It gets the task's arguments and
        the context keys that it names or, if it names none, the task's first argument.
    name: limits of one name are one limit. By default it is named after its first task.
    """

    def __init__(
        self,
        *,
        rate: float | None = None,
        per: timedelta | float = 1,
        concurrency: int | None = None,
        key: Callable[..., Any] | None = None,
        name: str | None = None,
    ) -> None:
        if rate is None and concurrency is None:
            raise ArgumentError("A Limit needs a rate, a concurrency or both.")
        self.rate: float | None = convert("rate", rate, optional(_rate))
        self.per: float = convert("per", per, positive_seconds)
        self.concurrency: int | None = convert("concurrency", concurrency, optional(at_least(1)))
        self.key: Callable[..., Any] | None = convert("key", key, optional(key_function))
        self.name = name

    @property
    def starts(self) -> int:
        """The rate as a whole number of starts in each `window`."""
        return max(1, int(self.rate or 0))

    @property
    def window(self) -> float:
        return self.per * self.starts / (self.rate or 1)

    def __repr__(self) -> str:
        return f"Limit(rate={self.rate}, per={self.per:g}, concurrency={self.concurrency})"
