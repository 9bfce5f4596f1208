"""Finding the user's own code on the stack, so that messages can point at it."""

import os
import sys
from types import FrameType

from asyncflow.core.errors import Location

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_ours(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def caller() -> Location:
    """The innermost line outside asyncflow that led to this call."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)
