"""A worker's descriptors 1 and 2. They are pipes, which whoever started it reads."""

import ctypes
import faulthandler
import os
import sys
from contextlib import suppress

_LIBC = ctypes.CDLL(None)


def redirect(out_read: int, out_write: int, err_read: int, err_write: int) -> list[int]:
    """Returns the pipes' read ends, by which the worker can tell if output is still unread."""
    for write_end, number in (out_write, 1), (err_write, 2):
        os.dup2(write_end, number)
        os.close(write_end)
    for read_end in out_read, err_read:
        os.set_inheritable(read_end, False)
    for name, number in ("stdout", 1), ("stderr", 2):  # The old ones may think that they can seek.
        stream = open(number, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
    faulthandler.enable()
    return [out_read, err_read]


def flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__)):
        with suppress(OSError, ValueError, AttributeError):  # A task has closed or replaced it.
            stream.flush()
    _LIBC.fflush(None)  # What native code has printed.
