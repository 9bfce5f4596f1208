"""Starting a process, and leaving nothing of it behind."""

import os
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind((LOOPBACK, 0))
        return listener.getsockname()[1]


@contextmanager
def process_tree(command: list, **options) -> Iterator[subprocess.Popen]:
    """On leaving, the process and all that it started are killed."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    try:
        yield process
    finally:
        try:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGSTOP)  # So that it starts no more.
                for pid in _strays(process.pid):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _strays(group: int) -> set[int]:
    """Descendants of a process group that have left it, as Airflow's tasks do."""
    import psutil  # The peers' environments import this module too, and may lack it.

    rows = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            rows.append((pid, psutil.Process(pid).ppid(), os.getpgid(pid)))
    members = {pid for pid, _, its_group in rows if its_group == group}
    family = set(members)
    while children := {pid for pid, parent, _ in rows if parent in family} - family:
        family |= children
    return family - members
