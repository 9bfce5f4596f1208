"""A command's answer: a table or a line for people, or JSON for scripts."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from asyncflow.cli import streams

if TYPE_CHECKING:
    from asyncflow.graph.timetables import DagRunInfo


def say(text: str, document: object = None, as_json: bool = False) -> None:
    if as_json:
        streams.write_json(sys.stdout, document)
    else:
        print(streams.without_controls(text))


def show_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], empty: str) -> None:
    """Its lines are never folded, so that an id can be copied whole."""
    from rich.cells import cell_len

    def cell(value: Any) -> str:
        text = "" if value is None else streams.without_controls(str(value))
        return " " * (len(text) - len(text.lstrip(" "))) + " ".join(text.split())

    if not rows:
        return print(empty)
    lines = [list(columns), *([cell(row[name]) for name in columns] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (
            text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)
        )
        print("  ".join(padded).rstrip())
    return None


def list_rows(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str], empty: str, as_json: bool
) -> None:
    if as_json:
        streams.write_json(sys.stdout, rows)
    else:
        show_table(rows, columns, empty)


def show_dates(runs: Iterable[DagRunInfo], empty: str, document: TextIO | None) -> None:
    names = ["logical_date", "data_interval_start", "data_interval_end", "run_after"]
    dates = ((run.logical_date, *run.data_interval, run.run_after) for run in runs)
    rows = [dict(zip(names, (date.isoformat() for date in each), strict=True)) for each in dates]
    if document:
        streams.write_json(document, rows)
    else:
        show_table(rows, names, empty)
