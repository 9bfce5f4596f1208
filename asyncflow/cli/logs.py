"""`asyncflow logs`: what a stored try said."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from asyncflow.cli import options, printing
from asyncflow.cli.finding import existing_store, find_run, with_run
from asyncflow.core.dates import iso
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.states import FINISHED

if TYPE_CHECKING:
    from asyncflow import Run
    from asyncflow.engine.api.records import TryRecord

_POLL_INTERVAL = 0.05


def logs(
    dag_id: options.DagId,
    task_id: options.TaskId,
    run_id: options.RunIdOption = None,
    map_index: options.MapIndex = None,
    number: Annotated[
        int | None, typer.Option("--try", min=1, metavar="N", help="Default: the latest.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Until the task has ended, through its retries.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON line for each entry.")
    ] = False,
    store: options.StoreAt = None,
) -> None:
    """Print what a try said."""
    index = -1 if map_index is None else map_index

    def show(record: "TryRecord", time: float, level: str, text: str) -> None:
        line = {"try_number": record.number, "time": iso(time), "level": level, "text": text}
        printing.say(text, line, as_json)
        sys.stdout.flush()

    def show_outcome(record: "TryRecord") -> None:
        if record.ended and record.outcome:
            show(record, record.ended, "error" if record.error else "info", record.outcome)

    async def print_it(run: "Run") -> None:
        instance = run.get_task_instance(task_id, index)
        wanted = number or max(instance.try_number, 1)
        if wanted > instance.try_number:
            raise AsyncflowError(
                f"`{instance.name}` has had no try {wanted}: {instance.reason or instance.state}."
            )
        record = instance.tries[wanted - 1]
        for entry in record.output:
            show(record, entry.time, entry.level, entry.text)
        show_outcome(record)

    async def follow_it(run: "Run") -> None:
        import asyncio

        async def until(is_so: Callable[[], object]) -> None:
            """Wait for the condition. Give up if no engine has the run, as nothing can change."""
            while not is_so():
                was_owned = find_run(stored, dag_id, run.run_id).is_owned
                await run.refresh()
                if not was_owned:
                    return
                await asyncio.sleep(_POLL_INTERVAL)

        await until(lambda: index < 0 or run.get_task_instances(task_id)[0].map_index >= 0)
        instance = run.get_task_instance(task_id, index)

        async def follow_try(wanted: int) -> bool:
            await until(lambda: instance.try_number >= wanted or instance.state in FINISHED)
            if instance.try_number < wanted:
                return False
            async for entry in (record := instance.tries[wanted - 1]).follow():
                show(record, entry.time, entry.level, entry.text)
            await until(lambda: instance.tries[wanted - 1].ended)
            show_outcome(instance.tries[wanted - 1])
            return True

        wanted = number or max(instance.try_number, 1)
        while await follow_try(wanted) and number is None:
            wanted += 1
        if number and number > instance.try_number:
            raise AsyncflowError(f"`{instance.name}` has had no try {number}.")

    with existing_store(store) as stored:
        with_run(store, dag_id, run_id, follow_it if follow else print_it)
