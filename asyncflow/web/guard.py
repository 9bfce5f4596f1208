"""What every request passes first: who sends it, from which page, and how large it is."""

import inspect
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote, urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asyncflow.core.errors import EngineClosed, StoreError
from asyncflow.runtime.secrets import mask
from asyncflow.store.people import User
from asyncflow.web.actions import Act
from asyncflow.web.airflow_api.versions import OPEN_PATHS, V1, version_at
from asyncflow.web.auth import Authenticator, Verdict, user_for
from asyncflow.web.responses import Json, cookie_name, page, prefix_of

Hook = Callable[[Request], Verdict | Awaitable[Verdict]]
# The first that fits the start of a request's method and path. All others need an operator.
_ROLES = {
    r"\S+ (/settings|/api/settings|/api/v[12]/variables)": "admin",
    r"GET /dags/[^/]+/trigger": "operator",
    r"GET |HEAD |POST /sign-out\Z": "viewer",
    r"POST /api/v[12]/dags/[^/]+/dagRuns(/[^/]+/taskInstances)?/list\Z": "viewer",
}
_LARGEST_OPEN_REQUEST = 10_000
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


def own_path(request: Request) -> str:
    """The path without the prefix under which the app is mounted."""
    path, root = request.scope["path"], request.scope.get("root_path", "")
    return str(path.removeprefix(root) if f"{path}/".startswith(f"{root}/") else path)


def wants_page(request: Request) -> bool:
    """A browser follows links into the API too, as for a download."""
    if own_path(request).startswith("/api/"):
        return request.method == "GET" and "upgrade-insecure-requests" in request.headers
    return "text/html" in request.headers.get("accept", "")


def _refusal(request: Request, status: int, message: str) -> Response:
    """In the form of the API that was called."""
    if version := version_at(own_path(request)):
        return version.refusal(status, message)
    if wants_page(request):
        return page(request, "error.html", status, message=message)
    return Json({"detail": message}, status)


def _role_for(request: Request) -> str:
    line = f"{request.method} {own_path(request)}"
    return next((role for start, role in _ROLES.items() if re.match(start, line)), "operator")


def _is_cross_origin(request: Request) -> bool:
    """A program sends neither header, and has no cookie that it could be tricked into using."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")


class Guard:
    def __init__(self, app: ASGIApp, auth: Authenticator, hook: Hook | None, largest: int) -> None:
        self._app, self._auth, self._hook, self._largest = app, auth, hook, largest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, act = Request(scope, receive), None
        path = own_path(request)
        is_open = path in ("/sign-in", "/health", *OPEN_PATHS) or path.startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if path.startswith("/static/") else "no-store"
                headers = _HEADERS | {"cache-control": caching}
                if act and message["status"] < 300:
                    headers["asyncflow-outcome"] = act.conclude(f"{request.method} {path}")
                MutableHeaders(scope=message).update(headers)
            await send(message)

        largest = _LARGEST_OPEN_REQUEST if is_open else self._largest
        is_reading = request.method in ("GET", "HEAD")
        answer: ASGIApp = self._app
        if not is_open and (refusal := await self._admit(request)):
            answer = refusal
        elif not is_reading and _is_cross_origin(request):
            answer = _refusal(request, 403, "A page of another origin can change nothing here.")
        elif (body := await _body_within(request, largest)) is None:
            answer = _refusal(request, 413, f"A request has at most {largest:,} bytes.")
        else:
            receive = _replaying(body, receive)
            if not (is_open or is_reading or _role_for(request) == "viewer"):
                act = request.state.asyncflow_act = Act(request)
        return await answer(scope, receive, send_with_headers)

    async def _admit(self, request: Request) -> Response | None:
        """Gives the refusal, if there is one."""
        try:
            user = request.state.asyncflow_user = await self._user_of(request)
        except (EngineClosed, StoreError) as error:
            is_store = isinstance(error, StoreError)  # Its address is not for strangers.
            return _refusal(
                request, 503, "The store cannot be read." if is_store else mask(str(error))
            )
        if user is None:
            return self._unauthorized(request)
        if not user.may(role := _role_for(request)):
            return _refusal(request, 403, f"This takes an {role}, and your role is {user.role}.")
        return None

    async def _user_of(self, request: Request) -> User | None:
        for given in _secret_in(request), request.cookies.get(cookie_name(request), ""):
            if user := await self._auth.with_secret(given):
                request.state.asyncflow_is_revoked = partial(self._auth.is_revoked, given)
                return user
        request.state.asyncflow_is_revoked = partial(self._auth.is_revoked, None)
        verdict = self._hook(request) if self._hook else None
        return user_for(await verdict if inspect.isawaitable(verdict) else verdict)

    def _unauthorized(self, request: Request) -> Response:
        if self._auth.can_sign_in and request.method == "GET" and wants_page(request):
            here = f"{quote(own_path(request))}?{request.url.query}".rstrip("?")
            return RedirectResponse(
                f"{prefix_of(request)}/sign-in?{urlencode({'next': here})}", 303
            )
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
