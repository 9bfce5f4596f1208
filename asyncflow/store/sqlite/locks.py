"""Locks that a task cannot drop by accident.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor of
that file. So a task that copies the store's folder drops them. Another process would then take
itself for the only user, and delete the write-ahead log or write at the same time.

The locks here belong to a descriptor, and not to the process.
"""

import fcntl
import os
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# From SQLite's file formats: the bytes that each connection has a shared lock on, by file.
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}
_descriptors: set[int] = set()
_holds: dict[Path, "_Hold"] = {}
_one_at_a_time = threading.RLock()


def open_private(path: str | Path, flags: int = os.O_RDONLY) -> int:
    """A descriptor that a forked child does not keep, as it would keep the locks alive."""
    _descriptors.add(descriptor := os.open(path, flags, 0o600))
    return descriptor


def close_private(descriptor: int) -> None:
    with suppress(KeyError):
        _descriptors.remove(descriptor)
        os.close(descriptor)


def _after_fork() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()
    _holds.clear()
    for descriptor in list(_descriptors):  # Its number stays taken, as objects still have it.
        os.dup2(nothing := os.open(os.devnull, os.O_RDONLY), descriptor, inheritable=False)
        os.close(nothing)


os.register_at_fork(after_in_child=_after_fork)


class _Hold:
    """A second set of the locks by which SQLite knows that a store is in use."""

    def __init__(self, path: Path) -> None:
        self.connections = 0
        self._ranges = {open_private(f"{path}{end}"): span for end, span in _IN_USE.items()}

    def set(self, kind: int) -> None:
        for descriptor, (start, length) in self._ranges.items():
            if sys.platform == "darwin":
                request = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
            else:
                request = struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)

    def close_if_unused(self) -> bool:
        """Closing drops POSIX locks too. The last of all connections deletes the `-shm` file."""
        if self.connections or all(os.fstat(each).st_nlink for each in self._ranges):
            return False
        for descriptor in self._ranges:
            close_private(descriptor)
        return True


def hold(path: Path, close: Callable[[], None]) -> Callable[[], None]:
    """For a connection that has read the store. Returns what to call in place of its `close`."""
    if not hasattr(fcntl, "F_OFD_SETLK"):
        return close
    with _one_at_a_time:
        _close_unused()
        held = _holds[path] = _holds.get(path) or _Hold(path)
        if not held.connections:
            held.set(fcntl.F_RDLCK)
        held.connections += 1

    def release() -> None:
        with _one_at_a_time:
            held.connections -= 1
            if not held.connections and _holds.get(path) is held:
                held.set(fcntl.F_UNLCK)  # So that SQLite can fold its log into the file.
            close()
            _close_unused()

    return release


def _close_unused() -> None:
    for path, held in _holds.copy().items():  # A finalizer may come here at any allocation.
        if _holds.get(path) is held and held.close_if_unused():
            del _holds[path]
