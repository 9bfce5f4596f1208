"""What stops a command that runs tasks: Ctrl-C, SIGTERM, SIGHUP, or the loss of its store."""

import asyncio
import os
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from asyncflow.cli.exiting import was_signalled
from asyncflow.core.errors import StoreDamaged
from asyncflow.engine.api.engine import Engine
from asyncflow.runtime.backend import current_try

_POLL_INTERVAL = 0.5
_BLOCKED_LOOP_TIMEOUT = 1.0
"""Seconds for which the loop may be blocked before the task that blocks it is interrupted."""


@contextmanager
def stop_requests() -> Iterator[asyncio.Queue[None]]:
    """Gives a queue that gets an item for each signal.

    The loop's own signal handlers would not do: a task's forked children inherit them and pass
    their signals on to us, and they are not heard while an `async def` task blocks.
    """
    loop, requests, heard = asyncio.get_running_loop(), asyncio.Queue[None](), threading.Event()
    heard.set()

    def on_loop() -> None:
        heard.set()
        was_signalled.set()
        requests.put_nowait(None)

    def interrupt_until_heard() -> None:
        while not heard.wait(_BLOCKED_LOOP_TIMEOUT):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def on_signal(number: int, frame: object) -> None:
        if heard.is_set():
            heard.clear()
            loop.call_soon_threadsafe(on_loop)
            threading.Thread(target=interrupt_until_heard, daemon=True).start()
        elif current_try.get() is not None:
            raise KeyboardInterrupt("it was blocking the loop")

    numbers = [
        n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is not signal.SIG_IGN
    ]
    usual = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, *numbers)}

    def restore() -> None:
        while usual:
            with suppress(ValueError):
                signal.signal(*usual.popitem())

    os.register_at_fork(after_in_child=restore)
    try:
        yield requests
    finally:
        heard.set()
        restore()


async def store_lost(
    engine: Engine, impatient_after: asyncio.Queue[None] | None = None
) -> NoReturn:
    """Raise once the store is damaged. If it is only full or locked, raise only after a signal."""
    while True:
        await asyncio.sleep(_POLL_INTERVAL)
        error = engine.store_error
        if error and (
            isinstance(error, StoreDamaged) or (impatient_after and impatient_after.qsize())
        ):
            raise error


async def first_of(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    return next(task for task in tasks if task in done).result()
