"""The engine's end of a fork server. They speak lines of JSON, and a request has descriptors."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress

from asyncflow.core.errors import AsyncflowError
from asyncflow.executors.processes import Started, start_python
from asyncflow.runtime.guardian import Guardian

_TIME_TO_LEAVE = 0.7


class ServerLost(AsyncflowError):
    def __init__(self, importing: str | None) -> None:
        super().__init__("The process that forks the workers has ended.")
        self.importing = importing


class ForkServer:
    def __init__(self, guardian: Guardian) -> None:
        self._loop, self._guardian = asyncio.get_running_loop(), guardian
        self._socket, far_end = socket.socketpair()
        with far_end:
            self._pid, self._exited = start_python(["server"], [far_end.fileno()])
        guardian.watch(self._pid, "")
        self._loop.add_reader(self._socket, self._read)
        self._unread, self.is_lost = b"", False
        self._imported: set[str] = set()
        self._importing: str | None = None
        self._one_at_a_time = asyncio.Lock()
        self._answer: asyncio.Future[Started] | None = None
        self._exits: dict[int, asyncio.Future[int]] = {}

    @property
    def children(self) -> int:
        return len(self._exits)

    async def fork(self, imports: Sequence[str], descriptors: Sequence[int]) -> Started:
        """The server first makes those of the imports that it lacks."""
        async with self._one_at_a_time:
            if self.is_lost:
                raise ServerLost(self._importing)
            request = json.dumps([each for each in imports if each not in self._imported])
            self._imported.update(imports)
            self._answer = self._loop.create_future()
            with suppress(ConnectionError):  # Reading will say so.
                socket.send_fds(self._socket, [f"{request}\n".encode()], descriptors)
            return await self._answer

    def _read(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._socket.recv(65_536)
        if not data:
            self._hang_up()
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            match json.loads(line):
                case ["importing", name]:
                    self._importing = name
                case ["forked", pid] if self._answer:
                    self._importing, self._exits[pid] = None, self._loop.create_future()
                    if not self._answer.done():
                        self._answer.set_result(Started(pid, self._exits[pid]))
                case ["exited", pid, code] if pid in self._exits:
                    self._exits.pop(pid).set_result(code)

    def close(self) -> asyncio.Future[int]:
        """Returns a future for its exit. Its children count as killed, as nobody can reap them."""
        self._hang_up()
        while self._exits:
            self._exits.popitem()[1].set_result(-signal.SIGKILL)
        return self._exited

    def _hang_up(self) -> None:
        if not self.is_lost:
            self.is_lost = True
            self._loop.remove_reader(self._socket)
            self._socket.close()
            self._guardian.forget(self._pid)
            if self._answer and not self._answer.done():
                self._kill()
                self._answer.set_exception(ServerLost(self._importing))
            else:  # It leaves by itself, once it has reaped its children.
                self._loop.call_later(_TIME_TO_LEAVE, self._kill)

    def _kill(self) -> None:
        if not self._exited.done():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
