"""Workers on a Dask cluster.

Dask is handed no try, only a ticket: `relay.attend` calls the engine with it, and is given the try
over that connection. A ticket admits one caller, so a task that Dask reruns finds it spent.
"""

from __future__ import annotations

import asyncio
import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from distributed import Client, Future
from distributed.comm import get_address_host_port

from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import describe
from asyncflow.executors import relay
from asyncflow.executors.link import Frame, Kind, Link
from asyncflow.executors.processes import STOP_WAIT
from asyncflow.executors.relay import PASSWORD_BYTES, Ticket

_PASSWORD_WAIT = 10.0


class DaskWorker:
    def __init__(
        self, link: Link, future: Future, watcher: asyncio.Task[str], patience: float
    ) -> None:
        self.dags: set[str] = set()
        self._link, self._future, self._watcher = link, future, watcher
        self.send, self.receive = link.send, link.receive
        self._say_alive(patience / 10)
        # A machine that has vanished closes no connection, but Dask gives up on it.
        watcher.add_done_callback(self._hang_up_soon)

    def _say_alive(self, interval: float, is_due: bool = False) -> None:
        if is_due:
            self.send(Frame(Kind.ALIVE))
        self._timer = self._watcher.get_loop().call_later(interval, self._say_alive, interval, True)

    def _hang_up_soon(self, watcher: asyncio.Task[str]) -> None:
        if not watcher.cancelled():
            watcher.get_loop().call_later(1, self._link.abort)

    def stand_aside(self) -> None:
        self.send(Frame(Kind.STAND_ASIDE))

    def release(self) -> None:
        self._timer.cancel()
        self._link.close()
        self._watcher.cancel()
        self._future.release()

    async def kill(self) -> None:
        """The relay hangs up once its process is gone."""
        try:
            self.send(Frame(Kind.KILL))
            with suppress(TimeoutError):
                async with asyncio.timeout(STOP_WAIT):
                    while await self.receive():
                        pass
        finally:
            self.release()
            self._link.abort()


class DaskPool:
    def __init__(
        self, scheduler: str | Client, listen: tuple[str, int] | None, lease: float
    ) -> None:
        self._scheduler, self._listen = scheduler, listen
        self._patience = 0.7 * lease  # So that a silent engine's tries end before its lease does.
        self._id = secrets.token_hex(8)
        self._opening: asyncio.Task[None] | None = None
        self._client: Client | None = None
        self._server: asyncio.Server | None = None
        self._address = "", 0
        self._expected: dict[bytes, asyncio.Future[Link]] = {}
        self._callers: set[asyncio.Task[None]] = set()

    async def hire(
        self, label: str, queue: str | None, resources: Mapping[str, float], priority: int
    ) -> DaskWorker | None:
        """Wait for a worker. `None` if the one that took the ticket has given up on the engine."""
        client = await self._connected()
        passwords = (secrets.token_bytes(PASSWORD_BYTES) for _ in range(2))
        is_secure = client.scheduler.address.startswith("tls:")
        key = f"{label}-{secrets.token_hex(16)}"
        ticket = Ticket(self._id, key, queue, *self._address, is_secure, self._patience, *passwords)
        caller = self._expected[ticket.password] = asyncio.get_running_loop().create_future()
        future = client.submit(
            relay.attend,
            ticket,
            key=key,
            resources=dict(resources) or None,
            priority=priority,
        )
        watcher = asyncio.create_task(_end_of(future))
        try:
            await asyncio.wait([caller, watcher], return_when=asyncio.FIRST_COMPLETED)
            if not caller.done():
                if problem := watcher.result():
                    raise AsyncflowError(f"No Dask worker took the task: {problem}")
                return None
        except BaseException:
            watcher.cancel()
            future.release()
            if caller.done():
                caller.result().abort()
            raise
        finally:
            self._expected.pop(ticket.password, None)
        caller.result().send(Frame(Kind.PASSWORD, 0, ticket.countersign))
        return DaskWorker(caller.result(), future, watcher, self._patience)

    async def _connected(self) -> Client:
        if self._opening is None or (
            self._opening.done() and not (self._client and self._client.status == "running")
        ):
            self._opening = asyncio.create_task(self._open())
            self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._opening)
        assert self._client
        return self._client

    async def _open(self) -> None:
        await self._close_client()
        client = self._scheduler
        if isinstance(client, str):
            client = Client(client, asynchronous=True, set_as_default=False, name="asyncflow")
        self._client = client
        await client
        if self._server is None:
            address = client.scheduler.address
            host, port = self._listen or (_own_address_towards(address), 0)
            tls = client.security.get_listen_args("client")["ssl_context"]
            self._server = await asyncio.get_running_loop().create_server(
                lambda: Link(self._on_call),
                host,
                port,
                family=socket.AF_INET6 if ":" in host else socket.AF_INET,
                ssl=tls if address.startswith("tls:") else None,
                backlog=1024,
            )
            self._address = host, self._server.sockets[0].getsockname()[1]

    def _on_call(self, link: Link) -> None:
        link.largest = PASSWORD_BYTES
        self._callers.add(task := asyncio.create_task(self._admit(link)))
        task.add_done_callback(self._callers.discard)

    async def _admit(self, link: Link) -> None:
        """Nothing that a caller sends is unpickled before it has shown a ticket."""
        caller = None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PASSWORD_WAIT):
                    if frame := await link.receive():
                        caller = self._expected.pop(frame.data, None)
        finally:
            if caller:
                link.largest = None
                caller.set_result(link)
            else:
                link.abort()

    async def _close_client(self) -> None:
        client, self._client = self._client, None
        if client and client is not self._scheduler:
            await client.close(timeout=2)

    async def close(self) -> None:
        for task in filter(None, [self._opening, *self._callers]):
            task.cancel()
        if self._server:
            self._server.close()
        await self._close_client()


async def _end_of(future: Any) -> str:
    try:
        await future
    except Exception as error:
        return describe(error)
    return ""


def _own_address_towards(scheduler: str) -> str:
    """Connecting a datagram socket sends nothing, but chooses the interface."""
    if scheduler.startswith("inproc:"):
        return "127.0.0.1"
    host, port = get_address_host_port(scheduler)
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as s:
        s.connect((host, port))
        return str(s.getsockname()[0])
