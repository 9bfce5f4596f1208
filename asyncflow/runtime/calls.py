"""Calling a user's function in the right place: `async def` on the loop, `def` in a thread."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from asyncflow.runtime.backend import current_try

T = TypeVar("T")


def is_async(function: Any) -> bool:
    """Also sees through `functools.partial`, and into an object's `__call__`."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For code on the loop."""
    if is_async(function):
        return await function(*args, **kwargs)
    backend = current_try.get()
    bound = partial(function, *args, **kwargs)
    result = await backend.in_thread(bound) if backend else bound()
    return await result if inspect.isawaitable(result) else result


async def do_chore(function: Callable[[], T]) -> T:
    """For brief, blocking work of our own."""
    backend = current_try.get()
    return await backend.in_thread(function, chore=True) if backend else function()


def call_blocking(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For code in a thread."""
    result = function(*args, **kwargs)
    return block_on(result) if inspect.isawaitable(result) else result


def block_on(awaitable: Awaitable[T]) -> T:
    async def wait() -> T:
        return await awaitable

    backend = current_try.get()
    return backend.on_loop(wait()) if backend else asyncio.run(wait())
