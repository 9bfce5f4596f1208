"""Trading the token for a cookie."""

from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from asyncflow.web.answers import page, prefix_of
from asyncflow.web.guard import Token

router = APIRouter()
_A_WEEK = 7 * 86_400


@router.api_route("/sign-in", methods=["GET", "POST"])
async def sign_in(request: Request) -> Response:
    token: Token | None = request.app.state.token
    fields = {**request.query_params, **dict(parse_qsl((await request.body()).decode("latin-1")))}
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
