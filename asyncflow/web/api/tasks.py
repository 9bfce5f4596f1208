"""A run's task instances, their tries and their logs."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from asyncflow.core.dates import iso
from asyncflow.core.events import LogEntry
from asyncflow.core.states import TaskInstanceState
from asyncflow.engine.api import overview
from asyncflow.engine.api.overview import InstanceLine, TryLine
from asyncflow.engine.api.records import LogPage, TryRecord
from asyncflow.runtime.secrets import mask, redact
from asyncflow.store.rows import storable
from asyncflow.web.api.models import Page, TheWindow
from asyncflow.web.api.runs import RUN
from asyncflow.web.responses import Json, as_json, event, large_json, stream
from asyncflow.web.site import TheRun, TheSite

router = APIRouter(tags=["tasks"], prefix=f"{RUN}/tasks")
Place = Annotated[int | None, Query(ge=0, le=2**62)]
_MOST_MATCHES = 1000
# ECMA-48: a control sequence, a command to the terminal, or a short escape.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|[ -/]*[0-~])")


@router.get("", response_model=Page[InstanceLine])
async def list_instances(
    run: TheRun,
    window: TheWindow,
    task_id: str | None = None,
    state: TaskInstanceState | Literal["waiting"] | None = None,
) -> Json:
    """Each after its upstreams. `state=waiting` finds those whose state is null."""
    found = await overview.instances(run, task_id, state, window.offset, window.reach)
    return Json(window.page(found))


@dataclass
class InstanceDetail(InstanceLine):
    tries: list[TryLine]
    xcoms: dict[str, Any]


@router.get("/{task_id}", response_model=InstanceDetail)
async def get_instance(
    site: TheSite, run: TheRun, task_id: str, map_index: int = -1, try_number: int | None = None
) -> Json:
    """With a `try_number`, the XComs are those of that try."""
    record = await overview.instance(run, task_id, map_index)
    pusher = record if try_number is None else await find_try(run, task_id, map_index, try_number)
    line, tries = vars(InstanceLine.of(record)), record.tries

    def detail() -> bytes:
        xcoms = redact(overview.shown(pusher.xcoms, run))
        return large_json(InstanceDetail(**line, tries=[*map(TryLine.of, tries)], xcoms=xcoms))

    return Json(await site.internals.in_thread(detail))


async def find_try(
    run: TheRun, task_id: str, map_index: int = -1, try_number: int | None = None
) -> TryRecord:
    tries = (await overview.instance(run, task_id, map_index)).tries
    for record in reversed(tries):
        if try_number in (None, record.number):
            return record
    raise HTTPException(404, f"`{task_id}` has had no try {try_number or 1}.")


TheTry = Annotated[TryRecord, Depends(find_try)]


@dataclass
class LogLine:
    time: str | None
    level: str
    text: str

    @classmethod
    def of(cls, entry: LogEntry) -> "LogLine":
        """Masks again once escapes are stripped, as one inside a secret hid it from masking."""
        text, escapes = _ESCAPES.subn("", entry.text)
        return cls(iso(entry.time), entry.level, mask(text) if escapes else text)


@dataclass
class Log:
    entries: list[LogLine]
    before: int | None
    """Give it as `before` for the entries before these. Null if there are none."""
    after: int

    @classmethod
    def of(cls, found: LogPage) -> "Log":
        lines = [*map(LogLine.of, found.entries)]
        return cls(lines, found.first if found.has_earlier else None, found.last)


@router.get("/{task_id}/log", response_model=Log)
async def get_log(record: TheTry, before: Place = None) -> Json:
    """The end of the log of a try, by default the latest."""
    return Json(Log.of(await record.log_page(before=before)))


@router.get("/{task_id}/log/events", response_class=Response)
async def stream_log(
    request: Request,
    site: TheSite,
    run: TheRun,
    record: TheTry,
    task_id: str,
    map_index: int = -1,
    after: Place = None,
    last_event_id: Annotated[int, Header()] = 0,
) -> Response:
    """The same as server-sent events, until `end`. One with a `before` has skipped entries."""

    async def events() -> AsyncIterator[str]:
        since = last_event_id or after or 0
        async for found in site.feeds.log(run, task_id, map_index, record, since):
            yield event(as_json(Log.of(found)), found.last)
        yield event("{}", name="end")

    return stream(request, events())


@router.get("/{task_id}/log/text", response_class=Response)
async def download_log(site: TheSite, record: TheTry, task_id: str) -> Response:
    """All of it so far, as plain text."""

    async def pieces() -> AsyncIterator[str]:
        async for entries in record.read():
            yield storable("".join(f"{LogLine.of(entry).text}\n" for entry in entries))
        outcome = await site.internals.in_thread(lambda: record.outcome)
        yield storable(f"{outcome}\n") if outcome else ""

    name = f"attachment; filename*=UTF-8''{quote(task_id)}-{record.number}.log"
    return StreamingResponse(pieces(), 200, {"content-disposition": name}, "text/plain")


@dataclass
class Matches:
    total: int
    lines: list[LogLine]
    """The first 1,000."""


async def search_log(record: TryRecord, wanted: str) -> Matches:
    found, wanted = Matches(0, []), wanted.casefold()
    async for entries in record.read():
        for entry in map(LogLine.of, entries):
            lines = [each for each in entry.text.splitlines() if wanted in each.casefold()]
            found.total += len(lines)
            found.lines += (
                replace(entry, text=e) for e in lines[: _MOST_MATCHES - len(found.lines)]
            )
        await asyncio.sleep(0)
    return found
