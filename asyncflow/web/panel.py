"""What the panel of one task shows."""

from typing import Any

from asyncflow.engine import overview
from asyncflow.engine.operations import task_named
from asyncflow.engine.reasons import why
from asyncflow.engine.records import InstanceRecord
from asyncflow.engine.run import Run
from asyncflow.runtime.log import abbreviated
from asyncflow.runtime.secrets import MASK, is_sensitive, mask
from asyncflow.web import forms
from asyncflow.web.api.models import InstanceLine, TryLine, Window
from asyncflow.web.site import Site

_DOCS = ("doc", "doc_rst", "doc_json", "doc_yaml")


def about_task(site: Site, dag_id: str, task_id: str, run: Run | None) -> dict[str, Any]:
    """Docs are not stored, so they are those of the DAG as it is now."""
    dag = site.code_of(dag_id)
    now = dag.task_dict.get(task_id) if dag else None
    task = (
        task_named(run._flow, task_id).node.task if run else site.runnable(dag_id).get_task(task_id)
    )
    docs = (str(text) for name in _DOCS if (text := getattr(now, name, None)))
    return {"task": task, "doc_md": str(now.doc_md or "") if now else "", "docs": list(docs)}


def about_mapped(run: Run, task_id: str, state: str | None, window: Window) -> dict[str, Any]:
    found = overview.instances(run, task_id, state, window.offset, window.reach)
    return {
        "reason": why(task_named(run._flow, task_id)),
        "instances": window.page([*map(InstanceLine.of, found)]),
    }


async def about_instance(
    run: Run, record: InstanceRecord, try_number: int | None
) -> dict[str, Any]:
    tries, xcoms = record.tries, record._instance.xcoms
    chosen = next((each for each in reversed(tries) if try_number in (None, each.number)), None)
    is_waiting = record.state in ("up_for_reschedule", "deferred")
    place = record.task_id, record.map_index
    asked = (
        q
        for q in (await run.questions() if is_waiting else ())
        if (q.task_id, q.map_index) == place
    )
    question, secrets = next(asked, None), run._flow.info.secrets
    return {
        "reason": record.reason,
        "duration": record.duration,
        "tries": tries,
        "chosen": chosen and TryLine.of(chosen),
        "outcome": chosen and chosen.outcome,
        "xcoms": {
            key: MASK if is_sensitive(key) else mask(abbreviated(value), secrets)
            for key, value in xcoms.items()
        },
        "question": question,
        "fields": forms.of_question(question.params) if question else [],
        "child": _child_of(run, record, chosen.rendered_fields if chosen else {}),
    }


def _child_of(run: Run, record: InstanceRecord, fields: dict[str, str]) -> tuple[str, str] | None:
    """The ids of the SubDAG's run or the triggered run."""
    task = record._instance.node.task
    if task.operator_name == "SubDagOperator" and record.try_number:
        return f"{run.dag_id}.{record.task_id}", run.run_id
    run_id = record._instance.xcoms.get("trigger_run_id")
    started = (each.dag_id for each in run.children if each.run_id == run_id)
    dag_id = run_id and next(started, fields.get("trigger_dag_id"))
    return (dag_id, str(run_id)) if dag_id else None
