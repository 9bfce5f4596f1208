"""What the panel of one task shows."""

from typing import Any

from fastapi import HTTPException

from asyncflow.engine.api import overview
from asyncflow.engine.api.overview import TryLine
from asyncflow.engine.api.records import InstanceRecord
from asyncflow.engine.api.run import Run
from asyncflow.web import forms
from asyncflow.web.api.models import Window
from asyncflow.web.site import Site

_CALLS_SHOWN = 100
_DOCS = ("doc", "doc_rst", "doc_json", "doc_yaml")


async def about_task(site: Site, dag_id: str, task_id: str, run: Run | None) -> dict[str, Any]:
    """Docs are not stored, so they are those of the DAG as it is now."""
    dag = site.code_of(dag_id)
    now = dag.task_dict.get(task_id) if dag else None
    task = (
        overview.task_of(run, task_id) if run else (await site.runnable(dag_id)).get_task(task_id)
    )
    docs = (str(text) for name in _DOCS if (text := getattr(now, name, None)))
    return {
        "task": task,
        "doc_md": str(now.doc_md or "") if now else "",
        "docs": list(docs),
        "is_called": bool(run and overview.is_called(run, task_id)),
    }


async def about_mapped(run: Run, task_id: str, state: str | None, window: Window) -> dict[str, Any]:
    found = await overview.instances(run, task_id, state, window.offset, window.reach)
    return {
        "reason": overview.reason_of(run, task_id),
        "instances": window.page(found),
    }


async def about_instance(
    site: Site, run: Run, record: InstanceRecord, try_number: int | None
) -> dict[str, Any]:
    tries = record.tries
    chosen = next((each for each in reversed(tries) if try_number in (None, each.number)), None)
    if chosen is None and try_number is not None:
        raise HTTPException(404, f"`{record.name}` has had no try {try_number}.")
    is_waiting = record.state in ("up_for_reschedule", "deferred")
    place = record.task_id, record.map_index
    asked = (
        q
        for q in (await run.questions() if is_waiting else ())
        if (q.task_id, q.map_index) == place
    )
    question = next(asked, None)
    shown = await site.internals.in_thread(
        lambda: {
            "chosen": chosen and TryLine.of(chosen),
            "outcome": chosen and chosen.outcome,
            "xcoms": chosen.xcoms_in_brief() if chosen else {},
        }
    )
    return shown | {
        "reason": record.reason,
        "duration": record.duration,
        "tries": tries,
        "caller": record.caller,
        "calls": overview.calls_of(run, record, _CALLS_SHOWN),
        "question": question and forms.masked(question),
        "fields": forms.of_question(question) if question else [],
        "child": overview.child_of(run, record, chosen.rendered_fields if chosen else {}),
    }
