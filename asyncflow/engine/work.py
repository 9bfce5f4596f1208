"""The threads and coroutines that a try sets going, and what is left of them if it is stopped."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from asyncflow.core.errors import AsyncflowError
from asyncflow.engine import slots

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow

T = TypeVar("T")
Caught = tuple[Any, BaseException | None]


async def caught(coroutine: Coroutine[Any, Any, Any]) -> Caught:
    """A `SystemExit` that left an asyncio task would stop the host's loop."""
    try:
        return await coroutine, None
    except BaseException as error:
        return None, error


def unwrap(task: asyncio.Task[Caught]) -> Any:
    value, error = task.result()
    if error is not None:
        raise error
    return value


class Work:
    __slots__ = ("flow", "holds_thread", "interruption", "lag", "leftovers")

    flow: Flow
    holds_thread: bool
    interruption: BaseException | None
    """Why the try was stopped from outside, if it was."""
    lag: float
    """Seconds of the try that went on the store, and on getting to a thread and back."""
    leftovers: tuple[asyncio.Future[Any], ...]
    """What is running now, apart from what the instance's own coroutine awaits directly."""

    def _keep(self, future: asyncio.Future[Any]) -> None:
        def forget(_: object) -> None:
            self.leftovers = tuple(other for other in self.leftovers if other is not future)

        self.leftovers += (future,)
        future.add_done_callback(forget)

    def start_on_loop(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Caught]:
        task = self.flow.host.in_background(caught(coroutine), self.describe())
        task.add_done_callback(lambda _: coroutine.close())  # In case it never began.
        self._keep(task)
        return task

    def describe(self) -> str:
        raise NotImplementedError

    async def in_thread(self, function: Callable[[], T], *, chore: bool = False) -> T:
        flow = self.flow
        # A try that has a thread and waits for another could wait for ever, so it takes no slot.
        claim = () if chore or self.holds_thread else flow.host.limits.thread
        if full := slots.take(claim):
            await flow.lobby.wait_for(claim, full)
        try:
            began, job = perf_counter(), flow.host.threads.submit(function)
            try:
                await job.finished
            except asyncio.CancelledError:
                if not job.done:
                    job.finished = flow.loop.create_future()
                    self._keep(job.finished)
                raise
        finally:
            slots.release(claim)
        self.lag += perf_counter() - began - job.seconds
        result: T = job.result()
        return result

    def clean_up_later(self, function: Callable[[], object]) -> None:
        async def later() -> None:
            try:
                await asyncio.sleep(0)  # By then a downstream has begun.
            finally:
                with suppress(OSError):
                    function()

        self.flow.host.in_background(later(), "A clean-up")

    def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if threading.get_ident() == self.flow.host.loop_thread:
            coroutine.close()
            raise AsyncflowError("This call would block the loop. Await `aexecute` in its place.")
        reply: SimpleQueue[Callable[[], T]] = SimpleQueue()

        def start() -> None:
            task = self.start_on_loop(coroutine)
            task.add_done_callback(lambda _: reply.put(partial(unwrap, task)))
            if self.interruption:
                task.cancel()

        self.flow.loop.call_soon_threadsafe(start)
        return reply.get()()

    def cancel_leftovers(self) -> None:
        for future in self.leftovers:
            if isinstance(future, asyncio.Task):
                future.cancel()

    async def await_leftovers(self, timeout: float, *, threads: bool = True) -> bool:
        """Returns whether all have ended."""
        deadline = self.flow.loop.time() + timeout
        while running := [
            future
            for future in self.leftovers
            if not future.done() and (threads or isinstance(future, asyncio.Task))
        ]:
            _, pending = await asyncio.wait(running, timeout=deadline - self.flow.loop.time())
            if pending:
                return False
        return True
