"""A worker's end of its link to the engine. Any thread may call through it."""

from __future__ import annotations

import os
import select
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import count

from asyncflow.executors.link import HEADER, Frame, Kind


class EngineLink:
    def __init__(
        self, descriptor: int, outputs: list[int], on_order: Callable[[Frame | None], None]
    ) -> None:
        """`on_order` gets, in a thread, all frames but replies, and `None` at the end."""
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._on_order, self._outputs = on_order, outputs
        self.lock = threading.RLock()
        self._numbers = count(1)
        self._awaited: dict[int, Future[Frame]] = {}
        self.is_inherited = False
        """This is a process that a task has forked, which must not speak on it."""
        os.register_at_fork(after_in_child=self._let_go)

    def start(self) -> None:
        """From now on `on_order` may be called, so its owner must be fully initialised."""
        threading.Thread(target=self._listen, name="asyncflow-link", daemon=True).start()

    def _let_go(self) -> None:
        self.is_inherited = True
        if (descriptor := self._socket.detach()) >= 0:
            os.close(descriptor)

    def send(self, frame: Frame) -> None:
        with self.lock, suppress(ConnectionError):  # The listener will say so.
            self._socket.sendall(frame.encoded())

    def await_output(self) -> None:
        """So that a line of the log does not overtake what was written to a descriptor before."""
        unread = select.poll()
        for descriptor in self._outputs:
            unread.register(descriptor, select.POLLIN)
        for _ in range(50):
            if not unread.poll(0):
                return
            time.sleep(0.0002)

    def ask(self, data: bytes) -> Future[Frame]:
        reply = self._awaited[number := next(self._numbers)] = Future()
        self.send(Frame(Kind.CALL, number, data))
        return reply

    def give_up_on_replies(self, error: BaseException) -> None:
        while self._awaited:
            with suppress(KeyError, InvalidStateError):
                self._awaited.popitem()[1].set_exception(error)

    def _listen(self) -> None:
        # Not the socket's own file, which would keep it open in a forked process.
        with suppress(ConnectionError), open(self._socket.fileno(), "rb", closefd=False) as stream:
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                kind, number, length = HEADER.unpack(header)
                frame = Frame(kind, number, stream.read(length))
                if kind not in (Kind.REPLY, Kind.RAISE):
                    self._on_order(frame)
                elif reply := self._awaited.pop(number, None):
                    with suppress(InvalidStateError):  # Its caller was cancelled.
                        reply.set_result(frame)
        self._on_order(None)
