"""What every request passes first: who sends it, from which page, and how large it is."""

import hmac
import inspect
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import time
from urllib.parse import urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asyncflow.core.errors import ArgumentError
from asyncflow.web.airflow_api.versions import OPEN_PATHS, V1, version_at
from asyncflow.web.answers import Json, prefix_of

Hook = Callable[[Request], bool | str | Awaitable[bool | str | None] | None]
_LARGEST_OPEN_REQUEST = 10_000
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class Token:
    """A browser or an Airflow 3 client holds a ticket in its stead, which expires."""

    def __init__(self, secret: str) -> None:
        if not isinstance(secret, str) or not secret.strip():
            raise ArgumentError("The token must be text that is not empty.")
        self._secret = secret.strip().encode()
        # Cookies know no ports, so two servers on one host must not share a name.
        self.cookie = f"asyncflow_{self._signed('cookie')[:8]}"

    def _signed(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), "sha256").hexdigest()

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), self._secret)

    def ticket(self, seconds: float) -> str:
        expiry = str(int(time() + seconds))
        return f"{expiry}.{self._signed(expiry)}"

    def honours(self, ticket: str) -> bool:
        expiry, _, signature = ticket.partition(".")
        is_ours = ticket.isascii() and hmac.compare_digest(signature, self._signed(expiry))
        return is_ours and int(expiry) > time()


def own_path(request: Request) -> str:
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def wants_page(request: Request) -> bool:
    is_api = own_path(request).startswith("/api/")
    return not is_api and "text/html" in request.headers.get("accept", "")


def _refusal(request: Request, status: int, message: str) -> Response:
    """In the form of the API that was called."""
    if version := version_at(own_path(request)):
        return version.refusal(status, message)
    return Json({"detail": message}, status)


def _is_from_elsewhere(request: Request) -> bool:
    """A program sends neither header, and has no cookie that it could be tricked into using."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")


class Guard:
    def __init__(self, app: ASGIApp, token: Token | None, hook: Hook | None, largest: int) -> None:
        self._app, self._token, self._hook, self._largest = app, token, hook, largest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        path = own_path(request)
        is_open = path in ("/sign-in", "/health", *OPEN_PATHS) or path.startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if path.startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"cache-control": caching})
            await send(message)

        largest = _LARGEST_OPEN_REQUEST if is_open else self._largest
        answer: ASGIApp = self._app
        if not is_open and not await self._admits(request):
            answer = self._turn_away(request)
        elif request.method not in ("GET", "HEAD") and _is_from_elsewhere(request):
            answer = _refusal(request, 403, "A page of another origin can change nothing here.")
        elif (body := await _body_within(request, largest)) is None:
            answer = _refusal(request, 413, f"A request has at most {largest:,} bytes.")
        else:
            receive = _replaying(body, receive)
        return await answer(scope, receive, send_with_headers)

    async def _admits(self, request: Request) -> bool:
        given = _secret_in(request)
        if (token := self._token) and (
            token.matches(given)
            or token.honours(given)
            or token.honours(request.cookies.get(token.cookie, ""))
        ):
            return True
        verdict = self._hook and self._hook(request)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if isinstance(verdict, str):
            request.state.asyncflow_user = verdict
        return verdict is True or (isinstance(verdict, str) and bool(verdict))

    def _turn_away(self, request: Request) -> Response:
        if self._token and request.method == "GET" and wants_page(request):
            wanted = urlencode({"next": f"{own_path(request)}?{request.url.query}".rstrip("?")})
            return RedirectResponse(f"{prefix_of(request)}/sign-in?{wanted}", 303)
        answer = _refusal(request, 401, "This needs credentials.")
        is_basic = version_at(own_path(request)) is V1
        answer.headers["www-authenticate"] = 'Basic realm="asyncflow"' if is_basic else "Bearer"
        return answer


def _secret_in(request: Request) -> str:
    """Airflow 2's clients give it as a password, with any user's name."""
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic" and version_at(own_path(request)) is V1:
        with suppress(ValueError):
            return b64decode(given).decode().partition(":")[2]
    return given if scheme.lower() == "bearer" else ""


async def _body_within(request: Request, largest: int) -> bytes | None:
    stated = request.headers.get("content-length", "")
    if stated.isdecimal() and (len(stated) > 18 or int(stated) > largest):
        return None
    body = bytearray()
    while len(body) <= largest:
        message = await request.receive()
        if message["type"] != "http.request":
            break  # Half a body is not acted on.
        body += message.get("body", b"")
        if len(body) <= largest and not message.get("more_body"):
            return bytes(body)
    return None


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
