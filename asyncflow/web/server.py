"""Serving the application from `asyncflow serve`."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple
from urllib.parse import quote, urlencode

import uvicorn

from asyncflow.core.errors import AsyncflowError
from asyncflow.engine.api.engine import Engine
from asyncflow.web.app import create_app
from asyncflow.web.site import Site

USUAL_PORT = 8080
_A_DAY = 86_400


class Served(NamedTuple):
    link: str
    """It signs in. A token that was given is not in it, as links get logged."""
    site: Site


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the command's, which stops the engine in stages.


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:  # Several daemons may share a machine.
        with suppress(OSError):
            return socket.create_server((host, USUAL_PORT), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except OSError as error:
        raise AsyncflowError(f"The page cannot listen on {host}:{port or 0}: {error}.") from None


@asynccontextmanager
async def serving(
    engine: Engine, host: str, port: int | None, root_path: str, token: str | None
) -> AsyncIterator[Served]:
    made = secrets.token_urlsafe(24)
    app = create_app(engine, token=made if token is None else token)
    app.state.site.is_starting = True
    app.root_path = root = f"/{root_path.strip('/')}".rstrip("/")
    key = made if token is None else app.state.auth.ticket(_A_DAY)
    config = uvicorn.Config(
        app, log_config=None, log_level="warning", access_log=False, lifespan="off", ws="none"
    )
    server = _Server(config)
    with _listen(host, port) as listener:
        # Or a reply's body waits 40 ms for its head to be acknowledged. Connections inherit it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        task = asyncio.ensure_future(server.serve([listener]))
        try:
            name = f"[{host}]" if ":" in host else host
            address = f"http://{name}:{listener.getsockname()[1]}{quote(root)}"
            yield Served(f"{address}/sign-in?{urlencode({'token': key})}", app.state.site)
        finally:
            server.should_exit = True
            # A stream never ends by itself.
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.wait([task], timeout=2)
