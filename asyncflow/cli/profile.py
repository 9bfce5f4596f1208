"""`asyncflow runs profile`: where a stored run's time went."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asyncflow.cli import options, printing, streams
from asyncflow.cli.finding import with_run
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import span

if TYPE_CHECKING:
    from asyncflow import Run
    from asyncflow.engine.api.profiling import Profile

_MOST_ROWS = 50


def profile(
    dag_id: options.DagId,
    run_id: options.RunId = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a trace that Perfetto opens.")
    ] = None,
    as_json: options.AsJson = False,
    store: options.StoreAt = None,
) -> None:
    """A run's critical path, and each task's time for upstreams, slots, the engine and code."""
    from asyncflow.engine.api.overview import indents
    from asyncflow.engine.api.profiling import PHASES

    async def read(run: Run) -> Profile:
        return run.profile()

    found = with_run(store, dag_id, run_id, read)
    if trace:
        try:
            trace.write_text(json.dumps(found.trace()), "utf-8")
        except OSError as error:
            raise AsyncflowError(f"The trace cannot be written: {error}.") from None
    path, duration = found.critical_path, found.ended - found.created
    rows: dict[object, dict[str, Any]] = {
        line: {"name": line.name, "state": line.state, **{p: line.seconds(p) for p in PHASES}}
        for line in found.instances
    }
    if as_json:
        head = {"dag_id": dag_id, "run_id": found.run_id, "duration": duration}
        names = [line.name for line in path]
        return streams.write_json(
            sys.stdout, head | {"critical_path": names, "tasks": [*rows.values()]}
        )
    critical, lines = set(path), found.longest(_MOST_ROWS)
    cells = [
        {"": "*" * (line in critical), "task": "  " * indent + line.name, "state": line.state}
        | {phase: span(rows[line][phase]) for phase in PHASES}
        for line, indent in zip(lines, indents(lines), strict=True)
    ]
    printing.show_table(cells, ["", "task", "state", *PHASES], "No task has started.")
    if len(rows) > len(cells):
        print(f"{len(rows) - len(cells):,} shorter ones are left out. --json has them all.")
    totals = ", ".join(f"{p} {span(sum(line.seconds(p) for line in path))}" for p in PHASES[1:])
    return print(f"\n{found.run_id} took {span(duration)}. On its critical path (*): {totals}")
