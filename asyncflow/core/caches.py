"""Caches whose keys are a user's functions or classes.

Such a key holds its module, and so all the DAGs of that load. A weak one would not do, as the value
may lead back to it.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
_clears: list[Callable[[], None]] = []


def cached_by_code(function: Callable[..., T]) -> Callable[..., T]:
    cached = lru_cache(maxsize=1024)(function)
    _clears.append(cached.cache_clear)
    return cached


def forget_code() -> None:
    for clear in _clears:
        clear()
