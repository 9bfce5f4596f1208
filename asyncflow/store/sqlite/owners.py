"""Knowing which engines on a store are alive.

Each holds a lock on a file of its own, which the system drops the moment that its process ends.
It is a POSIX lock because, unlike `flock`, that is not inherited by a task's forked children.
"""

import fcntl
import os
from pathlib import Path

# A process loses its lock if it closes any descriptor of the file, so it never looks at its own.
_ours: set[str] = set()
os.register_at_fork(after_in_child=_ours.clear)


def _folder(store_path: Path) -> Path:
    return store_path.with_name(f"{store_path.name}-owners")


class Presence:
    def __init__(self, store_path: Path, owner: str) -> None:
        self.id = owner
        _folder(store_path).mkdir(0o700, exist_ok=True)
        self._path = _folder(store_path) / self.id
        _ours.add(self.id)
        self._descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)
        _ours.discard(self.id)


def is_alive(store_path: Path, owner: str | None) -> bool:
    if owner is None or owner in _ours:
        return owner is not None
    try:
        with open(_folder(store_path) / owner, "rb") as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    except FileNotFoundError:
        pass
    return False


def forget(store_path: Path, owner: str) -> None:
    (_folder(store_path) / owner).unlink(missing_ok=True)
