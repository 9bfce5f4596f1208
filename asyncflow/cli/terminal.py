"""A run on a terminal: live progress, then every task's end and what went wrong."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from asyncflow.cli.output_budget import OutputBudget
from asyncflow.cli.streams import without_controls
from asyncflow.core.events import Event
from asyncflow.core.states import FAILED, FINISHED, SUCCESS
from asyncflow.engine.api import overview
from asyncflow.engine.api.records import InstanceRecord
from asyncflow.engine.api.run import Run
from asyncflow.engine.subscribers import TryOutput
from asyncflow.executors.local import BROKEN_CALLBACK

_LOOKS = {
    None: ("·", "dim"),
    "queued": ("○", "dim"),
    "running": ("●", "cyan"),
    "up_for_retry": ("↻", "yellow"),
    "up_for_reschedule": ("◌", "blue"),
    "deferred": ("◌", "blue"),
    "held": ("‖", "yellow"),
    "success": ("✓", "green"),
    "failed": ("✗", "red"),
    "upstream_failed": ("!", "dark_orange"),
    "skipped": ("-", "magenta"),
}
_FRAME = 0.1
_ROWS_AT_THE_END = 200
_FAILURES_SHOWN = 5
_LOG_LINES_SHOWN = 15


def _plain(text: str, style: str = "") -> Text:
    """A task's text is neither Rich markup nor a command to the terminal."""
    return Text(without_controls(text), style)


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


def _table(instances: list[InstanceRecord], width: int, *, wrap: bool) -> Table:
    """Long ids and reasons give way, so that every column shows on a narrow terminal."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    indented = zip(overview.indents(instances), instances, strict=True)
    names = ["  " * indent + each.name for indent, each in indented]
    id_width = min(max(map(len, names)), width * 2 // 5)
    state_width = max(len(_state(instance.state)) for instance in instances)
    overflow: Any = "fold" if wrap else "ellipsis"
    table.add_column("task", overflow=overflow, no_wrap=not wrap, width=max(id_width, 4))
    table.add_column("state", no_wrap=True, width=state_width)
    table.add_column("time", justify="right", no_wrap=True, min_width=6)
    table.add_column(
        "reason",
        overflow=overflow,
        no_wrap=not wrap,
        max_width=max(width - id_width - state_width - 18, 10),
    )
    for name, instance in zip(names, instances, strict=True):
        tries = f"try {instance.try_number}: " if instance.try_number > 1 else ""
        reason = _plain(tries + instance.reason, "dim" if instance.state in (SUCCESS, None) else "")
        table.add_row(_plain(name), _state(instance.state), _duration(instance.duration), reason)
    return table


class TerminalDisplay:
    def __init__(self, stream: TextIO, logs: bool) -> None:
        self._console = Console(file=stream, highlight=False)
        self._budget = OutputBudget() if logs else None
        self._unfinished: dict[tuple[object, ...], str | None] = {}
        self._counts: defaultdict[tuple[str, str], Counter[str | None]] = defaultdict(Counter)
        self._broken_callbacks: list[TryOutput] = []

    def on_output(self, output: TryOutput) -> None:
        if (
            output.entry.text.startswith(BROKEN_CALLBACK)
            and len(self._broken_callbacks) < _FAILURES_SHOWN
        ):
            self._broken_callbacks.append(output)
        if self._budget and (lines := self._budget.lines(output)):
            index = f"[{output.map_index}]" if output.map_index >= 0 else ""
            prefix = Text(f"{output.task_id or output.dag_id}{index} | ", "dim")
            self._console.print(
                *(prefix + _plain(line) for line in lines), sep="\n", soft_wrap=True
            )

    def on_event(self, run: Run, event: Event) -> None:
        if event.task_id is not None and event.data is None:
            counts = self._counts[event.dag_id, event.run_id]
            key = (event.dag_id, event.run_id, event.task_id, event.map_index)
            counts[self._unfinished.pop(key, None)] -= 1
            counts[event.state] += 1
            if event.state not in FINISHED:
                self._unfinished[key] = event.state

    @contextmanager
    def showing(self, run: Run) -> Iterator[None]:
        live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

        frame: asyncio.TimerHandle | None = None

        def draw() -> None:
            nonlocal frame
            live.update(self._progress(run), refresh=True)
            frame = asyncio.get_running_loop().call_later(_FRAME, draw)

        with live:
            draw()
            try:
                yield
            finally:
                if frame:
                    frame.cancel()

    def _headline(self, run: Run, counts: Mapping[str | None, int]) -> Text:
        tally = [f"{counts[state]:,} {state}" for state in _LOOKS if state and counts[state] > 0]
        parts = [
            _state(run.state),
            Text(run.dag_id, "bold"),
            Text(_duration(run.duration)),
            Text(", ".join(tally), "dim"),
        ]
        return Text("  ").join(parts)

    def _progress(self, run: Run) -> RenderableType:
        family = run.family()[:_FAILURES_SHOWN]
        headlines = [
            self._headline(each, self._counts[each.dag_id, each.run_id]) for each in family
        ]
        if 0 < run.size <= self._console.height - 3 - len(headlines):
            return Group(
                _table(run.get_task_instances(), self._console.width, wrap=False), *headlines
            )
        done = min(sum(self._counts[run.dag_id, run.run_id][state] for state in FINISHED), run.size)
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(run.size, done, width=40), f"{done:,} of {run.size:,}")
        return Group(bar, *headlines)

    def report(self, run: Run) -> None:
        for output in self._broken_callbacks:
            self._console.print(
                _plain(f"{output.task_id or output.dag_id}: {output.entry.text}\n", "yellow"),
                soft_wrap=True,
            )
        _, *children = run.family()
        for child in children:
            self._report_run(child, list_tasks=len(children) <= _FAILURES_SHOWN)
            self._console.print()
        self._report_run(run, list_tasks=True)

    def _report_run(self, run: Run, list_tasks: bool) -> None:
        console, lists_all = self._console, list_tasks and run.size <= _ROWS_AT_THE_END
        instances = run.get_task_instances() if lists_all else overview.unsuccessful(run)
        failed = [instance for instance in instances if instance.state is FAILED]
        for instance in [each for each in failed if each.try_number][:_FAILURES_SHOWN]:
            self._report_failure(instance)
        shown = instances
        if not lists_all:
            shown = [*failed, *(each for each in instances if each.state not in (SUCCESS, FAILED))][
                :50
            ]
        if shown:
            console.print(_table(shown, console.width, wrap=True))
        if list_tasks and (hidden := run.size - len(shown)):
            console.print(f"{hidden:,} tasks are not listed. --json lists all.", style="dim")
        console.print(self._headline(run, overview.count_instances(run)))
        if run.reason:
            console.print(_plain(run.reason, "red"))

    def _report_failure(self, instance: InstanceRecord) -> None:
        console, last = self._console, instance.tries[-1]
        console.print(
            Rule(
                _plain(f"{instance.name} failed on try {last.number}", "red"),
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
