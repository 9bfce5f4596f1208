"""Hearing of changes in a folder, even if the folder itself is replaced."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from pathlib import Path

from asyncflow.engine.subscribers import logger

_LOOK_AT_THE_FOLDER = 0.25
"""Seconds between checks that the path still leads to the folder that is being watched."""


async def changes_in(folder: Path, stop: asyncio.Event) -> AsyncIterator[set[Path]]:
    """The paths that have changed. Whenever the watch begins or ends, that is the folder itself."""
    while not stop.is_set():
        if identity := _identity(folder):
            try:
                async with aclosing(_until_replaced(folder, identity, stop)) as changes:
                    async for changed in changes:
                        yield changed
            except FileNotFoundError:
                pass
            except (OSError, RuntimeError) as error:  # As past the limit of inotify watches.
                logger.warning("Changes in %s are seen only by scanning: %s", folder, error)
                yield {folder}
                return
            if not stop.is_set():
                yield {folder}
        else:
            await asyncio.sleep(_LOOK_AT_THE_FOLDER)


async def _until_replaced(
    folder: Path, identity: tuple[str, int], stop: asyncio.Event
) -> AsyncGenerator[set[Path], None]:
    from watchfiles import awatch

    real, changed = identity[0], {folder}
    watch = awatch(
        real,
        watch_filter=lambda _, path: (
            "__pycache__" not in path
            and (Path(path).suffix in ("", ".py", ".zip") or os.path.isdir(path))
        ),
        stop_event=stop,
        rust_timeout=int(_LOOK_AT_THE_FOLDER * 1000),
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    async with aclosing(watch):
        async for changes in watch:
            paths = {path for _, path in changes}
            if real in paths or _identity(folder) != identity:
                return
            if changed := changed | {folder / os.path.relpath(path, real) for path in paths}:
                yield changed
            changed = set()


def _identity(folder: Path) -> tuple[str, int] | None:
    with suppress(OSError):
        return os.path.realpath(folder), folder.stat().st_ino
    return None
