"""Noticing that a DAG file reads a config file or the network while it loads."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from asyncflow.graph.source import FileEnvironment, is_ours

_loading: ContextVar[FileEnvironment | None] = ContextVar("asyncflow.reading", default=None)
_EVENTS = frozenset({"open", "socket.connect"})


@contextmanager
def noting_reads(environment: FileEnvironment) -> Iterator[None]:
    _listen()
    token = _loading.set(environment)
    try:
        yield
    finally:
        _loading.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and (environment := _loading.get()) and not environment.reads_data:
        is_data = event != "open" or _is_read_of_data(*arguments)
        environment.reads_data = is_data and _is_asked_by_file(environment)


def _is_read_of_data(path: object, mode: object, flags: int) -> bool:
    return not flags & os.O_WRONLY and "zoneinfo" not in str(path)


def _is_asked_by_file(environment: Any) -> bool:
    """And not by an import, or by our own code."""
    frame: Any = sys._getframe(2)
    while frame and frame.f_builtins is not environment.builtins:
        if is_ours(name := frame.f_code.co_filename) or name.startswith("<frozen importlib"):
            return False
        frame = frame.f_back
    return frame is not None
