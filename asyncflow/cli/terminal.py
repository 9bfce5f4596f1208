"""A run on a terminal: live progress, then every task's end and what went wrong."""

import asyncio
import re
from collections import Counter
from contextlib import suppress
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from asyncflow.cli.output_budget import OutputBudget
from asyncflow.core.events import Event
from asyncflow.core.states import FAILED, FINISHED, SUCCESS, DagRunState
from asyncflow.engine.records import InstanceRecord
from asyncflow.engine.run import Run
from asyncflow.engine.services import TryOutput

_LOOKS = {
    None: ("·", "dim"),
    "queued": ("○", "dim"),
    "running": ("●", "cyan"),
    "up_for_retry": ("↻", "yellow"),
    "success": ("✓", "green"),
    "failed": ("✗", "red"),
    "upstream_failed": ("!", "dark_orange"),
    "skipped": ("-", "magenta"),
}
_FRAME = 0.1
_ROWS_AT_THE_END = 200
_FAILURES_SHOWN = 5
_LOG_LINES_SHOWN = 15
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _plain(text: str, style: str = "") -> Text:
    """A task's text is neither Rich markup nor a command to the terminal."""
    return Text(_CONTROL.sub("", text), style)


def _state(state: str | None) -> Text:
    symbol, style = _LOOKS[state]
    return Text(f"{symbol} {state or 'waiting'}", style)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    return (
        f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60:02.0f} s"
    )


def _table(instances: list[InstanceRecord], *, wrap: bool) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("task", overflow="fold" if wrap else "ellipsis", no_wrap=not wrap)
    table.add_column("state", no_wrap=True, min_width=9)
    table.add_column("time", justify="right", no_wrap=True, min_width=6)
    table.add_column("reason", overflow="fold", ratio=1)
    for instance in instances:
        tries = f"try {instance.try_number}: " if instance.try_number > 1 else ""
        reason = _plain(tries + instance.reason, "dim" if instance.state in (SUCCESS, None) else "")
        if not wrap:
            reason.no_wrap, reason.overflow = True, "ellipsis"
        table.add_row(
            _plain(instance.task_id), _state(instance.state), _duration(instance.duration), reason
        )
    return table


class TerminalDisplay:
    def __init__(self, stream: TextIO, logs: bool) -> None:
        self._console = Console(file=stream, highlight=False)
        self._budget = OutputBudget() if logs else None
        self._states: dict[tuple[str, int], str] = {}
        self._counts: Counter[str] = Counter()

    def on_output(self, output: TryOutput) -> None:
        if self._budget and (lines := self._budget.lines(output)):
            prefix = Text(f"{output.task_id} | ", "dim")
            self._console.print(
                *(prefix + _plain(line) for line in lines), sep="\n", soft_wrap=True
            )

    def on_event(self, run: Run, event: Event) -> None:
        if event.task_id is not None and event.run_id == run.run_id:
            key = (event.task_id, event.map_index)
            if key in self._states:
                self._counts[self._states[key]] -= 1
            self._states[key] = event.state
            self._counts[event.state] += 1

    async def follow(self, run: Run) -> None:
        options = {
            "auto_refresh": False,
            "transient": True,
            "redirect_stdout": False,
            "redirect_stderr": False,
        }
        with Live(console=self._console, **options) as live:  # type: ignore[arg-type]
            while run.state not in (DagRunState.SUCCESS, DagRunState.FAILED):
                live.update(self._progress(run), refresh=True)
                with suppress(TimeoutError):
                    await asyncio.wait_for(run.wait(), _FRAME)
        self._report(run)

    def _headline(self, run: Run) -> Text:
        counts = [
            f"{count:,} {state}" for state in _LOOKS if state and (count := self._counts[state])
        ]
        parts = [
            _state(run.state),
            Text(run.dag_id, "bold"),
            Text(_duration(run.duration)),
            Text(", ".join(counts), "dim"),
        ]
        return Text("  ").join(parts)

    def _progress(self, run: Run) -> RenderableType:
        total = max(len(run.dag.task_dict), len(self._states))
        if total <= self._console.height - 4:
            return Group(_table(run.get_task_instances(), wrap=False), self._headline(run))
        done = sum(self._counts[state] for state in FINISHED)
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(total, done, width=40), f"{done:,} of {total:,}")
        return Group(bar, self._headline(run))

    def _report(self, run: Run) -> None:
        console, instances = self._console, run.get_task_instances()
        failed = [instance for instance in instances if instance.state is FAILED and instance.tries]
        for instance in failed[:_FAILURES_SHOWN]:
            self._report_failure(instance)
        shown = instances
        if len(instances) > _ROWS_AT_THE_END:
            others = (each for each in instances if each.state not in (SUCCESS, FAILED))
            shown = [*(each for each in instances if each.state is FAILED), *others][:50]
        if shown:
            console.print(_table(shown, wrap=True))
        if hidden := len(instances) - len(shown):
            console.print(f"{hidden:,} tasks are not listed. --json lists all.", style="dim")
        console.print()
        console.print(self._headline(run))
        if run.reason:
            console.print(_plain(run.reason, "red"))

    def _report_failure(self, instance: InstanceRecord) -> None:
        console, last = self._console, instance.tries[-1]
        console.print(
            Rule(
                _plain(f"{instance.task_id} failed on try {last.number}", "red"),
                align="left",
                style="red",
            )
        )
        lines = "\n".join(entry.text for entry in last.output).splitlines()[-_LOG_LINES_SHOWN:]
        if lines:
            console.print(
                Padding(
                    _plain("\n".join(line[:1000] for line in lines), "dim"), (0, 2), expand=False
                )
            )
        console.print(_plain(last.traceback or instance.reason), soft_wrap=True)
        console.print()
