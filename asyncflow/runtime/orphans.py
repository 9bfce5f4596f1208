"""Commands that have outlived a crashed engine. They are known by a mark in their environment."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from asyncflow.runtime.backend import Backend
from asyncflow.runtime.process import TERMINATE_WAIT

MARK_VARIABLE = "ASYNCFLOW_TRY"
_PREFIX = f"{MARK_VARIABLE}=".encode()


def mark_of(backend: Backend | None) -> dict[str, str]:
    return {MARK_VARIABLE: mark} if backend and (mark := backend.process_mark) else {}


def is_running(pid: int) -> bool:
    """Without /proc none can be seen."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    return False


def _processes() -> list[int]:
    return [pid for folder in Path("/proc").glob("[0-9]*") if is_running(pid := int(folder.name))]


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


def end_marked(*marks: str, at_once: bool = False) -> None:
    """End their whole sessions, as a child may have dropped its environment. It blocks."""
    sessions = set()
    for pid, found in marked_processes().items():
        with suppress(OSError):
            sessions |= {os.getsid(pid)} if found in marks else set()
    sessions.discard(os.getsid(0))
    for number in (signal.SIGTERM, signal.SIGKILL)[at_once:]:
        deadline, told = time.monotonic() + TERMINATE_WAIT, set[int]()
        while (left := _in_sessions(sessions)) and time.monotonic() < deadline:
            for pid in set(left) - told:
                with suppress(OSError):
                    os.kill(pid, number)
            told.update(left)
            time.sleep(0.01)
