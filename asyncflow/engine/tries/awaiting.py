"""Telling from its frames what a task's code is waiting for."""

import asyncio
import gc
from inspect import isroutine
from typing import Any

from asyncflow.engine.tries.timeouts import Stopwatch
from asyncflow.graph.source import is_ours

_OF_CALLS = "asyncflow.engine.tries.calls"


def awaits_only_calls(waiter: asyncio.Future[Any]) -> bool:
    """Only then can it be stopped and replayed later. When in doubt it is false.

    A timer of asyncio's would never fire meanwhile, and whatever a `with` block holds, such as a
    lock or a timeout, would be let go.
    """
    if waiter.done():
        return True
    if not isinstance(waiter, asyncio.Task):
        gathered = getattr(waiter, "_children", None)
        return gathered is not None and all(map(awaits_only_calls, gathered))
    coroutine: Any = waiter.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        module, names = frame.f_globals.get("__name__"), frame.f_locals
        if module == _OF_CALLS:
            return True
        if frame.f_code is asyncio.wait.__code__:
            return names["timeout"] is None and all(map(awaits_only_calls, names["fs"]))
        if module == "asyncio.tasks" or (
            _is_in_block(coroutine) and not is_ours(frame.f_code.co_filename)
        ):
            return False
        coroutine = coroutine.cr_await
    awaited = getattr(waiter, "_fut_waiter", None)
    return awaited is not None and awaits_only_calls(awaited)


def timeout_of(task: asyncio.Task[Any] | None) -> float | None:
    """That of the `asyncio.wait` or `asyncio.wait_for` in which it is, if any."""
    awaited: Any = task and task.get_coro()
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        if frame.f_code in (asyncio.wait.__code__, asyncio.wait_for.__code__):
            timeout: float | None = frame.f_locals["timeout"]
            return timeout
        is_timed = frame.f_code is Stopwatch.__await__.__code__
        awaited = frame.f_locals["work"] if is_timed else getattr(awaited, "cr_await", None)
    return None


def _is_in_block(coroutine: Any) -> bool:
    """While it is, its frame holds the method that ends the block."""
    held = filter(isroutine, gc.get_referents(coroutine))
    return any(each.__name__ in ("__exit__", "__aexit__") for each in held)
