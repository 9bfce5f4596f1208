"""`asyncflow tasks questions` and `asyncflow tasks answer`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asyncflow.cli import options, printing
from asyncflow.cli.finding import existing_store, find_run, resume_hint, with_engine, with_run

if TYPE_CHECKING:
    from asyncflow import Engine, Run


def _as_text(question: dict[str, Any]) -> str:
    index = f"[{question['map_index']}]" if question["map_index"] >= 0 else ""
    lines = [
        f"{question['dag_id']} {question['run_id']} {question['task_id']}{index}",
        question["subject"],
        *(question["body"] or "").strip().splitlines(),
        f"Choose {'any' if question['multiple'] else 'one'} of: {', '.join(question['options'])}",
    ]
    if question["defaults"]:
        lines.append(f"Default: {', '.join(question['defaults'])}")
    for name, field in question["params"].items():
        default = f" = {json.dumps(field['value'])}" if "value" in field else " (required)"
        about = [field["description"], field["schema"] and json.dumps(field["schema"])]
        lines.append("  ".join([f"Param {name}{default}", *filter(None, about)]))
    return "\n  ".join(lines)


def questions(
    dag_id: options.AnyDagId = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Default: all unfinished runs.")
    ] = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """The questions that wait for an answer."""
    with existing_store(store) as opened:
        if dag_id:
            find_run(opened, dag_id, run_id)
        runs = [
            each
            for state in ("running", "held", "queued")
            for each in opened.list_runs(dag_id, run_id=run_id, state=state, limit=2**62)
        ]

    async def collect(engine: "Engine") -> list[dict[str, Any]]:
        return [
            {"dag_id": each.dag_id, "run_id": each.run_id, **asdict(question)}
            for each in runs
            for question in await (await engine.get_run(each.dag_id, each.run_id)).questions()
        ]

    found = with_engine(store, collect)
    printing.say("\n\n".join(map(_as_text, found)) or "No question is open.", found, as_json)


def answer(
    dag_id: options.DagId,
    task_id: options.TaskId,
    chosen: Annotated[list[str], typer.Argument(metavar="OPTION...")],
    params: Annotated[
        str | None, typer.Option(metavar="JSON", help="Values for its params, an object.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who answers. Default: your login.")
    ] = None,
    run_id: options.RunIdOption = None,
    map_index: options.MapIndex = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Answer a task's question."""
    values = options.parse_object(params, "--params")

    async def answer_it(run: "Run") -> None:
        await run.answer(task_id, chosen, params_input=values, map_index=map_index, user=user)
        document = {"run_id": run.run_id, "task_id": task_id, "chosen_options": chosen}
        text = f"Answered {task_id} of {run.run_id}.{resume_hint(store, run)}"
        printing.say(text, document, as_json)

    with_run(store, dag_id, run_id, answer_it)
