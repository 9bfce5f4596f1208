"""The backfills that were asked for over HTTP. They go on in the background."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from asyncflow.core.errors import ArgumentError, RunConflict
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.run import Run
from asyncflow.graph.dag import DAG
from asyncflow.runtime.secrets import mask
from asyncflow.scheduler.backfill import Rerun, backfill, due_between

MOST_RUNS = 100_000


@dataclass
class Backfill:
    first: str
    last: str
    total: int
    state: str = "planned"
    reason: str = ""
    ended: dict[str, int] = field(default_factory=dict)


class Backfills:
    """The latest of each DAG."""

    def __init__(self, engine: Engine, on_change: Callable[[], None]) -> None:
        self._engine, self._on_change = engine, on_change
        self.latest: dict[str, Backfill] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def plan(self, dag: DAG, first: datetime, last: datetime) -> Backfill:
        dates = await internals_of(self._engine).in_thread(
            lambda: list(islice(due_between(dag, first, last), MOST_RUNS + 1))
        )
        if len(dates) > MOST_RUNS:
            raise ArgumentError(f"That is over {MOST_RUNS:,} runs. Use `asyncflow backfill`.")
        return Backfill(
            dates[0].logical_date.isoformat(), dates[-1].logical_date.isoformat(), len(dates)
        )

    def start(self, dag: DAG, plan: Backfill, rerun: Rerun) -> None:
        if (task := self._tasks.get(dag.dag_id)) and not task.done():
            raise RunConflict(f"A backfill of `{dag.dag_id}` is going on. Stop it first.")
        self.latest[dag.dag_id], plan.state = plan, "running"
        self._tasks[dag.dag_id] = internals_of(self._engine).in_background(
            self._fill(dag, plan, rerun)
        )

    def stop(self, dag_id: str) -> None:
        """The runs that it has started go on."""
        if (task := self._tasks.get(dag_id)) and task.cancel():
            self.latest[dag_id].state, self.latest[dag_id].reason = "failed", "It was stopped."

    async def _fill(self, dag: DAG, plan: Backfill, rerun: Rerun) -> None:
        def count(run: Run) -> None:
            plan.ended[run.state] = plan.ended.get(run.state, 0) + 1
            self._on_change()

        try:
            await backfill(self._engine, dag, plan.first, plan.last, rerun=rerun, on_end=count)
        except Exception as error:
            plan.reason = mask(str(error))
        plan.state = "success" if plan.ended.get("success") == plan.total else "failed"
        self._on_change()
