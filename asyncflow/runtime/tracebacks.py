"""Tracebacks that show the user's code and none of ours, and never a local variable."""

import asyncio
import os
from traceback import TracebackException

from asyncflow.core.errors import StoredError
from asyncflow.graph.source import is_ours

FORMATTED = "_traceback_in_worker"
"""The attribute that holds the formatted traceback of an error from another process."""
_MACHINERY = (os.path.dirname(asyncio.__file__) + os.sep, "<frozen importlib")


def is_users(filename: str) -> bool:
    return not is_ours(filename) and not filename.startswith(_MACHINERY)


def format_error(error: BaseException) -> str:
    if text := vars(error).get(FORMATTED):
        return str(text)
    if isinstance(error, StoredError):
        return error.traceback
    report = TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if is_users(frame.filename)]
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return "".join(report.format()).rstrip()
