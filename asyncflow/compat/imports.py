"""Loading a DAG file as if in a new process, and noting what it depended on."""

from __future__ import annotations

import asyncio
import ctypes
import importlib
import site
import sys
import sysconfig
import threading
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from time import monotonic

from asyncflow.compat.loader import load_file
from asyncflow.core.errors import DagLoadError, Location
from asyncflow.core.wording import describe
from asyncflow.graph.dag import DAG
from asyncflow.graph.source import is_ours
from asyncflow.runtime.vault import Vault

_INSTALLED = (*sysconfig.get_paths().values(), *site.getsitepackages(), site.getusersitepackages())
_project_modules: dict[str, Path] = {}
"""Those that DAG files have imported, and that are no installed package's."""


class _NotingVault(Vault):
    def __init__(self, real: Vault) -> None:
        super().__init__()
        self._real = real
        self.seen: dict[str, str | None] = {}

    def get_variable(self, key: str) -> str | None:
        text = self.seen[key] = self._real.get_variable(key)
        return text

    def set_variable(self, key: str, text: str) -> None:
        self._real.set_variable(key, text)
        self.seen.pop(key, None)  # Or its own change would have it loaded again, for ever.

    def delete_variable(self, key: str) -> None:
        self._real.delete_variable(key)
        self.seen.pop(key, None)

    def get_connection(self, conn_id: str) -> str | None:
        return self._real.get_connection(conn_id)


class Load:
    """One load of one file, in a thread of its own, which a hung file may keep."""

    def __init__(self, file: Path, folder: Path, airflow_version: int | None, vault: Vault) -> None:
        self.file = file
        self.began = monotonic()
        self.dags: list[DAG] = []
        self.error: DagLoadError | None = None
        self.has_hung = False
        self.modules: set[Path] = set()
        self._vault = _NotingVault(vault)
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._thread = threading.Thread(
            target=self._load, args=(folder, airflow_version), name="asyncflow-load", daemon=True
        )
        self._thread.start()

    @property
    def variables(self) -> dict[str, str | None]:
        return dict(self._vault.seen)

    def _load(self, folder: Path, airflow_version: int | None) -> None:
        dags, error = [], None
        with suppress(_GivenUp, RuntimeError):  # The second if the loop has closed.
            _forget_project_modules()
            before = set(sys.modules)
            try:
                dags = load_file(self.file, folder, airflow_version, self._vault)
            except DagLoadError as raised:
                error = raised
            except BaseException as raised:
                error = DagLoadError(describe(raised), Location(str(self.file)))
            found = _project_modules_among(set(sys.modules) - before)
            _project_modules.update(found)
            self._loop.call_soon_threadsafe(self._end, dags, error, set(found.values()))

    def _end(self, dags: list[DAG], error: DagLoadError | None, modules: set[Path]) -> None:
        if not self.ended.done():
            self.dags, self.error, self.modules = dags, error, modules
            self.ended.set_result(None)

    def give_up(self, seconds: float) -> None:
        """A loop that never ends would slow every other thread, so it is broken into."""
        frame, line = sys._current_frames().get(self._thread.ident or 0), None
        while frame and line is None:
            line = frame.f_lineno if frame.f_code.co_filename == str(self.file) else None
            frame = frame.f_back
        message = f"It was still loading after {seconds:g} s."
        self._end([], DagLoadError(message, Location(str(self.file), line)), set())
        self.has_hung = True
        ident = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_GivenUp))


class _GivenUp(BaseException):
    pass


def _project_modules_among(names: set[str]) -> dict[str, Path]:
    files = {name: getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names}
    return {
        name: Path(file)
        for name, file in files.items()
        if isinstance(file, str)
        and file.endswith(".py")
        and not (file.startswith(_INSTALLED) or is_ours(file) or name.startswith("dag_file_"))
    }


def _forget_project_modules() -> None:
    for name, file in list(_project_modules.items()):
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            continue  # A slow file is in the middle of importing it.
        _project_modules.pop(name, None)
        sys.modules.pop(name, None)
        package, _, attribute = name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
        with suppress(OSError):  # Bytecode can miss an edit that was made within a second.
            Path(cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()
