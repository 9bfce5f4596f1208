"""Running a program for a try, with its output in the try's log."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from asyncflow.runtime.calls import to_thread
from asyncflow.runtime.process import run_process

_KEPT = 2000


async def run_logged(arguments: Sequence[str | Path], env: Mapping[str, str]) -> tuple[int, str]:
    """Return the exit code, and the end of the output."""
    tail = ""

    def on_output(text: str) -> None:
        nonlocal tail
        tail = (tail + text)[-_KEPT:]

    code = await run_process([*map(str, arguments)], env=env, on_output=on_output)
    return code, tail


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    folder = tempfile.mkdtemp(prefix="asyncflow-")
    try:
        yield Path(folder)
    finally:
        await to_thread(partial(shutil.rmtree, folder, ignore_errors=True))
