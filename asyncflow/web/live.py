"""The streams that keep an open page up to date."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from asyncflow.web.responses import event, stream
from asyncflow.web.site import TheRun, TheSite

router = APIRouter(prefix="/live")
LIFETIME = 30
"""Seconds. So a sign-in is checked again, and an open page does not keep a server from stopping."""


@router.get("/run")
async def frames(request: Request, site: TheSite, run: TheRun) -> Response:
    return stream(request, (event(frame) async for frame in site.feeds.frames(run)), LIFETIME)


@router.get("/changes")
async def changes(
    request: Request,
    site: TheSite,
    known: str = "",
    dag_id: str | None = None,
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    versions = site.feeds.versions(dag_id, last_event_id or known)
    return stream(request, (event(version, version) async for version in versions), LIFETIME)
