"""The three forms of a response: JSON, a page, and a stream of events."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache, partial
from inspect import cleandoc
from typing import Any
from urllib.parse import quote, urlencode
from zlib import crc32

import jinja2
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from asyncflow.core.dates import iso
from asyncflow.core.wording import span

SYMBOLS = {
    "success": "✓",
    "failed": "✕",
    "upstream_failed": "!",
    "running": "●",
    "up_for_retry": "↻",
    "up_for_reschedule": "◔",
    "deferred": "◔",
    "queued": "○",
    "held": "‖",
    "waiting": "·",
    "skipped": "»",
}
_HEARTBEAT = 15
RECHECK = 1.0
"""Seconds after which a stream makes sure that its reader still has access."""


def as_json(content: Any) -> str:
    """In ASCII, as a task's text may not be valid Unicode."""
    return json.dumps(content, default=asdict, separators=(",", ":"))


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return content if isinstance(content, bytes) else as_json(content).encode()


def large_json(content: Any) -> bytes:
    """For a thread. It encodes in Python, as `json.dumps` would keep the GIL from the loop."""
    encoder = json.JSONEncoder(default=vars, separators=(",", ":"))
    return "".join(encoder.iterencode(content)).encode()


def prefix_of(request: Request) -> str:
    return quote(request.scope.get("root_path", "").rstrip("/"))


def cookie_name(request: Request) -> str:
    """Cookies know no ports, so two servers on one host must not share a name."""
    port = request.headers.get("host", "").rpartition("]")[2].partition(":")[2]
    return f"asyncflow_{crc32(f'{port}{prefix_of(request)}'.encode()):08x}"


def _url(prefix: str, *parts: str, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return "/".join([prefix, *(quote(part, safe="") for part in parts or [""])]) + (
        given and f"?{given}"
    )


def _when(moment: str | float | None, unit: str = "seconds") -> Markup:
    """In UTC, until a script shows it in the viewer's zone."""
    if moment is None:
        return Markup()
    text = moment if isinstance(moment, str) else str(iso(moment))
    length = len("2000-01-01 00:00" if unit == "minutes" else "2000-01-01 00:00:00")
    shown = str(datetime.fromisoformat(text).astimezone(UTC))[:length]
    return Markup('<time datetime="{}" data-length="{}">{}</time>').format(text, length, shown)


def _markdown(text: str) -> Markup:
    # Without HTML, and without images, which would tell another site who is looking.
    return Markup(MarkdownIt("js-default").disable("image").render(cleandoc(text)))


def _with_code(text: str | None) -> Markup:
    """Messages put names between backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text or ""))))


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asyncflow.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["SYMBOLS"] = SYMBOLS
    environment.filters.update(
        span=span,
        markdown=_markdown,
        with_code=_with_code,
        when=_when,
        number="{:,}".format,
        json=partial(json.dumps, ensure_ascii=False, default=str),
    )
    return environment


def page(request: Request, name: str, status: int = 200, /, **values: Any) -> Response:
    user = getattr(request.state, "asyncflow_user", None)
    values |= {"user": user, "may": user.may if user else lambda role: False}
    values |= {"url": partial(_url, prefix_of(request)), "request": request, "status": status}
    values["has_session"] = cookie_name(request) in request.cookies
    text = templates().get_template(name).render(values)
    return Response(text.encode("utf-8", "backslashreplace"), status, media_type="text/html")


def event(data: str, id: object = None, name: str | None = None) -> str:
    fields = {"event": name, "id": id, "data": data}
    return "".join(f"{key}: {value}\n" for key, value in fields.items() if value is not None) + "\n"


def stream(
    request: Request, events: AsyncIterator[str], lifetime: float | None = None
) -> StreamingResponse:
    """Server-sent events, made only as fast as they are read. It ends after `lifetime` seconds."""

    async def with_heartbeat() -> AsyncIterator[str]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + (lifetime or float("inf"))
        coming = asyncio.ensure_future(anext(events, None))
        checked = loop.time()
        try:
            yield "retry: 500\n\n"
            while (left := deadline - loop.time()) > 0:
                await asyncio.wait([coming], timeout=min(left, _HEARTBEAT))
                if loop.time() - checked > RECHECK:
                    if await request.state.asyncflow_is_revoked():
                        return
                    checked = loop.time()
                if not coming.done():
                    yield ":\n\n"
                elif (text := coming.result()) is None:
                    return
                else:
                    yield text
                    coming = asyncio.ensure_future(anext(events, None))
        finally:
            coming.cancel()

    headers = {"x-accel-buffering": "no"}
    return StreamingResponse(with_heartbeat(), media_type="text/event-stream", headers=headers)
