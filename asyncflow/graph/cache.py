"""`Cache`: reusing a task's success in other runs."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from asyncflow.graph.arguments import convert, optional, positive_seconds
from asyncflow.graph.limit import key_function


class Cache:
    """An entry belongs to its DAG and its task. A failure is never kept.

    key: instances for which it returns the same value have the same result. It gets the task's
        arguments and the context keys that it names or, if it names none, the only argument.
    ttl: for how long an entry is used. By default, until a clear renews it.
    """

    def __init__(self, *, key: Callable[..., Any], ttl: timedelta | float | None = None) -> None:
        self.key: Callable[..., Any] = convert("key", key, key_function)
        self.ttl: float | None = convert("ttl", ttl, optional(positive_seconds))

    def __repr__(self) -> str:
        return f"Cache(ttl={self.ttl})"
