"""Calling a user's function in the right place: `async def` on the loop, `def` in a thread."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from asyncflow.core.blocking import WouldBlock, WouldWait, quickly
from asyncflow.runtime.backend import current_try

T = TypeVar("T")
S = TypeVar("S")
P = ParamSpec("P")
Caught = tuple[Any, BaseException | None]


def is_async(function: Any) -> bool:
    """Also sees through `functools.partial`, and into an object's `__call__`."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """From the loop: await an `async def`, or run any other function in a thread."""
    if is_async(function):
        return await function(*args, **kwargs)
    backend = current_try.get()
    bound = partial(function, *args, **kwargs)
    result = await backend.in_thread(bound) if backend else bound()
    return await result if inspect.isawaitable(result) else result


async def to_thread(function: Callable[[], T]) -> T:
    """Run brief, blocking work of our own in one of the engine's threads, if in a try."""
    backend = current_try.get()
    return await backend.in_thread(function, internal=True) if backend else function()


async def without_blocking(
    function: Callable[..., T],
    *args: Any,
    fallback: Callable[[Callable[[], T]], Awaitable[T]] | None = None,
) -> T:
    """Call it here, or in a thread if it comes to a store or a large value. See `core.blocking`."""
    try:
        return quickly(function, *args)
    except WouldBlock as blocked:
        backend, may_be_long = current_try.get(), type(blocked) is WouldWait
    if backend and may_be_long:
        return await to_thread(partial(function, *args))
    in_thread = fallback or (backend.off_loop if backend else asyncio.to_thread)
    return await in_thread(partial(function, *args))


def awaitable(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """Make an async form of a method that may need the store. It never blocks the loop."""

    @wraps(method)
    async def wrapper(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await without_blocking(partial(method, self, *args, **kwargs))

    return wrapper


async def caught(coroutine: Coroutine[Any, Any, Any]) -> Caught:
    """Return errors as values, since a `SystemExit` that left a task would stop the loop."""
    try:
        return await coroutine, None
    except BaseException as error:
        return None, error


def unwrap(task: asyncio.Task[Caught]) -> Any:
    value, error = task.result()
    if error is not None:
        raise error
    return value


def call_blocking(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """From a thread: call a function, and wait for its result if that is awaitable."""
    result = function(*args, **kwargs)
    return block_on(result) if inspect.isawaitable(result) else result


def block_on(awaitable: Awaitable[T]) -> T:
    async def wait() -> T:
        return await awaitable

    backend = current_try.get()
    return backend.on_loop(wait()) if backend else asyncio.run(wait())
