"""Which DAG files a command means when it is given none: those of a `serve`, or else Airflow's."""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from asyncflow.core.errors import AsyncflowError
from asyncflow.runtime.configuration import get_airflow_home, option, option_in_environment
from asyncflow.scheduler.stored import described_in
from asyncflow.store.database import home
from asyncflow.store.store import Store


class Project(NamedTuple):
    folder: str
    airflow_version: int | None = None
    ignored_settings: Sequence[str] = ()


def _note_for(store: Store) -> Path:
    """It is not in the store, as its folder and process are this machine's."""
    name = os.path.realpath(store.location) if isinstance(store.location, Path) else str(store)
    return home() / f"serving-{zlib.crc32(os.fsencode(name)):08x}.json"


@contextmanager
def announced(store: Store, project: Project) -> Iterator[None]:
    """Meanwhile, other processes can tell that this one serves it."""
    note = _note_for(store)
    with suppress(OSError):  # Serving needs no home that can be written.
        note.parent.mkdir(0o700, parents=True, exist_ok=True)
        note.write_text(json.dumps([os.getpid(), *project]))
    try:
        yield
    finally:
        with suppress(OSError, ValueError):
            if json.loads(note.read_bytes())[0] == os.getpid():  # Or a later `serve` has it.
                note.unlink()


def being_served(store: Store) -> Project | None:
    with suppress(OSError, ValueError):
        pid, *project = json.loads(_note_for(store).read_bytes())
        return Project(*project) if psutil.pid_exists(pid) else None
    return None


def configured_folder() -> Path:
    return Path(option("core", "dags_folder") or os.path.join(get_airflow_home(), "dags"))


def find_project(store: Store, named: str | None = None) -> Project:
    served, usual = being_served(store), configured_folder()
    if named := named or option_in_environment("core", "dags_folder"):
        return served._replace(folder=named) if served else Project(named)
    if served or usual.exists():
        return served or Project(str(usual))
    files = [Path(about.file) for _, about in described_in(store).values()]
    folders = [str(file.parent) for file in files if file.exists()]
    if folders and (top := os.path.commonpath(folders)) in folders:  # Or it might be `/`.
        return Project(top)
    raise AsyncflowError(
        f"There is no DAG folder {usual}, and no `asyncflow serve` runs here on {store}. "
        "Set AIRFLOW__CORE__DAGS_FOLDER, or ASYNCFLOW_STORE to the store that is served."
    )
