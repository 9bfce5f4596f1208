"""Putting the application together, and saying what went wrong."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

import asyncflow
from asyncflow.core import errors
from asyncflow.core.wording import listing
from asyncflow.engine.api.engine import Engine
from asyncflow.runtime.secrets import mask
from asyncflow.web import lists, live, metrics, pages, sign_in
from asyncflow.web.airflow_api import routes as airflow_api
from asyncflow.web.airflow_api.versions import version_at
from asyncflow.web.api import dags, runs, settings, steering, tasks
from asyncflow.web.auth import Authenticator
from asyncflow.web.forms import FieldErrors
from asyncflow.web.guard import Guard, Hook, own_path, wants_page
from asyncflow.web.responses import Json, page
from asyncflow.web.site import Site

_STATUSES = {
    errors.AirflowNotFoundException: 404,
    errors.RunConflict: 409,
    errors.SignalTooLate: 409,
    errors.QueueFull: 429,
    errors.EngineClosed: 503,
    errors.WriteRefused: 422,
    errors.StoreError: 503,
}


class _App(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sign_in.hide_token(scope)  # No middleware comes before FastAPI's own tracing.
        if self.root_path and not f"{scope.get('path')}/".startswith(f"{self.root_path}/"):
            scope["path"] = self.root_path + scope.get("path", "")  # The proxy has taken it off.
        if self.root_path and scope["path"] == self.root_path:
            scope["path"] += "/"
        await super().__call__(scope, receive, send)


def create_app(
    engine: Engine,
    *,
    token: str | None = None,
    authenticate: Hook | None = None,
    max_request_bytes: int = 10_000_000,
) -> FastAPI:
    """Serve it on the engine's own event loop. The engine may be opened later.

    token: an admin's. With it, the tokens of the store's users count too.
    authenticate: gets each request. To let it in, it returns a role or `(name, role)`.
        True, or a name alone, is an admin.
    """
    if token is None and authenticate is None:
        raise errors.ArgumentError("The web app needs a `token` or an `authenticate` function.")
    app = _App(title="asyncflow", version=asyncflow.__version__, docs_url=None, redoc_url=None)
    app.router.redirect_slashes = False  # Behind a proxy, the address that it makes is wrong.
    app.state.site = Site(engine)
    app.state.auth = Authenticator(token, app.state.site.internals)
    app.state.metrics = metrics.Metrics(engine)
    app.add_middleware(Guard, app.state.auth, authenticate, max_request_bytes)
    for part in (dags, runs, steering, tasks, settings):
        app.include_router(part.router, prefix="/api")
    app.include_router(metrics.router)
    for part in (airflow_api, lists, pages, live, sign_in):
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (errors.AsyncflowError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    fields = error.by_field if isinstance(error, FieldErrors) else {}
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):  # Without the input, which may be a secret.
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        status, message = 422, "; ".join(problems)
        fields = {".".join(map(str, e["loc"][1:])): f"{e['msg']}." for e in error.errors()[:100]}
    else:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
        message = mask(getattr(error, "message", str(error)))
    if version := version_at(own_path(request)):
        return version.explain(error, status, message)
    if wants_page(request):
        if isinstance(error, RequestValidationError):
            message = f"This address has a wrong or missing {listing(fields)}."
        return page(request, "error.html", status, message=message)
    each = [{"field": name, "message": mask(text)} for name, text in fields.items()]
    return Json({"detail": message} | ({"errors": each} if each else {}), status)
