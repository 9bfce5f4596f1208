"""`Limit`: how often, and how many at once, for each key."""

from __future__ import annotations

import inspect
import math
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from types import FrameType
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
    name: limits of one name are one limit. By default it is named after its first task or,
        if DAGs import it from another module, after that module.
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
        self.former_names: list[str] = []
        """It holds under these too, as runs of an earlier version may be going."""
        self._in_module = None if name else self._place_in_module(sys._getframe(1))

    def _place_in_module(self, frame: FrameType) -> tuple[str, str] | None:
        """If a module makes it while being imported: the file, and a name for every process."""
        names = frame.f_globals
        module = names.get("__name__", "__main__")
        if frame.f_code.co_name != "<module>" or module.startswith(("__main__", "dag_file_")):
            return None
        made = names.setdefault("__limits__", [])
        made.append(repr(self))
        return os.path.abspath(frame.f_code.co_filename), f"{module}:{self}:{made.count(made[-1])}"

    def take_default_names(self, of_task: list[str], dag_file: str) -> None:
        """Which task is the first to use an imported limit depends on the order of loading."""
        if self.name is None:
            file, in_module = self._in_module or (dag_file, "")
            self.name, *self.former_names = of_task if file == dag_file else [in_module]

    @property
    def starts(self) -> int:
        """The rate as a whole number of starts in each `window`."""
        return max(1, int(self.rate or 0))

    @property
    def window(self) -> float:
        return self.per * self.starts / (self.rate or 1)

    def __repr__(self) -> str:
        return f"Limit(rate={self.rate}, per={self.per:g}, concurrency={self.concurrency})"
