"""Checking the options of a run: its labels, its tenant and when it is to start."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from asyncflow.core.dates import to_utc
from asyncflow.graph.arguments import duration

StartAt = datetime | timedelta | float | str
MOST_LABELS, _LONGEST_NAME, _LONGEST_VALUE = 32, 100, 400
_LONGEST_DELAY = 1e9  # A larger number is surely meant as a Unix time.


def _text(text: Any, longest: int, what: str) -> str:
    if not (isinstance(text, str) and len(text) <= longest and text.isprintable()):
        raise ValueError(f"{what} is printable text of up to {longest} characters.")
    return str.__str__(text)


def tenant_name(name: Any) -> str:
    return _text(name, _LONGEST_VALUE, "a tenant")


def label_pairs(labels: Any) -> dict[str, str]:
    if not isinstance(labels, Mapping) or len(labels) > MOST_LABELS:
        raise ValueError(f"give a dict of up to {MOST_LABELS} names and values.")
    if any(not name or "=" in str(name) for name in labels):
        raise ValueError("a label's name cannot be empty, or hold `=`.")
    return {
        _text(name, _LONGEST_NAME, "a label's name"): _text(value, _LONGEST_VALUE, "its value")
        for name, value in labels.items()
    }


def start_time(given: StartAt, now: float) -> float:
    if isinstance(given, datetime | str):
        delay = max(to_utc(given).timestamp() - now, 0)
    elif isinstance(given, timedelta | int | float) and not isinstance(given, bool):
        delay = duration(given).total_seconds()
    else:
        delay = -1
    if not 0 <= delay < _LONGEST_DELAY:
        raise ValueError(
            "give a datetime, or a delay as a timedelta or in seconds, within 30 years."
        )
    return now + delay
