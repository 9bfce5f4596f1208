"""A worker has one try at a time, so every thread that its tries start is that try's."""

import sys
import threading
from typing import Any

from asyncflow.runtime.backend import Backend, current_try


class _Latest:
    """A thread of a pool may outlive the try that started it, and serve the next."""

    backend: Backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)


_latest: Any = _Latest()


def share_with_threads(backend: Backend) -> None:
    current_try.set(backend)
    _latest.backend = backend
    threading.setprofile(_on_start)


def _on_start(frame: object, event: str, argument: object) -> None:
    """It is the only hook that Python calls in each new thread."""
    if event == "call":  # From 3.14 the thread first enters a context of its own.
        sys.setprofile(None)
        current_try.set(_latest)
