"""Noticing asyncio's timeouts in a task's code, which leave no record, each time that it wakes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Any

from asyncflow.runtime.awaiting import awaited_by

_PASSES = 6
"""Of the loop, in which a call's end can wake whoever waits for its asyncio task."""


def _is_in_a_wait(task: asyncio.Task[Any]) -> bool:
    """Directly in `asyncio.wait`, `wait_for` or `as_completed`."""
    coroutine: Any = task.get_coro()
    is_so = False
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "ag_frame", None):
        if (module := frame.f_globals.get("__name__")) != "asyncio.queues":
            is_so = module == "asyncio.tasks" and frame.f_code is not asyncio.sleep.__code__
        coroutine = awaited_by(coroutine)
    return is_so


class TimeoutWatch:
    """A wait has timed out if it was cancelled, or if it ends with no call having just ended."""

    def __init__(self, task: asyncio.Task[Any] | None, on_timeout: Callable[[], object]) -> None:
        self._task, self._on_timeout, self._loop = task, on_timeout, asyncio.get_running_loop()
        self._is_in_a_wait = False
        self._passes_left = 0
        self._follow()

    def _follow(self) -> None:
        if not (task := self._task) or task.done():
            return
        if (awaited := getattr(task, "_fut_waiter", None)) is None:
            self._loop.call_soon(self._follow, context=Context())
        else:
            self._is_in_a_wait = _is_in_a_wait(task)
            awaited.add_done_callback(self._on_woken, context=Context())

    def _on_woken(self, awaited: asyncio.Future[Any]) -> None:
        if self._task and (awaited.cancelled() or (self._is_in_a_wait and not self._passes_left)):
            self._on_timeout()
        self._follow()

    def note_end(self) -> None:
        if not self._passes_left:
            self._loop.call_soon(self._count_down)
        self._passes_left = _PASSES

    def _count_down(self) -> None:
        self._passes_left -= 1
        if self._passes_left:
            self._loop.call_soon(self._count_down)

    def close(self) -> None:
        self._task = None
