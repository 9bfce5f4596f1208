"""Trading a token for a session."""

import re
import sys
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import Scope

from asyncflow.runtime.secrets import MASK
from asyncflow.web.actions import user_of
from asyncflow.web.auth import ADMIN, Authenticator
from asyncflow.web.responses import Json, cookie_name, page, prefix_of

router = APIRouter()
_A_WEEK = 7 * 86_400
_QUERY = "asyncflow.sign_in"
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def hide_token(scope: Scope) -> None:
    """Take a link's query out of the request, which traces and the server's access log quote."""
    if not (scope.get("path", "").rstrip("/").endswith("/sign-in") and scope.get("query_string")):
        return
    scope[_QUERY], scope["query_string"] = scope["query_string"].decode("latin-1"), b""
    # An application that has mounted ours has begun its span already.
    if trace := sys.modules.get("opentelemetry.trace"):
        span = trace.get_current_span()
        for name, value in dict(getattr(span, "attributes", None) or {}).items():
            if isinstance(value, str) and "token=" in value:
                span.set_attribute(name, re.sub("token=[^&]*", f"token={MASK}", value))


@router.api_route("/sign-in", methods=["GET", "POST"])
async def sign_in(request: Request) -> Response:
    auth: Authenticator = request.app.state.auth
    form = (await request.body()).decode("latin-1")
    fields = dict(parse_qsl(f"{request.scope.get(_QUERY, '')}&{form}"))
    given, wanted, prefix = fields.get("token"), fields.get("next", "/"), prefix_of(request)
    if not auth.can_sign_in:
        return RedirectResponse(f"{prefix}/", 303)
    user = ADMIN if auth.accepts_ticket(given or "") else await auth.with_token(given or "")
    if user is None:
        status = 200 if given is None else 401
        return page(request, "sign_in.html", status, next=wanted, is_wrong=given is not None)
    answer = RedirectResponse(prefix + (wanted if _OWN_PAGE.fullmatch(wanted) else "/"), 303)
    answer.set_cookie(
        cookie_name(request),
        await auth.begin_session(user, _A_WEEK),
        _A_WEEK,
        path=prefix or "/",
        secure=_came_by_tls(request),
        httponly=True,
    )
    return answer


def _came_by_tls(request: Request) -> bool:
    """The headers are trusted: a forged one only keeps the sender's own cookie from working."""
    told = (request.headers.get(name, "") for name in ("x-forwarded-proto", "origin"))
    return any(each.startswith("https") for each in (request.url.scheme, *told))


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    await request.app.state.auth.end_session(request.cookies.get(cookie_name(request), ""))
    answer = RedirectResponse(f"{prefix_of(request)}/sign-in", 303)
    answer.delete_cookie(cookie_name(request), path=prefix_of(request) or "/")
    return answer


@router.get("/api/me")
async def me(request: Request) -> Json:
    return Json(user_of(request)._asdict())
