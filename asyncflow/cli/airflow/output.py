"""Rows in the four forms of `--output`, exported files, and questions."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TextIO

import yaml

from asyncflow.cli import streams
from asyncflow.core.errors import AsyncflowError

Row = Mapping[str, Any]


def _as_texts(value: Any) -> Any:
    """Airflow gives numbers and booleans as text, even in JSON."""
    if isinstance(value, Mapping):
        return {key: _as_texts(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_texts(item) for item in value]
    return None if value is None else str(value)


def _table(rows: Sequence[Row], has_rules: bool) -> str:
    def cell(value: Any) -> str:
        return " ".join(streams.without_controls("" if value is None else str(value)).split())

    lines = [list(rows[0]), *([cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    between = " | " if has_rules else "  "
    texts = [between.join(map(str.ljust, line, widths)).rstrip() for line in lines]
    rule = ["=+=".join("=" * width for width in widths)] * has_rules
    return "\n".join([texts[0], *rule, *texts[1:]])


def show(rows: Sequence[Row], form: str, out: TextIO | None = None) -> None:
    rows = _as_texts(list(rows))
    if form == "json":
        text = json.dumps(rows)
    elif form == "yaml":
        text = yaml.safe_dump(rows).rstrip("\n")
    else:
        text = _table(rows, form == "table") if rows else "No data found"
    print(text, file=out, flush=True)


def write(file: str, text: str) -> None:
    """`-` is stdout. A new file is for its owner alone, as it may hold secrets."""
    if file == "-":
        return print(text)
    try:
        with open(file, "w", encoding="utf-8", opener=partial(os.open, mode=0o600)) as out:
            print(text, file=out)
    except OSError as error:
        raise AsyncflowError(f"{file} cannot be written: {error.strerror}.") from None
    return print(f"Wrote {file}.")


def write_json(file: str, document: Row) -> None:
    write(file, json.dumps(document, indent=4, sort_keys=True))


def confirm(question: str) -> None:
    print(f"{question} [y/n] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AsyncflowError("Nothing has changed. --yes skips the question.")
