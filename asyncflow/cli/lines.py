"""A run as structlog's JSON lines, for a pipe or a file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import structlog

from asyncflow.cli.output_budget import OutputBudget
from asyncflow.cli.stored_first import StoredFirst
from asyncflow.core.events import Event
from asyncflow.core.states import FAILED, SUCCESS, UP_FOR_RETRY
from asyncflow.engine.api.run import Run
from asyncflow.engine.subscribers import TryOutput

_LEVELS: dict[str | None, int] = {"failed": logging.ERROR, "up_for_retry": logging.WARNING}


class LineDisplay:
    def __init__(self, stream: TextIO, writes: StoredFirst) -> None:
        self._writes = writes
        self._budget = OutputBudget()
        self._runs: dict[tuple[str, str], Run] = {}
        self._ended: set[tuple[str, str]] = set()
        self._log = structlog.wrap_logger(
            structlog.WriteLogger(stream),
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper("iso"),
                structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False)
                if stream.isatty()
                else structlog.processors.JSONRenderer(ensure_ascii=False),
            ],
            wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
        ).bind()

    def _write(self, level: int, event: str, fields: dict[str, Any]) -> None:
        def write() -> None:
            with suppress(BrokenPipeError):  # As under `| head`. The run goes on.
                self._log.log(level, event, **given)

        if fields.get("map_index") == -1:
            del fields["map_index"]
        given = {name: value for name, value in fields.items() if value not in (None, "")}
        self._writes.add(write)

    def on_output(self, output: TryOutput) -> None:
        source = output._asdict()
        entry, source["try_number"] = source.pop("entry"), output.try_number or None
        level = logging.getLevelNamesMapping().get(entry.level.upper(), logging.INFO)
        for line in self._budget.lines(output):
            self._write(level or logging.INFO, "output", {**source, "text": line})

    def on_event(self, run: Run | None, event: Event) -> None:
        fields: dict[str, Any] = {"dag_id": event.dag_id, "run_id": event.run_id}
        if event.task_id is not None:
            fields |= {
                "task_id": event.task_id,
                "map_index": event.map_index,
                "try_number": event.try_number,
            }
        fields |= {"state": event.state, "reason": event.reason}
        if event.data is not None:
            fields["progress"] = event.data
        if (
            run
            and event.task_id
            and event.try_number
            and event.state in (SUCCESS, FAILED, UP_FOR_RETRY)
        ):
            if (key := (event.dag_id, event.run_id)) not in self._runs:
                self._runs = {(each.dag_id, each.run_id): each for each in run.family()}
            if owner := self._runs.get(key):
                instance = owner.get_task_instance(event.task_id, event.map_index)
                fields["outcome"] = instance.tries[-1].outcome
        if run and event.task_id is None and event.state in (SUCCESS, FAILED):
            self._ended.add((event.dag_id, event.run_id))
        name = "run" if event.task_id is None else "task"
        self._write(_LEVELS.get(event.state, logging.INFO), name, fields)

    @contextmanager
    def showing(self, run: Run) -> Iterator[None]:
        yield

    def report(self, run: Run) -> None:
        if (run.dag_id, run.run_id) not in self._ended:  # It is held, or ended somewhere else.
            fields = {
                "dag_id": run.dag_id,
                "run_id": run.run_id,
                "state": run.state,
                "reason": run.reason,
            }
            self._write(_LEVELS.get(run.state, logging.INFO), "run", fields)
