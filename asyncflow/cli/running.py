"""`asyncflow run`: one run in an engine of its own, shown as it goes."""

import asyncio
import sys
from contextlib import AbstractContextManager
from typing import Any, Protocol, TextIO

from asyncflow.cli import streams
from asyncflow.cli.signals import stop_requests
from asyncflow.core.events import Event
from asyncflow.core.values import to_json_data
from asyncflow.engine.blocking import run_in_new_loop
from asyncflow.engine.engine import Engine
from asyncflow.engine.run import Run
from asyncflow.engine.services import TryOutput
from asyncflow.graph.dag import DAG


class Display(Protocol):
    def on_output(self, output: TryOutput) -> None: ...

    def on_event(self, run: Run, event: Event) -> None: ...

    def showing(self, run: Run) -> AbstractContextManager[None]: ...

    def report(self, run: Run) -> None: ...


def run_and_report(
    engine: Engine, dag: DAG, options: dict[str, Any], *, logs: bool, document: TextIO | None
) -> Run:
    display: Display
    if sys.stdout.isatty():
        from asyncflow.cli.terminal import TerminalDisplay

        display = TerminalDisplay(sys.stdout, logs)
    else:
        from asyncflow.cli.lines import LineDisplay

        display = LineDisplay(sys.stdout)
    run = run_in_new_loop(_run(engine, dag, options, display))
    if document:
        triggered = [_as_document(child) for child in run.family()[1:]]
        streams.write_json(document, _as_document(run) | {"triggered": triggered})
    return run


async def _run(engine: Engine, dag: DAG, options: dict[str, Any], display: Display) -> Run:
    with stop_requests() as requests:
        async with engine:
            run = await engine.start(dag, **options)
            # No task has run yet, so the only event that is missed is the run's start.
            engine.subscribe(lambda event: display.on_event(run, event))
            engine.subscribe_to_output(display.on_output)
            with display.showing(run):
                await _until_done(engine, run, requests)
    display.report(run)
    return run


async def _until_done(engine: Engine, run: Run, requests: asyncio.Queue[None]) -> None:
    """One signal cancels every run. A second gives up on the teardowns, too."""

    async def obey() -> None:
        await requests.get()
        cancelling = asyncio.gather(*(each.cancel() for each in run.family()))
        try:
            await requests.get()
        finally:
            cancelling.cancel()
            await asyncio.wait([cancelling])
            cancelling.exception()

    waits = [asyncio.create_task(engine.join()), asyncio.create_task(obey())]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
    await asyncio.wait(waits)


def _as_document(run: Run) -> dict[str, Any]:
    tasks = [
        {
            "task_id": instance.task_id,
            "map_index": instance.map_index,
            "name": instance.name,
            "state": instance.state,
            "try_number": instance.try_number,
            "reason": instance.reason,
            "duration": instance.duration,
            "xcom": to_json_data(instance.xcoms),
        }
        for instance in run.get_task_instances()
    ]
    return {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "state": run.state,
        "reason": run.reason,
        "logical_date": run.logical_date.isoformat(),
        "duration": run.duration,
        "tasks": tasks,
    }
