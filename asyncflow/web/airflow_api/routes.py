"""All the routes."""

from fastapi import APIRouter, HTTPException, Request

from asyncflow.web.airflow_api import (
    clearing,
    dags,
    instances,
    logs,
    public,
    runs,
    variables,
    xcoms,
)
from asyncflow.web.airflow_api.versions import V1, V2
from asyncflow.web.guard import own_path

_PARTS = [part.reading for part in (dags, runs, instances, xcoms, logs, variables)]
_PARTS += [part.changing for part in (dags, runs, clearing, variables)]


async def _unsupported(request: Request) -> None:
    """Not 404, which a program would take to mean that the thing does not exist."""
    raise HTTPException(501, f"{request.method} {own_path(request)} is not supported by asyncflow.")


router = APIRouter()
router.include_router(public.router)
for version in (V1, V2):
    for part in _PARTS:
        router.include_router(part, prefix=version.prefix)
    methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
    router.add_api_route(f"{version.prefix}/{{rest:path}}", _unsupported, methods=methods)
