"""One run in an engine of its own, shown as it goes."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol, TextIO

from asyncflow.cli import documents, streams
from asyncflow.cli.stopping import first_of, stop_requests, store_lost
from asyncflow.cli.stored_first import StoredFirst
from asyncflow.core.events import Event
from asyncflow.engine.api.blocking import run_in_new_loop
from asyncflow.engine.api.engine import Engine
from asyncflow.engine.api.run import Run
from asyncflow.engine.subscribers import TryOutput

Begin = Callable[[], Coroutine[Any, Any, Run]]


class Display(Protocol):
    def on_output(self, output: TryOutput) -> None: ...

    def on_event(self, run: Run, event: Event) -> None: ...

    def showing(self, run: Run) -> AbstractContextManager[None]: ...

    def report(self, run: Run) -> None: ...


def run_and_report(
    engine: Engine, begin: Begin, *, logs: bool, document: TextIO | None
) -> NoReturn:
    display: Display
    writes = StoredFirst(engine)
    if sys.stdout.isatty():
        from asyncflow.cli.terminal import TerminalDisplay

        display = TerminalDisplay(sys.stdout, logs)
    else:
        from asyncflow.cli.lines import LineDisplay

        display = LineDisplay(sys.stdout, writes)
    run = run_in_new_loop(_run(engine, begin, display, writes))
    if document:
        triggered = [documents.of_run(child, xcoms=True) for child in run.family()[1:]]
        streams.write_json(document, documents.of_run(run, xcoms=True) | {"triggered": triggered})
    sys.exit(0 if run.state == "success" else 1)


async def _run(engine: Engine, begin: Begin, display: Display, writes: StoredFirst) -> Run:
    with stop_requests() as requests, writes:
        async with engine:
            early: list[Event] = []
            stop_gathering = engine.subscribe(early.append)
            engine.subscribe_to_output(display.on_output)
            run: Run = await first_of(begin(), store_lost(engine, impatient_after=requests))
            stop_gathering()
            for event in early:
                display.on_event(run, event)
            engine.subscribe(lambda event: display.on_event(run, event))
            with display.showing(run):
                await first_of(
                    _finish(engine, run),
                    _cancel_on_signal(engine, run, requests),
                    store_lost(engine),
                )
    display.report(run)
    return run


async def _finish(engine: Engine, run: Run) -> None:
    await run.wait()
    await engine.join()


async def _cancel_on_signal(engine: Engine, run: Run, requests: asyncio.Queue[None]) -> None:
    """One signal cancels every run that is ours. A second gives up on the teardowns, too."""
    await requests.get()
    if engine.store_error:  # The runs stay as the store last had them.
        raise engine.store_error
    cancelling = asyncio.gather(*(each.cancel() for each in run.family() if each.is_running_here))
    try:
        await requests.get()
    finally:
        cancelling.cancel()
        await asyncio.wait([cancelling])
        cancelling.exception()
