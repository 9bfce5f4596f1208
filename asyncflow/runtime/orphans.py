"""Commands that have outlived a crashed engine. They are known by a mark in their environment."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from asyncflow.runtime.process import TERMINATE_WAIT

MARK_VARIABLE = "ASYNCFLOW_TRY"
_PREFIX = f"{MARK_VARIABLE}=".encode()


def _processes() -> list[int]:
    """Those that have not ended. Without /proc none can be seen."""
    living = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if status.read_bytes().rpartition(b") ")[2][:1] not in b"ZX":
                living.append(int(status.parent.name))
    return living


def marked_processes() -> dict[int, str]:
    marks = {}
    for pid in _processes():
        with suppress(OSError):
            for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                if entry.startswith(_PREFIX):
                    marks[pid] = os.fsdecode(entry.removeprefix(_PREFIX))
    return marks


def _in_sessions(sessions: set[int]) -> list[int]:
    members = []
    for pid in _processes():
        with suppress(OSError):
            members += [pid] if os.getsid(pid) in sessions else []
    return members


def end_marked(mark: str) -> None:
    """End their whole sessions, as a child may have dropped its environment. It blocks."""
    sessions = set()
    for pid, found in marked_processes().items():
        with suppress(OSError):
            sessions |= {os.getsid(pid)} if found == mark else set()
    sessions.discard(os.getsid(0))
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline, told = time.monotonic() + TERMINATE_WAIT, set[int]()
        while (left := _in_sessions(sessions)) and time.monotonic() < deadline:
            for pid in set(left) - told:
                with suppress(OSError):
                    os.kill(pid, number)
            told.update(left)
            time.sleep(0.01)
