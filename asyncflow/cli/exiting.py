"""How a command's process ends."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from asyncflow.cli import streams
from asyncflow.core.errors import AsyncflowError

was_signalled = threading.Event()


@contextmanager
def exiting(error_code: int) -> Iterator[None]:
    """Reports our own errors, and after a signal waits for no thread.

    Python would wait for those that interrupted tries have started, while their retries run.
    """
    try:
        yield
        code = 0
    except AsyncflowError as error:
        streams.complain("error", error)
        code = error_code
    except SystemExit as exit:
        if not isinstance(exit.code, int):
            raise
        code = exit.code
    if was_signalled.is_set():
        atexit._run_exitfuncs()  # noqa: SLF001
        for stream in sys.stdout, sys.stderr:
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(code)
    sys.exit(code)
