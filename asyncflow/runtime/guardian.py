"""A small process that ends an engine's workers and commands if that dies or loses its lease."""

import json
import math
import os
import subprocess
import sys
import threading
from contextlib import suppress

from asyncflow.runtime import orphans
from asyncflow.runtime.environment import python_environment


class Guardian:
    """Its process starts when it is first given something to watch. Any thread may call it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._watched: dict[int, tuple[int, str, bool]] = {}
        self._deadline = math.inf
        self._lock = threading.Lock()

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def watch(self, leader: int, mark: str, *, is_command: bool = False) -> None:
        """Watch a session. A command gets SIGTERM before SIGKILL, if there is time."""
        with self._lock:
            self._watched[leader] = entry = leader, mark, is_command
            if not self._tell(entry):
                self._start()

    def forget(self, leader: int) -> None:
        with self._lock:
            if self._watched.pop(leader, None):
                self._tell(leader)

    def allow_until(self, deadline: float) -> None:
        """Set when all that is watched must end, by the monotonic clock that processes share."""
        with self._lock:
            self._deadline = deadline
            self._tell(deadline)

    def _tell(self, message: object) -> bool:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                return bool(self._process.stdin.write(f"{json.dumps(message)}\n".encode()))
        return False

    def _start(self) -> None:
        if self._process:  # Someone has killed it.
            self._process.communicate()
        self._process = subprocess.Popen(
            [sys.executable, "-P", orphans.__file__, str(os.getpid())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=python_environment(),
            start_new_session=True,
        )
        for message in (self._deadline, *self._watched.values()):
            self._tell(message)

    def close(self) -> None:
        """It blocks while what is still watched is ended."""
        with self._lock:
            self._tell(None)
            process, self._process = self._process, None
        if process:
            if not self._watched:
                process.kill()  # It may still be starting.
            process.communicate()
