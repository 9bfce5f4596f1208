"""`asyncflow runs`: stored runs."""

import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asyncflow.cli import documents, options, printing, streams
from asyncflow.cli.engines import EngineOptions, runs_tasks
from asyncflow.cli.finding import (
    airflow_version_of,
    existing_store,
    find_run,
    load_into_engine,
    resume_hint,
    with_engine,
    with_run,
)
from asyncflow.core.dates import iso
from asyncflow.core.states import DagRunState

if TYPE_CHECKING:
    from asyncflow import Run

app = options.group("List, show, resume, retry, cancel and prune stored runs.")
MovedFile = Annotated[
    Path | None, typer.Option("--file", metavar="FILE", help="The DAG's file, if it has moved.")
]


@app.command("list")
def list_runs(
    dag_id: options.AnyDagId = None,
    state: Annotated[DagRunState | None, typer.Option()] = None,
    labels: options.Labels = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N")] = 20,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """The latest runs, the newest first."""
    with existing_store(store) as stored:
        runs = stored.list_runs(
            dag_id, state=state, labels=options.parse_labels(labels), limit=limit
        )
    rows = [
        {
            "dag_id": run.dag_id,
            "run_id": run.run_id,
            "state": run.state,
            "reason": run.reason,
            "logical_date": iso(run.logical_time),
            "created": iso(run.created),
            "ended": iso(run.ended),
            "has_engine": run.is_owned,
            "labels": run.labels,
            "tenant": run.tenant,
        }
        for run in runs
    ]
    if as_json:
        return streams.write_json(sys.stdout, rows)
    for row, run in zip(rows, runs, strict=True):
        row["created"] = str(row["created"])[:19]
        if not (run.ended or run.is_owned or run.is_parked or run.reason):
            row["reason"] = "no engine has it: `runs resume` goes on, or says why not"
    columns = ["dag_id", "run_id", "state", "created", "reason"]
    return printing.show_table(rows, columns, "There are no such runs.")


@app.command()
def show(
    dag_id: options.DagId,
    run_id: options.RunId = None,
    xcoms: Annotated[
        bool, typer.Option("--xcoms", help="With the values, which are not masked.")
    ] = False,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """A run's task instances. With --json, also their tries and rendered fields."""
    from asyncflow.engine.api import overview

    async def read(run: "Run") -> tuple[dict[str, Any], list[int], str]:
        document = documents.of_run(run, xcoms=xcoms, tries=as_json) | {"log": await run.aget_log()}
        return document, overview.indents(run.get_task_instances()), resume_hint(store, run)

    document, indents, hint = with_run(store, dag_id, run_id, read)
    if as_json:
        return streams.write_json(sys.stdout, document)
    rows = [
        task
        | {
            "task": "  " * indent + task["name"],
            "state": task["state"] or "waiting",
            "tries": task["try_number"],
            "seconds": task["duration"] and f"{task['duration']:.3f}",
        }
        for task, indent in zip(document["tasks"], indents, strict=True)
    ]
    printing.show_table(
        rows,
        ["task", "state", "tries", "seconds", "reason", *(["xcom"] if xcoms else [])],
        "It has no tasks.",
    )
    if document["log"]:
        printing.say(document["log"])
    return printing.say(_headline(document) + hint)


def _headline(document: dict[str, Any]) -> str:
    return "{dag_id} {run_id}: {state}".format(**document) + (
        document["reason"] and f" ({document['reason']})"
    )


@runs_tasks
def _resume_or_retry(
    context: typer.Context,
    dag_id: options.DagId,
    run_id: options.RunId = None,
    file: MovedFile = None,
    as_json: options.AsJson = False,
    no_delays: options.NoDelays = False,
    logs: options.ShowLogs = False,
    ignore_setting: options.IgnoreSetting = None,
    store: options.StoreAt = None,
    *,
    engine_options: EngineOptions,
) -> None:
    from asyncflow.cli.running import run_and_report

    document = streams.reserve_stdout() if as_json else None
    with existing_store(store) as stored:
        run_id = find_run(stored, dag_id, run_id).run_id
        shape = stored.shape_of(dag_id, run_id)
    version = airflow_version_of(shape.dialect)
    path = file or Path(shape.file)
    engine, dag = load_into_engine(
        path,
        dag_id,
        version,
        stored.location,
        ignore_setting,
        delays=not no_delays,
        **engine_options,
    )

    async def begin() -> "Run":
        run = await engine.get_run(dag_id, run_id)
        if context.info_name == "resume":
            return await run.resume(dag)
        if not await run.retry():
            streams.complain("warning", "Nothing in this run has failed.")
        return await engine.start(dag, run_id=run_id)

    run_and_report(engine, begin, logs=logs, document=document)


app.command("resume", help="Go on with an unfinished run, even if it is held, and wait for it.")(
    _resume_or_retry
)
app.command("retry", help="Run again what failed, and what that kept from running.")(
    _resume_or_retry
)


@app.command()
def cancel(
    dag_id: options.DagId,
    run_id: options.RunId = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Fail a run's running tasks and skip the rest, in whichever process it is."""

    async def cancel_it(run: "Run") -> dict[str, Any]:
        return documents.of_run(await run.cancel())

    document = with_run(store, dag_id, run_id, cancel_it)
    printing.say(_headline(document), document, as_json)


_Addressee = Annotated[str, typer.Argument(metavar="RUN_ID")]
_Name = Annotated[str, typer.Argument(metavar="NAME")]
_Value = Annotated[str, typer.Argument(metavar="[JSON]", help="Its value. Text needs its quotes.")]


def signal(
    dag_id: options.DagId,
    run_id: _Addressee,
    name: _Name,
    value: _Value = "null",
    map_index: options.MapIndex = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Send a signal to a stored run's wait_for_signal task."""
    data = options.parse_json(value, "The value")
    index = -1 if map_index is None else map_index
    is_first = with_engine(
        store, lambda engine: engine.signal(dag_id, run_id, name, data, map_index=index)
    )
    text = (
        f"Sent `{name}`." if is_first else f"`{name}` had been sent already, and stays as it was."
    )
    printing.say(text, {"signal": name, "duplicate": not is_first}, as_json)


def send(
    dag_id: options.DagId,
    run_id: _Addressee,
    name: _Name,
    value: _Value = "null",
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="Makes it safe to send again.")
    ] = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Put a message into a stored run's inbox."""
    data = options.parse_json(value, "The value")
    is_first = with_engine(store, lambda engine: engine.send(dag_id, run_id, name, data, key=key))
    text = f"Sent `{name}`." if is_first else f"`{name}` had been sent already with that key."
    printing.say(text, {"message": name, "duplicate": not is_first}, as_json)


@app.command()
def prune(
    days: Annotated[
        float,
        typer.Option("--older-than", min=0, max=10**6, metavar="DAYS", help="Since a run's end."),
    ],
    dag_id: options.AnyDagId = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Delete ended runs, with their values and logs."""
    with existing_store(store) as stored:
        count = stored.prune(timedelta(days=days), dag_id, dry_run=dry_run)
    text = f"{'Would delete' if dry_run else 'Deleted'} {count:,} run{'s' * (count != 1)}."
    printing.say(text, {"runs": count, "dry_run": dry_run}, as_json)
