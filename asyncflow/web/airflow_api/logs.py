"""A try's log, in the form that the request accepts."""

import re
from typing import Annotated

from fastapi import APIRouter, HTTPException, Response

from asyncflow.core.events import LogEntry
from asyncflow.engine.api.records import TryRecord
from asyncflow.store.rows import storable
from asyncflow.web.airflow_api.instances import INSTANCE
from asyncflow.web.airflow_api.requests import Call, Data, Index, TheCall, query
from asyncflow.web.api.models import Body
from asyncflow.web.api.tasks import find_try
from asyncflow.web.responses import Json, as_json
from asyncflow.web.site import TheRun

reading = APIRouter()
_END = "end"
_JSON, _LINES, _TEXT = "application/json", "application/x-ndjson", "text/plain"
_LEVELS = {"stdout": "info", "stderr": "error"}


class Reading(Body):
    map_index: Index = -1
    full_content: bool = False
    """Either way a reply has all that there is so far."""
    token: str = "0"
    """The place in the log up to which it has been read."""


async def _entries_after(call: Call, record: TryRecord, token: str) -> tuple[list[LogEntry], str]:
    if token == _END:
        return [], _END
    if not re.fullmatch("[0-9]{1,18}", token):
        raise HTTPException(400, "That is not the `continuation_token` of an earlier reply.")
    pages = [await record.log_page(after=int(token))]
    while pages[-1].has_earlier:
        pages.append(await record.log_page(before=pages[-1].first, after=int(token)))
    entries = [entry for page in reversed(pages) for entry in page.entries]
    if record.ended is None:
        return entries, str(pages[0].last)
    if outcome := await call.site.internals.in_thread(lambda: record.outcome):
        entries.append(LogEntry(record.ended, "error" if record.error else "info", outcome))
    return entries, _END


def _form(call: Call) -> str:
    accepted = call.request.headers.get("accept", "*/*")
    forms = (_TEXT, _JSON) if call.is_v1 else (_JSON, _LINES)
    if asked_for := [form for form in forms if form in accepted]:
        return min(asked_for, key=accepted.index)
    if "*/*" in accepted:
        return forms[0]
    if call.is_v1:
        return _JSON
    raise HTTPException(406, f"A log is given as {' or '.join(forms)}.")


def _answer(call: Call, form: str, entries: list[LogEntry], token: str) -> Response:
    events: list[Data] = [
        {
            "timestamp": call.version.time(each.time),
            "event": each.text,
            "level": _LEVELS.get(each.level, each.level),
            "logger": f"task.{each.level}" if each.level in _LEVELS else "task",
        }
        for each in entries
    ]
    going_on = token if call.is_v1 or token != _END else None
    headers = {"airflow-continuation-token": going_on} if going_on else {}
    if form == _LINES:
        return Response("".join(f"{as_json(each)}\n" for each in events), 200, headers, form)
    if not call.is_v1:
        content = ",".join(map(as_json, events))  # One by one, which lets the loop have the GIL.
        return Json(f'{{"content":[{content}],"continuation_token":{as_json(going_on)}}}'.encode())
    text = "".join(f"[{e['timestamp']}] {e['level'].upper()} - {e['event']}\n" for e in events)
    if form == _TEXT:
        return Response(storable(text), 200, headers, form)
    # Airflow 2 gives the text of a Python list, with a pair for each host.
    return Json({"content": repr([("", text)]), "continuation_token": going_on})


@reading.get(f"{INSTANCE}/logs/{{try_number}}")
async def get_log(
    call: TheCall,
    asked: Annotated[Reading, query(Reading)],
    run: TheRun,
    task_id: str,
    try_number: int,
) -> Response:
    form, record = _form(call), await find_try(run, task_id, asked.map_index, try_number)
    entries, token = await _entries_after(call, record, asked.token)
    return await call.site.internals.in_thread(lambda: _answer(call, form, entries, token))
