"""What needs no credentials: health, the version, and trading our token for one that expires."""

from time import time

from fastapi import APIRouter, HTTPException, Request

from asyncflow.core.dates import iso
from asyncflow.scheduler.scheduler import scheduler_of
from asyncflow.web.airflow_api.requests import NO_QUERY, version_of
from asyncflow.web.airflow_api.versions import TOKEN_PATH, V1, V2
from asyncflow.web.api.models import Body
from asyncflow.web.auth import Authenticator
from asyncflow.web.responses import Json
from asyncflow.web.site import Site

router = APIRouter(dependencies=NO_QUERY)
_A_DAY = 86_400


class Credentials(Body):
    username: str = ""
    password: str


@router.post(TOKEN_PATH)
async def make_token(request: Request, body: Credentials) -> Json:
    auth: Authenticator = request.app.state.auth
    if (user := await auth.with_token(body.password)) is None:
        raise HTTPException(401, "The password is no token of this server.")
    return Json({"access_token": await auth.begin_session(user, _A_DAY)}, 201)


@router.get(V1.prefix + V1.health)
@router.get(V2.prefix + V2.health)
async def health(request: Request) -> Json:
    """As in Airflow, the status is 200 even when it is not well."""

    def part(name: str, is_healthy: bool | None) -> dict[str, str | None]:
        beat = iso(time()) if is_healthy else None
        return {"status": words[is_healthy], f"latest_{name}_heartbeat": beat}

    site: Site = request.app.state.site
    words = {True: "healthy", False: "unhealthy", None: None}
    parts = {
        "scheduler": site.is_healthy and scheduler_of(site.engine) is not None,
        "triggerer": site.is_healthy,
        "dag_processor": None,
    }
    database = {"metadatabase": {"status": words[site.is_healthy]}}
    return Json(database | {name: part(name, is_healthy) for name, is_healthy in parts.items()})


@router.get(f"{V1.prefix}/version")
@router.get(f"{V2.prefix}/version")
async def version(request: Request) -> Json:
    return Json({"version": version_of(request).airflow, "git_version": ""})
