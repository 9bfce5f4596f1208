"""Knowing which engines on a store are alive.

Each holds a lock on a file of its own, which the system drops the moment that its process ends.
"""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from asyncflow.store.sqlite import locks

_Lock = Callable[[int, int], object]


def _folder(store_path: Path) -> Path:
    return store_path.with_name(f"{store_path.name}-owners")


def made_folder(store_path: Path) -> Path:
    (folder := _folder(store_path)).mkdir(0o700, exist_ok=True)
    return folder


def try_lock(lock: _Lock, descriptor: int, kind: int) -> bool:
    try:
        lock(descriptor, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


class Presence:
    def __init__(self, store_path: Path, owner: str) -> None:
        self._path = made_folder(store_path) / owner
        self._descriptor = locks.open_private(self._path, os.O_CREAT | os.O_RDWR)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        locks.close_private(self._descriptor)


def _is_locked(path: Path, lock: _Lock) -> bool:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return not try_lock(lock, file.fileno(), fcntl.LOCK_SH)
    return False


def is_alive(store_path: Path, owner: str | None) -> bool:
    return owner is not None and _is_locked(_folder(store_path) / owner, fcntl.flock)


def living(store_path: Path) -> list[str]:
    """The living owners, of any format of the store. Those of format 1 hold a POSIX lock."""
    return [
        file.name
        for file in _folder(store_path).glob("*")
        if _is_locked(file, fcntl.flock) or _is_locked(file, fcntl.lockf)
    ]


def forget(store_path: Path, owner: str) -> None:
    (_folder(store_path) / owner).unlink(missing_ok=True)
