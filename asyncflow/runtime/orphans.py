"""Ending all the processes of a try. As a script it is the guardian, which does so for an engine.

A try's processes are known by their sessions, by their parents, and by a mark in their environment.
Where the system's table of processes cannot be read, only process groups can be reached.
"""

import json
import math
import os
import select
import signal
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

MARK_VARIABLE = "ASYNCFLOW_TRY"
TERMINATE_WAIT = 2.0
"""Seconds from SIGTERM to SIGKILL."""
OUTPUT_WAIT = 1.0
"""Seconds for which a command's background children may still write once it has exited."""


def all_pids() -> list[int]:
    with suppress(OSError):
        import psutil

        return list(psutil.pids())
    return []


def _living(pids: Iterable[int]) -> Iterator[tuple[int, Any]]:
    for pid in pids:
        import psutil

        with suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                yield pid, process


def is_running(pid: int) -> bool:
    return any(_living([pid]))


def _ask(question: Any) -> Any:
    with suppress(Exception):  # It has ended, or is another user's.
        return question()
    return None


def marked_processes() -> dict[int, str]:
    found = ((pid, _ask(process.environ)) for pid, process in _living(all_pids()))
    return {pid: env[MARK_VARIABLE] for pid, env in found if env and MARK_VARIABLE in env}


def _members(sessions: set[int], marks: Collection[str]) -> set[int]:
    """The processes of these sessions or marks, and their descendants. It extends `sessions`."""
    table = {}
    for pid, process in _living(all_pids()):
        with suppress(OSError):
            table[pid] = os.getsid(pid), _ask(process.ppid)
    found = {pid for pid, mark in marked_processes().items() if mark in marks} if marks else set()
    while True:
        sessions |= {table[pid][0] for pid in found & table.keys()} - {os.getsid(0)}
        more = {pid for pid, (sid, parent) in table.items() if sid in sessions or parent in found}
        if (more := more - {os.getpid()}) <= found:
            return found - {os.getpid()}
        found |= more


def end_all(leaders: Collection[int], marks: Collection[str], *, gently: bool = False) -> None:
    """Kill the processes of these sessions or marks, and their descendants. It blocks."""
    sessions = set(leaders)
    for number in (signal.SIGTERM, signal.SIGKILL)[not gently :]:
        deadline, told = time.monotonic() + TERMINATE_WAIT, set[int]()
        left = _members(sessions, marks)  # First, while each still has its parent.
        for leader in set(leaders) - left:
            with suppress(OSError):
                os.killpg(leader, number)
        while left and time.monotonic() < deadline:
            for pid in left - told:
                with suppress(OSError):
                    os.kill(pid, number)
            told |= left
            time.sleep(0.005)
            left = _members(sessions, marks)


def _guard(engine: int) -> None:
    """Each line of its input is a deadline, a session to watch, or one to forget."""
    watched: dict[int, tuple[str, bool]] = {}
    deadline, unread = math.inf, b""

    def end_watched(spares_commands: bool) -> None:
        for gently in False, True:
            chosen = {
                pid: mark
                for pid, (mark, is_command) in watched.items()
                if gently == (is_command and spares_commands)
            }
            if chosen:
                end_all(chosen, set(chosen.values()) - {""}, gently=gently)

    is_alive = True
    while is_alive:
        is_alive = os.getppid() == engine  # A process that it has forked may keep the pipe open.
        if select.select([0], [], [], min(max(deadline - time.monotonic(), 0), 0.1))[0]:
            if not (data := os.read(0, 65_536)):
                break
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                match json.loads(line):
                    case float(moment):
                        deadline = moment
                    case [pid, mark, is_command]:
                        watched[pid] = mark, is_command
                    case int(pid):
                        watched.pop(pid, None)
                    case None:
                        is_alive = False
            time.sleep(0.02)  # Or else each line would wake it, at a cost to the engine.
        elif time.monotonic() >= deadline:
            end_watched(spares_commands=False)
            deadline = math.inf
    end_watched(spares_commands=deadline > time.monotonic() + TERMINATE_WAIT)


if __name__ == "__main__":
    import sys

    _guard(int(sys.argv[1]))
