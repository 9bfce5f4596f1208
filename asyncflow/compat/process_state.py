"""What else of the process a file's top level commonly changes, so that a load can be undone."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

State = dict[tuple[str, ...], Any]
_STREAMS = "stdout", "stderr"
_UNTOUCHED: Any = (), logging.NOTSET, False, True
_replaced_streams: list[Any] = []
"""Kept alive: a stream that wraps the real one's buffer would close it when collected."""


def now() -> State:
    os.umask(umask := os.umask(0o077))
    state: State = {("umask",): umask, ("start method",): None}
    state |= {("sys", name): getattr(sys, name) for name in (*_STREAMS, "excepthook")}
    for name, each in [("", logging.root), *logging.root.manager.loggerDict.copy().items()]:
        if isinstance(each, logging.Logger):
            state["logger", name] = tuple(each.handlers), each.level, each.disabled, each.propagate
    if processes := sys.modules.get("multiprocessing"):
        state["start method",] = processes.get_start_method(allow_none=True)
    if registry := _metrics():
        state |= {("metric", str(id(each))): each for each in list(registry._collector_to_names)}
    return state


def _metrics() -> Any:
    return getattr(sys.modules.get("prometheus_client"), "REGISTRY", None)


def undo(before: State) -> State:
    """Returns what had changed."""
    changed = {key: value for key, value in now().items() if value != before.get(key, _UNTOUCHED)}
    for key, value in changed.items():
        if key[0] == "metric":
            _metrics().unregister(value)
        elif key[0] == "logger" and key not in before:  # A library keeps its own settings.
            handlers = [each for each in value[0] if type(each) is logging.NullHandler]
            _set(key, (handlers, *value[1:]))
        else:
            _replaced_streams.extend([value] if key[-1] in _STREAMS and key[0] == "sys" else ())
            _set(key, before[key])
    return changed


def redo(changes: State) -> None:
    """For tasks that run in this process."""
    for key, value in changes.items():
        if key[0] in ("logger", "umask", "start method"):
            _set(key, value)


def _set(key: tuple[str, ...], value: Any) -> None:
    match key:
        case ("umask",):
            os.umask(value)
        case ("start method",):
            sys.modules["multiprocessing"].set_start_method(value, force=True)
        case ("sys", name):
            setattr(sys, name, value)
        case ("logger", name):
            logger = logging.getLogger(name)
            handlers, level, logger.disabled, logger.propagate = value
            logger.handlers = list(handlers)
            logger.setLevel(level)


@contextmanager
def ignoring_signals(is_loading: Callable[[], object]) -> Iterator[None]:
    """A file's handlers and alarms are for its tries' processes."""

    def unless_loading(real: Any, instead: Any, *args: Any) -> Any:
        return instead(*args) if is_loading() else real(*args)

    stand_ins = {
        "signal": lambda number, _: signal.getsignal(number),
        "alarm": lambda _: 0,
        "setitimer": lambda *_: (0.0, 0.0),
    }
    reals = {name: getattr(signal, name) for name in stand_ins}
    for name, real in reals.items():
        setattr(signal, name, partial(unless_loading, real, stand_ins[name]))
    try:
        yield
    finally:
        for name, real in reals.items():
            setattr(signal, name, real)
