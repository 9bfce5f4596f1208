"""`asyncflow backfill`: a DAG's runs for a range of dates."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Coroutine
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import asyncflow
from asyncflow.cli import options, printing, streams
from asyncflow.cli.engines import EngineOptions, runs_tasks
from asyncflow.cli.finding import load_dag, store_location
from asyncflow.core.errors import AsyncflowError, BackfillStuck

if TYPE_CHECKING:
    from asyncflow import Engine, Event, Run

_WORTH_A_LINE = {"failed", "up_for_retry", "up_for_reschedule", "deferred"}
_MOST_LINES = 1000


class Rerun(StrEnum):
    NONE = "none"
    FAILED = "failed"
    ALL = "all"


@runs_tasks
def backfill(
    file: options.File,
    first: Annotated[str, typer.Option("--from", metavar="ISO", help="The first logical date.")],
    last: Annotated[str, typer.Option("--to", metavar="ISO", help="The last, or a whole day.")],
    dag_id: options.DagIdInFile = None,
    rerun: Annotated[
        Rerun, typer.Option(help="Which of the runs that exist run again.")
    ] = Rerun.NONE,
    max_active_runs: Annotated[int | None, typer.Option(min=1, max=10_000, metavar="N")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the dates.")] = False,
    as_json: options.AsJson = False,
    no_delays: options.NoDelays = False,
    airflow_version: options.AirflowVersion = None,
    ignore_setting: options.IgnoreSetting = None,
    store: options.StoreAt = None,
    *,
    engine_options: EngineOptions,
) -> None:
    """Make the runs that a DAG's schedule has in a range. After a stop, repeat it to go on."""
    from asyncflow.compat.settings.support import refuse_if_unsupported
    from asyncflow.scheduler.backfill import due_between, runs_between

    out = streams.reserve_stdout() if as_json else None
    if not (options.parse_date(first, "--from") and options.parse_date(last, "--to")):
        raise AsyncflowError("--from and --to each need a date.")
    location = store_location(store)
    dags, dag = load_dag(file, dag_id, airflow_version, location)
    refuse_if_unsupported(dag, ignore_setting or ())
    if dry_run:
        return printing.show_dates(
            runs_between(dag, first, last), "It has no runs in that range.", out
        )
    total = sum(1 for _ in due_between(dag, first, last))
    engine = asyncflow.Engine(
        dags=dags, store=location, resume=False, delays=not no_delays, **engine_options
    )
    tally = _Tally(dag.dag_id, total)

    async def work() -> None:
        engine.subscribe(tally.on_event)
        await asyncflow.backfill(
            engine,
            dag,
            first,
            last,
            rerun=rerun.value,
            max_active_runs=max_active_runs,
            on_end=tally.add,
        )
        await engine.join()

    try:
        with tally.progress:
            _run_until_stopped(engine, work)
    except BackfillStuck as error:
        streams.complain("error", f"{error} Here that is --rerun failed.")
    left = total - tally.states.total()
    if out:
        streams.write_json(
            out,
            {"dag_id": dag.dag_id, "states": tally.states, "left": left, "failed": tally.failed},
        )
    else:
        counts = ", ".join(f"{count:,} {state}" for state, count in sorted(tally.states.items()))
        print(f"{dag.dag_id}: {counts or 'none ended'}")
        if left > 0:
            print(f"{left:,} are left. The same range goes on from here.")
    raise typer.Exit(0 if tally.states["success"] >= total else 1)


class _Tally:
    def __init__(self, dag_id: str, total: int) -> None:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        self.states: Counter[str] = Counter()
        self.failed: list[str] = []
        self._lines = 0
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        self.progress = Progress(
            *columns,
            console=Console(file=sys.stderr),
            disable=not sys.stderr.isatty(),
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._bar = self.progress.add_task(dag_id, total=total)

    def on_event(self, event: Event) -> None:
        """Print failures, and the waits that may hold up the backfill for long."""
        if event.task_id and event.data is None and event.state in _WORTH_A_LINE:
            self._lines += 1
            if self._lines <= _MOST_LINES:
                line = f"{event.run_id} {event.task_id}: {event.state} ({event.reason})"
                self.progress.console.out(streams.without_controls(line), highlight=False)

    def add(self, run: Run) -> None:
        self.states[run.state] += 1
        self.progress.advance(self._bar)
        if run.state != "success":
            self.failed.append(run.run_id)
            self.progress.console.out(f"{run.run_id}: {run.state} ({run.reason})", highlight=False)


def _run_until_stopped(engine: Engine, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """A signal leaves the unfinished runs to be resumed."""
    from asyncflow.cli.stopping import first_of, stop_requests, store_lost
    from asyncflow.engine.api.blocking import run_in_new_loop

    async def main() -> None:
        with stop_requests() as requests:
            async with engine:
                await first_of(work(), requests.get(), store_lost(engine))

    run_in_new_loop(main())
