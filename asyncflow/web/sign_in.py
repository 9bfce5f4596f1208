"""Trading the token for a cookie."""

import re
import sys
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import Scope

from asyncflow.runtime.secrets import MASK
from asyncflow.web.answers import page, prefix_of
from asyncflow.web.guard import Token

router = APIRouter()
_A_WEEK = 7 * 86_400
_QUERY = "asyncflow.sign_in"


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
    token: Token | None = request.app.state.token
    form = (await request.body()).decode("latin-1")
    fields = dict(parse_qsl(f"{request.scope.get(_QUERY, '')}&{form}"))
    given, wanted, prefix = fields.get("token"), fields.get("next", "/"), prefix_of(request)
    if token is None:
        return RedirectResponse(f"{prefix}/", 303)
    if given is None or not (token.matches(given) or token.honours(given)):
        status = 200 if given is None else 401
        return page(request, "sign_in.html", status, next=wanted, is_wrong=given is not None)
    is_ours = wanted.startswith(("/dags/", "/settings", "/?"))
    answer = RedirectResponse(prefix + (wanted if is_ours else "/"), 303)
    answer.set_cookie(
        token.cookie,
        token.ticket(_A_WEEK),
        _A_WEEK,
        path=prefix or "/",
        secure=request.url.scheme == "https",
        httponly=True,
    )
    return answer


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    answer = RedirectResponse(f"{prefix_of(request)}/sign-in", 303)
    if token := request.app.state.token:
        answer.delete_cookie(token.cookie, path=prefix_of(request) or "/")
    return answer
