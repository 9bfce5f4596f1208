"""Warm worker processes. Each makes one try at a time, and is killed if that is stopped."""

from __future__ import annotations

import asyncio
import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from asyncflow.executors.link import Frame, Kind, Link
from asyncflow.executors.messages import Setting
from asyncflow.runtime.orphans import MARK_VARIABLE, end_marked
from asyncflow.runtime.process import TERMINATE_WAIT, how_it_ended, signal_session, watch_exit

STOP_WAIT = TERMINATE_WAIT
"""Seconds that a stopped try gets for `on_kill` and its `finally` blocks."""
_EXIT_WAIT = 1.0

InThread = Callable[[Callable[[], None]], Awaitable[None]]


class WorkerProcess:
    def __init__(self, pool: ProcessPool) -> None:
        self._pool = pool
        self.dags: set[str] = set()
        self.link = Link()
        self._setting: Setting | None = None
        self._mark = ""
        self._own_mark = f"worker/{secrets.token_hex(8)}"
        self.is_spent = False
        with ExitStack() as theirs, ExitStack() as ours:
            self.socket, far_end = socket.socketpair()
            lifeline, self._lifeline = os.pipe()
            ours.callback(self.socket.close)
            ours.callback(os.close, self._lifeline)
            theirs.callback(far_end.close)
            theirs.callback(os.close, lifeline)
            inherited = far_end.fileno(), lifeline
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "asyncflow.worker", *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": _import_path()},
                pass_fds=inherited,
                start_new_session=True,
            )
            ours.pop_all()
        self.exited = watch_exit(self._process)
        self.exited.add_done_callback(self._on_exit)

    def _on_exit(self, _: object) -> None:
        self.signal(signal.SIGKILL)  # What it has started may still hold its end of the link.
        self._process.wait()
        os.close(self._lifeline)
        self._pool.forget(self)

    def signal(self, number: int) -> None:
        if self._process.returncode is None:  # Once it is reaped, its id may be another's.
            signal_session(self._process.pid, number)

    def refresh(self) -> None:
        environment = os.environ._data  # type: ignore[attr-defined]
        if self._setting != (environment, folder := os.getcwd(), sys.path):
            self._setting = Setting(dict(environment), folder, list(sys.path))
            mark = {MARK_VARIABLE.encode(): self._own_mark.encode()}
            marked = self._setting._replace(environment=environment | mark)
            self.link.send(Frame(Kind.SETTING, 0, pickle.dumps(marked)))

    def send(self, frame: Frame) -> None:
        if frame.kind == Kind.PERFORM:
            self._mark = frame.data[: frame.number].decode()
        self.link.send(frame)

    async def receive(self) -> Frame:
        if frame := await self.link.receive():
            if frame.kind == Kind.ENDED:
                self._mark, self.is_spent = "", bool(frame.number)
            return frame
        await asyncio.wait([self.exited], timeout=_EXIT_WAIT)
        await self.kill()
        code = self._process.wait()
        guess = ", perhaps for want of memory" if code == -signal.SIGKILL else ""
        return Frame(Kind.DIED, 0, f"{how_it_ended(code)}{guess}".encode())

    def release(self) -> None:
        self._pool.take_back(self)

    async def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.link.abort()
        await asyncio.wait([self.exited])
        # What it has started may have sessions of their own.
        marks = filter(None, [self._mark, self._own_mark])
        await self._pool.in_thread(partial(end_marked, *marks, at_once=True))


def _import_path() -> str:
    return os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[2])])


class ProcessPool:
    """Starts a process whenever none is idle. Its callers' slots are what bound their number."""

    def __init__(self, most_idle: int, in_thread: InThread) -> None:
        self._most_idle = most_idle
        self.in_thread = in_thread
        self._idle: list[WorkerProcess] = []
        self._all: set[WorkerProcess] = set()

    @property
    def is_idle(self) -> bool:
        return len(self._idle) == len(self._all)

    async def hire(self) -> WorkerProcess:
        worker = self._idle.pop() if self._idle else await self._start()
        worker.refresh()
        return worker

    async def _start(self) -> WorkerProcess:
        self._all.add(worker := WorkerProcess(self))
        try:
            await asyncio.get_running_loop().create_connection(
                lambda: worker.link, sock=worker.socket
            )
        except BaseException:
            worker.signal(signal.SIGKILL)
            worker.socket.close()
            raise
        return worker

    def take_back(self, worker: WorkerProcess) -> None:
        if len(self._idle) < self._most_idle and worker in self._all and not worker.is_spent:
            self._idle.append(worker)
        else:
            worker.signal(signal.SIGKILL)
            worker.link.abort()

    def forget(self, worker: WorkerProcess) -> None:
        self._all.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)
            worker.link.abort()

    async def close(self) -> None:
        """The idle ones get a moment to exit by themselves, and so to flush what they have open."""
        self._most_idle = 0
        try:
            for worker in self._idle:
                worker.link.close()
            if self._idle:
                await asyncio.wait([worker.exited for worker in self._idle], timeout=_EXIT_WAIT)
        finally:
            for worker in self._all:
                worker.signal(signal.SIGKILL)
        if self._all:
            await asyncio.wait([worker.exited for worker in self._all], timeout=_EXIT_WAIT)
