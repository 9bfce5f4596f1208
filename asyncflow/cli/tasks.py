"""`asyncflow tasks`: the task instances of a run."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TextIO

import typer

from asyncflow.cli import documents, options, printing, questions, streams
from asyncflow.cli.engines import EngineOptions, runs_tasks
from asyncflow.cli.finding import load_into_engine, resume_hint, store_location, with_run

if TYPE_CHECKING:
    from asyncflow import DAG, Engine, Run
    from asyncflow.engine.api.records import InstanceRecord

app = options.group("Clear, mark, explain, answer and test single tasks.")
app.command()(questions.questions)
app.command()(questions.answer)


class Mark(StrEnum):
    SUCCESS = "success"
    FAILED = "failed"
    SKIPPED = "skipped"


def _instances(run: "Run", task_id: str, map_index: int | None) -> list["InstanceRecord"]:
    if map_index is None:
        return run.get_task_instances(task_id)
    return [run.get_task_instance(task_id, map_index)]


@app.command()
def clear(
    dag_id: options.DagId,
    task_id: Annotated[
        str | None, typer.Argument(metavar="[TASK_ID]", help="Default: all tasks.")
    ] = None,
    run_id: options.RunIdOption = None,
    map_index: options.MapIndex = None,
    downstream: Annotated[
        bool, typer.Option("--downstream", "-d", help="And all below it.")
    ] = False,
    upstream: Annotated[bool, typer.Option("--upstream", "-u", help="And all above it.")] = False,
    only_failed: Annotated[
        bool, typer.Option("--only-failed", help="Of those, the failed.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Have tasks run again. One that is running is stopped first."""
    from asyncflow.engine.api.overview import name_seen_from

    async def clear_them(run: "Run") -> None:
        cleared = await run.clear(
            task_id,
            map_index,
            downstream=downstream,
            upstream=upstream,
            only_failed=only_failed,
            dry_run=dry_run,
        )
        names = ", ".join(name_seen_from(run, each) for each in cleared[:50]) + (
            ", ..." if len(cleared) > 50 else ""
        )
        text = f"{'Would clear' if dry_run else 'Cleared'} {names or 'nothing'}."
        listed = [{"task_id": each.task_id, "map_index": each.map_index} for each in cleared]
        printing.say(text + resume_hint(store, run), listed, as_json)

    with_run(store, dag_id, run_id, clear_them)


@app.command()
def mark(
    dag_id: options.DagId,
    task_id: options.TaskId,
    state: Annotated[Mark, typer.Argument(metavar="STATE", help="success, failed or skipped.")],
    run_id: options.RunIdOption = None,
    map_index: options.MapIndex = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """End a task without running it. What its failure had stopped waits again."""

    async def mark_it(run: "Run") -> None:
        await run.mark(task_id, state.value, map_index)
        listed = [documents.of_instance(each) for each in _instances(run, task_id, map_index)]
        printing.say(f"Marked {task_id} as {state}.{resume_hint(store, run)}", listed, as_json)

    with_run(store, dag_id, run_id, mark_it)


@app.command()
def why(
    dag_id: options.DagId,
    task_id: options.TaskId,
    run_id: options.RunIdOption = None,
    map_index: options.MapIndex = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """Why a task waits, was skipped or failed."""

    async def explain(run: "Run") -> None:
        instances = _instances(run, task_id, map_index)
        lines = [
            f"{each.name}: {each.state or 'waiting'}{each.reason and f': {each.reason}'}"
            for each in instances
        ]
        lines += [] if run_id else [f"That is in the latest run, {run.run_id}."]
        printing.say(
            "\n".join(lines) + resume_hint(store, run),
            [documents.of_instance(each) for each in instances],
            as_json,
        )

    with_run(store, dag_id, run_id, explain)


@app.command()
@runs_tasks
def test(
    file: options.File,
    task_id: options.TaskId,
    dag_id: Annotated[
        str | None, typer.Option("--dag", metavar="DAG_ID", help="Needed if there are several.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="See this stored run's conf, date and XComs.")
    ] = None,
    map_index: options.MapIndex = None,
    input: options.Input = None,
    conf: options.Conf = None,
    logical_date: options.LogicalDate = None,
    as_json: options.AsJson = False,
    airflow_version: options.AirflowVersion = None,
    ignore_setting: options.IgnoreSetting = None,
    store: options.StoreAt = None,
    *,
    engine_options: EngineOptions,
) -> None:
    """Make one try of one task, whatever its upstreams. No run is stored."""
    out = streams.reserve_stdout() if as_json else None
    start = options.parse_start(input, conf, logical_date)
    engine, dag = load_into_engine(
        file, dag_id, airflow_version, store_location(store), ignore_setting, **engine_options
    )
    make_try(engine, dag, task_id, run_id, map_index, start, out)


def make_try(
    engine: "Engine",
    dag: "DAG",
    task_id: str,
    run_id: str | None,
    map_index: int | None,
    start: dict[str, Any],
    document: TextIO | None,
) -> NoReturn:
    from asyncflow.engine.api.blocking import run_in_new_loop

    async def main() -> "Run":
        async with engine:
            engine.subscribe_to_output(lambda output: printing.say(output.entry.text))
            like = await engine.get_run(dag.dag_id, run_id) if run_id else None
            run = await engine.test_task(dag, task_id, like=like, map_index=map_index, **start)
            await engine.join()
            return run

    run = run_in_new_loop(main())
    has_expanded = run.get_task_instances(task_id)[0].map_index >= 0
    instances = _instances(
        run, task_id, map_index if has_expanded or run.state == "success" else None
    )
    if document:
        streams.write_json(
            document, [documents.of_instance(each, xcoms=True) for each in instances]
        )
    else:
        for each in instances:
            if outcome := each.tries[-1].outcome if each.tries else each.reason:
                printing.say(outcome)
            printing.say(f"{each.name}: {each.state}")
    sys.exit(0 if run.state == "success" else 1)
