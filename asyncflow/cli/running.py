"""`asyncflow run`: one run in an engine of its own, shown as it goes."""

import asyncio
import signal
import sys
from contextlib import suppress
from typing import Any, Protocol, TextIO

from asyncflow.cli import streams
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

    async def follow(self, run: Run) -> None:
        """Return when the run has ended, and all has been shown."""


def run_and_report(
    dag: DAG, options: dict[str, Any], *, delays: bool, logs: bool, document: TextIO | None
) -> Run:
    display: Display
    if sys.stdout.isatty():
        from asyncflow.cli.terminal import TerminalDisplay

        display = TerminalDisplay(sys.stdout, logs)
    else:
        from asyncflow.cli.lines import LineDisplay

        display = LineDisplay(sys.stdout)
    run = run_in_new_loop(_run(Engine(delays=delays), dag, options, display))
    if document:
        streams.write_json(document, _as_document(run))
    return run


async def _run(engine: Engine, dag: DAG, options: dict[str, Any], display: Display) -> Run:
    async with engine:
        run = await engine.start(dag, **options)
        # No task has run yet, so the only event that is missed is the run's start.
        engine.subscribe(lambda event: display.on_event(run, event))
        engine.subscribe_to_output(display.on_output)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN or number is signal.SIGINT:
                asyncio.get_running_loop().add_signal_handler(number, stop.set)

        async def cancel_when_asked() -> None:
            await stop.wait()
            await run.cancel()

        canceller = asyncio.create_task(cancel_when_asked())
        await display.follow(run)
        canceller.cancel()
        with suppress(asyncio.CancelledError):
            await canceller
    return run


def _as_document(run: Run) -> dict[str, Any]:
    tasks = [
        {
            "task_id": instance.task_id,
            "map_index": instance.map_index,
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
