"""Telling from its frames whether a task's code awaits nothing but calls."""

import asyncio
import gc
from inspect import isasyncgen, isroutine
from typing import Any

from asyncflow.graph.source import is_ours

_OF_CALLS = "asyncflow.engine.tries.calls", "asyncflow.worker.awaited"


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
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "ag_frame", None):
        module, names = frame.f_globals.get("__name__"), frame.f_locals
        if module in _OF_CALLS:
            return True
        if frame.f_code is asyncio.wait.__code__:
            return names["timeout"] is None and all(map(awaits_only_calls, names["fs"]))
        if module == "asyncio.tasks" or (
            _is_in_block(coroutine) and not is_ours(frame.f_code.co_filename)
        ):
            return False
        coroutine = _awaited_by(coroutine)
    awaited = getattr(waiter, "_fut_waiter", None)
    return awaited is not None and awaits_only_calls(awaited)


def _awaited_by(coroutine: Any) -> Any:
    awaited = coroutine.ag_await if isasyncgen(coroutine) else coroutine.cr_await
    if type(awaited).__name__ == "async_generator_asend":  # It has no attribute for its generator.
        return next(filter(isasyncgen, gc.get_referents(awaited)))
    return awaited


def _is_in_block(coroutine: Any) -> bool:
    """While it is, its frame holds the method that ends the block."""
    held = filter(isroutine, gc.get_referents(coroutine))
    return any(each.__name__ in ("__exit__", "__aexit__") for each in held)
