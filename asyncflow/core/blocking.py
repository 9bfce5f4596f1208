"""Keeping work that is nearly always quick off an event loop, on the occasions when it is not.

Such work is first tried on the loop. If it comes to a store or to a large value, it is given up
before that, and is done again in a thread. So it must be safe to repeat.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
MANY = 5000
"""A value with more parts than this takes several milliseconds to copy or encode."""


class WouldBlock(BaseException):
    """Not an `Exception`, so that no template or handler takes it for a failure."""


class WouldWait(WouldBlock):
    """It may take any time, so it must not take one of the few threads that read the store."""


class _Section(threading.local):
    is_quick = False


_section = _Section()


def quickly(function: Callable[..., T], *args: Any) -> T:
    """Raises `WouldBlock` rather than let the function do anything slow."""
    outer, _section.is_quick = _section.is_quick, True
    try:
        return function(*args)
    finally:
        _section.is_quick = outer


def is_quick() -> bool:
    return _section.is_quick


def may_block() -> None:
    """Call it before anything slow. Inside `quickly` it raises `WouldBlock`."""
    if _section.is_quick:
        raise WouldBlock


def may_wait() -> None:
    """Call it before a user's code, or a wait for the disk."""
    if _section.is_quick:
        raise WouldWait
