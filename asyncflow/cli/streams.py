"""The command's stdout and stderr. Unlike the library, the command owns its process."""

import io
import json
import logging
import os
import re
import sys
import warnings
from typing import Any, TextIO

from asyncflow.core.errors import DagWarning
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.secrets import MASK, mask

_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PASSWORD_IN_URL = re.compile(r"(://[^\s:/]*:)\S+@")


def without_passwords(text: str) -> str:
    """For a message that quotes an argument, which may be a store's URL in the wrong place."""
    return _PASSWORD_IN_URL.sub(rf"\1{MASK}@", text)


def without_controls(text: str) -> str:
    """Strip control characters, so that a task's text cannot send commands to the terminal."""
    return _CONTROL.sub("", text)


def set_up() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: current_try.get() is None)  # A try's records go to its log.
    logging.basicConfig(
        level=logging.INFO, format="%(levelname)s %(name)s: %(message)s", handlers=[handler]
    )
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    usual_format = warnings.formatwarning

    def format_warning(
        message: Any, category: type[Warning], filename: str, lineno: int, line: str | None = None
    ) -> str:
        if category is DagWarning:
            return f"warning: {shorten(f'{filename}:{lineno}: {message}')}\n"
        return usual_format(message, category, filename, lineno, line)

    warnings.formatwarning = format_warning


def complain(kind: str, problem: object) -> None:
    print(f"{kind}: {shorten(without_passwords(mask(str(problem))))}", file=sys.stderr)


def shorten(text: str) -> str:
    """Give paths from the working folder."""
    folder = os.getcwd()
    return text if folder == os.sep else text.replace(folder + os.sep, "")


def reserve_stdout() -> TextIO:
    """Return the real stdout, and point descriptor 1 at stderr for all other code."""
    sys.stdout.flush()
    reserved = open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
    os.dup2(2, 1)
    return reserved


def write_json(stream: TextIO, document: object) -> None:
    print(json.dumps(document, ensure_ascii=False), file=stream, flush=True)
