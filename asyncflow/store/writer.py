"""The thread that commits an engine's writes."""

from __future__ import annotations

import asyncio
import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from asyncflow.core.errors import StoreError
from asyncflow.store.database import Connection
from asyncflow.store.wakeups import Wakeups

POLL = 0.02
"""Seconds within which an engine hears that another process has written."""
LIVENESS_INTERVAL = 0.25
"""Seconds between checks that the other engines are alive."""

Work = Callable[[Connection], Any]
Done = Callable[[Any, StoreError | None], None]


class Listener(Protocol):
    """It is called on the loop."""

    def on_change(self) -> None:
        """Another process has written."""

    def on_enqueued(self) -> None:
        """An application has enqueued runs in SQL."""

    def on_trouble(self, error: StoreError | None) -> None:
        """The database is out of reach, or is back."""

    def on_reconnect(self) -> None:
        """It may be another server now, which lacks the latest commits."""

    def on_doubt(self) -> None:
        """The engine may have been taken for dead. A commit will tell."""

    def on_lapse(self) -> None:
        """Its lease has run out, so others may take its runs at any moment."""


def new_owner() -> str:
    return f"{os.getpid()}-{secrets.token_hex(6)}"


class Writer:
    """Each `done` is called on the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, owner: str) -> None:
        self.owner = owner
        self._loop = loop
        self._wakeups: Wakeups | None = None
        self._queue: SimpleQueue[tuple[Work, Done, bool] | None] = SimpleQueue()
        self.keep_calling = False
        """Call `on_change` at every poll, since something is waiting for time to pass."""
        self.on_renewal: Callable[[float], None] = lambda deadline: None
        """Called from any thread, with the monotonic time by which its tries must have ended."""
        self.stopped: asyncio.Future[None] = self._loop.create_future()

    def start(self, listener: Listener, refresh_settings: Callable[[], None]) -> None:
        """On the loop."""
        self._listener, self._refresh_settings = listener, refresh_settings
        self._wakeups = Wakeups(self._loop)
        threading.Thread(target=self._serve, name="asyncflow-store", daemon=True).start()

    def submit(self, work: Work, done: Done, is_ordinary: bool) -> None:
        """Ordinary work reads nothing that another engine's commit could change."""
        self._queue.put((work, done, is_ordinary))

    def close(self) -> None:
        self._queue.put(None)

    def _serve(self) -> None:
        try:
            while True:
                try:
                    job = self._queue.get(timeout=self._between_commits())
                except Empty:
                    continue
                if job is None:
                    break
                result, error = self._commit(job[0], job[2])
                # A try begins with a commit, so it sees all that was set before it began.
                if not error and self._have_settings_changed():
                    with suppress(StoreError):  # They are read again once the store is back.
                        self._refresh_settings()
                self._tell(job[1], result, error)
        finally:
            self._leave()
        self._tell(self._on_stopped)

    def _tell(self, callback: Callable[..., Any], *args: Any) -> None:
        if wakeups := self._wakeups:
            wakeups.call_soon(callback, *args)

    def _on_stopped(self) -> None:
        assert self._wakeups
        self._wakeups.close()
        self._wakeups = None
        self.stopped.set_result(None)

    def _commit(self, work: Work, is_ordinary: bool) -> tuple[Any, StoreError | None]:
        """After an error, none of it has been kept."""
        raise NotImplementedError

    def _have_settings_changed(self) -> bool:
        """Since it was last asked, up to the latest commit. If in doubt, they have."""
        raise NotImplementedError

    def _between_commits(self) -> float | None:
        """Returns the seconds after which it is to be called again."""
        raise NotImplementedError

    def _leave(self) -> None:
        """Free its runs and slots if it can. If not, others do once they find it dead."""
        raise NotImplementedError
