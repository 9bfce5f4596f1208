"""The connection between an engine and a worker: frames, each of a kind and with a number."""

from __future__ import annotations

import asyncio
import struct
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Protocol

HEADER = struct.Struct("!BQQ")
"""A frame's kind, its number, and the length of what follows."""
_MOST_UNREAD = 64


class Kind(IntEnum):
    # To a worker.
    SETTING = 1
    PREPARE = 2
    PERFORM = 3
    """Its data begins with the try's process mark. Its number is the length of that mark."""
    STOP = 4
    REPLY = 5
    RAISE = 6
    # From a worker.
    CALL = 7
    """With the number 0 it wants no reply."""
    ENDED = 8
    """With the number 1, the process cannot be put back as it was."""
    DIED = 9
    """Sent on behalf of a worker that has died. Its data says how."""
    # Both ways, as a connection over a network opens.
    PASSWORD = 10
    # To a relay.
    ALIVE = 11
    KILL = 12
    STAND_ASIDE = 13
    # From a worker's pipes.
    OUTPUT = 14
    """Its number is the descriptor."""
    # To an isolated worker that has stayed for its try's callbacks.
    EXIT = 15
    """Its data is as that of `PERFORM`, with nothing after the mark."""


class Frame(NamedTuple):
    kind: int
    number: int = 0
    data: bytes = b""

    def encoded(self) -> bytes:
        return HEADER.pack(self.kind, self.number, len(self.data)) + self.data


class Worker(Protocol):
    """A worker that an executor has lent out, for one segment of a try."""

    dags: set[str]
    """The names of the DAGs that it has been asked to prepare."""

    def send(self, frame: Frame) -> None: ...

    async def receive(self) -> Frame | None:
        """`None` if it is out of reach."""

    def stand_aside(self) -> None:
        """Its try is waiting, so it should no longer count against the limit on workers."""

    def release(self) -> None:
        """Give it back, after its work has ended normally."""

    async def kill(self) -> None:
        """Kill it, and every process that it has started."""


class Link(asyncio.Protocol):
    """The end that is on a loop. Cancelling `receive` loses nothing."""

    _transport: asyncio.Transport

    def __init__(self, on_open: Callable[[Link], None] | None = None) -> None:
        self._on_open = on_open
        self.largest: int | None = None
        """A longer frame ends the connection."""
        self._buffer = bytearray()
        self._frames: deque[Frame] = deque()
        self._arrival: asyncio.Future[None] | None = None
        self._is_closed = self._is_paused = False
        self.writable = asyncio.Event()
        self.writable.set()

    def send(self, frame: Frame) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame.encoded())

    async def receive(self) -> Frame | None:
        while not self._frames:
            if self._is_closed:
                return None
            if self._is_paused and not self._transport.is_closing():
                self._is_paused = False
                self._transport.resume_reading()
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        return self._frames.popleft()

    @property
    def is_behind(self) -> bool:
        return len(self._frames) > _MOST_UNREAD

    def add(self, frame: Frame) -> None:
        """Queue a frame as if it had arrived."""
        self._frames.append(frame)
        self._wake()

    def take(self) -> Frame | None:
        return self._frames.popleft() if self._frames else None

    def close(self) -> None:
        self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    # The transport calls what follows.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]
        if self._on_open:
            self._on_open(self)

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEADER.size:
            kind, number, length = HEADER.unpack_from(buffer)
            if self.largest is not None and length > self.largest:
                return self.abort()
            if len(buffer) < (end := HEADER.size + length):
                break
            self._frames.append(Frame(kind, number, bytes(buffer[HEADER.size : end])))
            del buffer[:end]
        if self.is_behind and not self._is_paused:
            self._is_paused = True
            self._transport.pause_reading()
        return self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_closed = True
        self.writable.set()
        self._wake()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
