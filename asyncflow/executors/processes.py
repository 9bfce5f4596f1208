"""A worker process, as the engine or the relay that has started it sees it."""

from __future__ import annotations

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from asyncflow.executors.link import Frame, Kind, Link
from asyncflow.runtime.environment import Setting, own_setting, python_environment
from asyncflow.runtime.guardian import Guardian
from asyncflow.runtime.orphans import TERMINATE_WAIT, end_all
from asyncflow.runtime.process import how_it_ended, watch_exit

STOP_WAIT = TERMINATE_WAIT
"""Seconds that a stopped try gets for `on_kill` and its `finally` blocks."""
EXIT_WAIT = 1.0
_CHUNK = 65_536
_LAST_CHUNKS = 16  # All that a pipe can hold, and no more, as a stray process may go on writing.


class Started(NamedTuple):
    pid: int
    exited: asyncio.Future[int]


Start = Callable[[Sequence[int]], Awaitable[Started]]
"""Given a worker's link, both ends of its stdout, and both ends of its stderr."""


def start_python(words: Sequence[object], descriptors: Sequence[int]) -> Started:
    """Its arguments end with the descriptors, which it inherits."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "asyncflow.worker.main", *map(str, [*words, *descriptors])],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        env=python_environment(),
        pass_fds=descriptors,
        start_new_session=True,
    )
    exited = asyncio.get_running_loop().create_future()
    watch_exit(process).add_done_callback(lambda _: exited.set_result(process.wait()))
    return Started(process.pid, exited)


class Workers:
    """What the pools share: the processes that are alive, and the means of ending them."""

    def __init__(
        self, guardian: Guardian, in_thread: Callable[[Callable[[], None]], Awaitable[None]]
    ) -> None:
        from tempfile import TemporaryDirectory

        self.guardian, self.in_thread = guardian, in_thread
        self.alive: set[WorkerProcess] = set()
        self._exits: set[asyncio.Future[int]] = set()
        """The exits of all workers not yet reaped, including discarded ones."""
        self._folder = TemporaryDirectory(prefix="asyncflow-", ignore_cleanup_errors=True)
        self.folder = self._folder.name
        """Private. Each worker has a socket there, for the processes of its tries."""

    async def start(
        self, start: Start, take_back: Callable[[WorkerProcess], None]
    ) -> WorkerProcess:
        loop, link = asyncio.get_running_loop(), Link()
        with ExitStack() as theirs, ExitStack() as ours:
            near_end, far_end = socket.socketpair()
            ours.enter_context(near_end), theirs.enter_context(far_end)
            pipes = [os.pipe(), os.pipe()]
            for read_end, write_end in pipes:
                ours.callback(os.close, read_end), theirs.callback(os.close, write_end)
            await loop.create_connection(lambda: link, sock=near_end)
            ours.callback(link.abort)
            started = await start([far_end.fileno(), *pipes[0], *pipes[1]])
            ours.pop_all()
        self._exits.add(started.exited)
        started.exited.add_done_callback(self._exits.discard)
        return WorkerProcess(self, started, link, [pipe[0] for pipe in pipes], take_back)

    async def close(self) -> None:
        for worker in list(self.alive):
            worker.discard()
        if self._exits:
            await asyncio.wait(self._exits, timeout=EXIT_WAIT)
        await self.in_thread(self._folder.cleanup)


class WorkerProcess:
    """It makes one try at a time. What it writes to descriptors 1 and 2 comes as frames too."""

    def __init__(
        self,
        workers: Workers,
        started: Started,
        link: Link,
        outputs: list[int],
        take_back: Callable[[WorkerProcess], None],
    ) -> None:
        self._workers, self.link, self._outputs = workers, link, outputs
        self._pid, self.exited = started
        self.release = partial(take_back, self)
        self.dags: set[str] = set()
        self.is_spent = self._is_at_work = self._is_behind = False
        self._loop = asyncio.get_running_loop()
        self._setting: Setting | None = None
        self._mark = ""
        self._last: Frame | None = None
        workers.alive.add(self)
        workers.guardian.watch(self._pid, "")
        for descriptor in outputs:
            os.set_blocking(descriptor, False)
        self._listen()
        self.exited.add_done_callback(self._on_exit)

    @property
    def is_alive(self) -> bool:
        return self in self._workers.alive and not self.exited.done()

    def _on_exit(self, _: object) -> None:
        self.signal(signal.SIGKILL)  # What it has started may still hold its end of the link.
        if not self._is_at_work:
            self.discard()

    def signal(self, number: int) -> None:
        if self in self._workers.alive:  # Later its id may be another's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)

    def refresh(self) -> None:
        if self._setting != (setting := own_setting()):
            self._setting = setting
            self.link.send(Frame(Kind.SETTING, 0, pickle.dumps((setting, self._address))))

    @property
    def _address(self) -> str:
        return os.path.join(self._workers.folder, str(self._pid))

    def send(self, frame: Frame) -> None:
        if frame.kind in (Kind.PREPARE, Kind.PERFORM, Kind.EXIT):
            self._is_at_work, self._mark = True, frame.data[: frame.number].decode()
            self._workers.guardian.watch(self._pid, self._mark)
        self.link.send(frame)

    def stand_aside(self) -> None:
        """Nothing to do: only the try's slot limits local workers."""

    def _listen(self) -> None:
        for number, descriptor in enumerate(self._outputs, 1):
            # A pass later, so that what the worker had said on its link comes first.
            self._loop.add_reader(descriptor, self._loop.call_soon, self._on_output, number)

    def _on_output(self, number: int) -> None:
        if self.link.is_behind:
            self._is_behind = True
            for descriptor in self._outputs:
                self._loop.remove_reader(descriptor)
        elif self._outputs:
            self._read(number)

    def _read(self, number: int) -> bool:
        try:
            data = os.read(self._outputs[number - 1], _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(self._outputs[number - 1])
        elif self._is_at_work:
            self.link.add(Frame(Kind.OUTPUT, number, data))
        return bool(data)

    async def receive(self) -> Frame:
        if self._is_behind and not self.link.is_behind:
            self._is_behind = False
            self._listen()
        if self._last is None:
            frame = await self.link.receive()
            if frame and frame.kind != Kind.ENDED:
                return frame
            self._last = frame or await self._death()
            for number in range(1, len(self._outputs) + 1):
                all(self._read(number) for _ in range(_LAST_CHUNKS))
            self._is_at_work = False
        if output := self.link.take():
            return output
        last, self._last = self._last, None
        self.is_spent = last.kind == Kind.DIED or bool(last.number)
        return last

    async def _death(self) -> Frame:
        await asyncio.wait([self.exited], timeout=EXIT_WAIT)
        await self._end_all()
        code = self.exited.result() if self.exited.done() else -signal.SIGKILL
        guess = ", perhaps for want of memory" if code == -signal.SIGKILL else ""
        return Frame(Kind.DIED, 0, f"{how_it_ended(code)}{guess}".encode())

    async def _end_all(self) -> None:
        if self in self._workers.alive:
            self.signal(signal.SIGSTOP)  # So that its children keep it as their parent.
            marks = [self._mark] if self._mark else []
            await self._workers.in_thread(partial(end_all, [self._pid], marks))

    async def kill(self) -> None:
        try:
            await self._end_all()
        finally:
            self.discard()
        await asyncio.wait([self.exited], timeout=EXIT_WAIT)

    def discard(self) -> None:
        """Kill it and its process group. A daemon that a try has started on purpose lives on."""
        if self not in self._workers.alive:
            return
        self.signal(signal.SIGKILL)
        self._workers.alive.remove(self)
        self._workers.guardian.forget(self._pid)
        self.link.abort()
        while self._outputs:
            self._loop.remove_reader(descriptor := self._outputs.pop())
            os.close(descriptor)
        with suppress(OSError):
            os.unlink(self._address)
