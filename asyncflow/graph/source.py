"""Where the user's own code is: for messages that point at it, and for workers."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from asyncflow.core.errors import Location

if TYPE_CHECKING:
    from pathlib import Path

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class DagFile(NamedTuple):
    """A file as it was when it built a DAG, so that a worker can build the same."""

    path: Path
    folder: Path
    text: bytes
    airflow_version: int | None
    variables: dict[str, str | None]
    """Those that it read."""
    load: int
    """Tells this load from all others."""


def is_ours(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def caller() -> Location:
    """The innermost line outside asyncflow that led to this call."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)
