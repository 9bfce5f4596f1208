"""What runs in a Dask worker: it joins the engine to a worker process on its own machine.

The try is not made in the Dask worker itself, whose threads nothing could stop.
"""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from asyncflow.executors.link import Frame, Kind, Link
from asyncflow.executors.processes import STOP_WAIT, WorkerProcess, Workers
from asyncflow.executors.warm import WarmPool
from asyncflow.runtime.guardian import Guardian

PASSWORD_BYTES = 32
_CONNECT_WAIT = 30.0
_IDLE_LIFE = 300.0


@dataclass(frozen=True)
class Ticket:
    engine: str
    key: str
    """The key of the Dask task that carries this ticket."""
    queue: str | None
    host: str
    port: int
    is_secure: bool
    patience: float
    """Seconds of silence after which the engine is taken for gone."""
    password: bytes = field(repr=False)
    countersign: bytes = field(repr=False)
    """What the engine answers with, so that no other listener is taken for it."""


class _Pool(WarmPool):
    def __init__(self, size: int) -> None:
        super().__init__(Workers(Guardian(), asyncio.to_thread), size)

    async def close(self) -> None:
        await super().close()
        await self._workers.close()
        await asyncio.to_thread(self._workers.guardian.close)


class _Pools:
    """One for each engine, so that no process serves two. An unused one is closed in time."""

    def __init__(self) -> None:
        self._pools: dict[str, _Pool] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def of(self, engine: str, size: int) -> _Pool:
        if engine not in self._pools:
            self._pools[engine] = _Pool(size)
        self._put_off_closing(engine)
        return self._pools[engine]

    def _put_off_closing(self, engine: str) -> None:
        if timer := self._timers.get(engine):
            timer.cancel()
        self._timers[engine] = asyncio.get_running_loop().call_later(
            _IDLE_LIFE, self._close_if_idle, engine
        )

    def _close_if_idle(self, engine: str) -> None:
        if not self._pools[engine].is_idle:
            return self._put_off_closing(engine)
        del self._timers[engine]
        self._closing.add(task := asyncio.create_task(self._pools.pop(engine).close()))
        return task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        """Dask calls this as its worker closes."""
        for timer in self._timers.values():
            timer.cancel()
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))


async def attend(ticket: Ticket) -> None:
    from distributed import get_worker

    dask_worker: Any = get_worker()
    if (link := await _call(ticket, dask_worker.security)) is None:
        return
    async with AsyncExitStack() as exits:
        exits.callback(link.close)
        pools: _Pools = dask_worker.extensions.setdefault("asyncflow", _Pools())
        worker = await pools.of(ticket.engine, dask_worker.state.nthreads).hire()
        await _relay(link, worker, ticket.patience, partial(_secede, dask_worker, ticket, exits))


async def _secede(dask_worker: Any, ticket: Ticket, exits: AsyncExitStack) -> None:
    """As `distributed.secede` does, which serves only a task that has a thread."""
    from distributed.worker_state_machine import SecedeEvent

    async def widen(queue: str, places: int) -> None:
        await dask_worker.set_resources(
            **{queue: dask_worker.state.total_resources[queue] + places}
        )

    # A task that secedes keeps its resources.
    if ticket.queue and ticket.queue in dask_worker.state.total_resources:
        exits.push_async_callback(widen, ticket.queue, -1)
        await widen(ticket.queue, 1)
    dask_worker.handle_stimulus(
        SecedeEvent(key=ticket.key, compute_duration=0, stimulus_id=ticket.key)
    )


async def _call(ticket: Ticket, security: Any) -> Link | None:
    tls = security.get_connection_args("worker")["ssl_context"] if ticket.is_secure else None
    link = Link()
    link.largest = PASSWORD_BYTES
    try:
        async with asyncio.timeout(_CONNECT_WAIT):
            await asyncio.get_running_loop().create_connection(
                lambda: link, ticket.host, ticket.port, ssl=tls
            )
    except OSError as error:
        raise ConnectionError(
            f"The worker cannot reach the engine at {ticket.host}:{ticket.port} ({error!r}). "
            "Set `dask_listen`."
        ) from None
    link.send(Frame(Kind.PASSWORD, 0, ticket.password))
    answer = await _receive(link, ticket.patience)
    if answer and hmac.compare_digest(answer.data, ticket.countersign):
        link.largest = None
        return link
    link.abort()
    return None


async def _receive(engine: Link, patience: float) -> Frame | None:
    """Receive with a timeout, so that a frozen or vanished engine cannot hold the worker."""
    try:
        async with asyncio.timeout(patience):
            return await engine.receive()
    except TimeoutError:
        engine.abort()
        return None


async def _relay(
    engine: Link, worker: WorkerProcess, patience: float, secede: Callable[[], Awaitable[None]]
) -> None:
    idle = asyncio.Event()
    idle.set()

    async def forward_to_engine() -> None:
        while True:
            engine.send(frame := await worker.receive())
            if frame.kind == Kind.DIED:
                return engine.close()
            if frame.kind == Kind.ENDED:
                idle.set()
            await engine.writable.wait()

    forwarder, must_kill = asyncio.create_task(forward_to_engine()), True
    try:
        was_stopped = has_seceded = False
        while (frame := await _receive(engine, patience)) and frame.kind != Kind.KILL:
            if frame.kind in (Kind.PREPARE, Kind.PERFORM):
                idle.clear()
            was_stopped |= frame.kind == Kind.STOP
            if frame.kind not in (Kind.ALIVE, Kind.STAND_ASIDE):
                worker.send(frame)
            elif frame.kind == Kind.STAND_ASIDE and not has_seceded:
                has_seceded = True
                await secede()
        must_kill = was_stopped or frame is not None or forwarder.done() or not idle.is_set()
        if must_kill and frame is None and not forwarder.done():  # The engine is gone.
            worker.send(Frame(Kind.STOP))
            with suppress(TimeoutError):
                await asyncio.wait_for(idle.wait(), min(STOP_WAIT, patience / 7))
    finally:
        forwarder.cancel()
        if must_kill:
            await worker.kill()
        else:
            worker.release()
