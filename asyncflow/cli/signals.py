"""Ctrl-C, SIGTERM and SIGHUP while the command runs."""

import asyncio
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from asyncflow.runtime.backend import current_try

_PATIENCE = 1.0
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
        requests.put_nowait(None)

    def insist() -> None:
        while not heard.wait(_PATIENCE):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def on_signal(number: int, frame: object) -> None:
        if heard.is_set():
            heard.clear()
            loop.call_soon_threadsafe(on_loop)
            threading.Thread(target=insist, daemon=True).start()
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
