"""Loading a DAG file again and again in one process, and noting what it depended on."""

from __future__ import annotations

import asyncio
import ctypes
import importlib
import os
import sys
import threading
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from time import monotonic
from types import FrameType, ModuleType

from asyncflow.compat.loader import environment_for, load_file
from asyncflow.compat.separation import Separate, is_projects_namespace, source_file_of
from asyncflow.core.errors import DagLoadError, Location
from asyncflow.core.wording import describe
from asyncflow.graph.dag import DAG
from asyncflow.graph.source import DagFile, stamp_of
from asyncflow.runtime.project_files import is_projects
from asyncflow.runtime.vault import NotingVault, Vault

_WAIT_FOR_OWN_CODE = 5.0


class ProjectModules:
    """The project's modules that DAG files share. A file loaded by `Separate` has its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = f"{folder}{os.sep}"
        self._hosts = set(sys.modules)
        self.imported_by_loads: set[str] = set()
        self.variables: dict[str, str | None] = {}
        """The Variables that were read by the loads which imported any of these modules."""
        self.forgotten_at = monotonic()
        self._stamps: dict[Path, object] = {}

    def note_files(self, broken: Path | None) -> None:
        """Record the stamps of the imported modules' files, and of `broken`. It blocks."""
        files = filter(None, [*self.find().values(), broken])
        self._stamps = {file: stamp_of(file) for file in files} | self._stamps

    def edited(self) -> set[Path]:
        """The files that have changed since `note_files`. It blocks."""
        stamps = self._stamps
        edited = {file for file, stamp in stamps.items() if stamp_of(file) != stamp}
        self._stamps = {file: stamp for file, stamp in stamps.items() if file not in edited}
        return edited

    def find(self) -> dict[str, Path]:
        found = {}
        for name in set(sys.modules) - self._hosts:
            if not (file := source_file_of(name)) or name.startswith("dag_file_"):
                continue
            is_near = file.startswith(self._folder) or name in self.imported_by_loads
            if is_near and is_projects(file):
                found[name] = Path(file)
        return found

    def take_out(self) -> dict[str, ModuleType]:
        """From `sys.modules`, and from the packages that stay there."""
        names = set(self.find())
        above = {name.rsplit(".", up)[0] for name in names for up in range(1, name.count(".") + 1)}
        names.update(filter(is_projects_namespace, above - self._hosts))
        modules = {name: sys.modules.pop(name) for name in names}
        for name in modules:
            package, _, attribute = name.rpartition(".")
            getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
        return modules

    @staticmethod
    def put_back(modules: dict[str, ModuleType]) -> None:
        for name, module in modules.items():
            package, _, attribute = name.rpartition(".")
            if package not in modules and package in sys.modules:
                setattr(sys.modules[package], attribute, module)
        sys.modules.update(modules)

    def forget(self) -> set[str]:
        """They will be imported anew. Returns the names of their packages."""
        modules = self.take_out()
        for name, module in modules.items():
            # A thread that hung while importing it still holds its lock.
            importlib._bootstrap._module_locks.pop(name, None)  # type: ignore[attr-defined]
            if file := module.__file__:
                with suppress(OSError):  # Bytecode can miss an edit that was made within a second.
                    Path(cache_from_source(file)).unlink()
        self.variables, self.forgotten_at = {}, monotonic()
        return {name.partition(".")[0] for name in modules}


class Load:
    """One load of one file, in a thread of its own, which a hung file may keep."""

    def __init__(self, file: Path, vault: Vault) -> None:
        self.file = file
        self.environment: Separate | None = None
        self.began = monotonic()
        self.was_tried_before = False
        self.dags: list[DAG] = []
        self.error: DagLoadError | None = None
        self.has_hung = False
        self.new_modules: set[str] = set()
        self._modules_before = set(sys.modules)
        self._vault = NotingVault(vault)
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()

    def start(self, source: DagFile) -> None:
        self.environment = environment_for(source)
        self._thread = threading.Thread(
            target=self._load, args=(source,), name="asyncflow-load", daemon=True
        )
        self._thread.start()

    def fail(self, error: DagLoadError, *, has_hung: bool = False) -> None:
        self._end([], error)
        self.has_hung = has_hung

    @property
    def variables(self) -> dict[str, str | None]:
        return dict(self._vault.seen)

    def _load(self, source: DagFile) -> None:
        dags, error = [], None
        with suppress(_GivenUp, RuntimeError):  # The second if the loop has closed.
            importlib.invalidate_caches()
            try:
                dags = load_file(source, self._vault, self.environment)
            except DagLoadError as raised:
                error = raised
            except BaseException as raised:
                error = DagLoadError(describe(raised), Location(str(self.file)))
            self._loop.call_soon_threadsafe(self._end, dags, error)

    def _end(self, dags: list[DAG], error: DagLoadError | None) -> None:
        if not self.ended.done():
            self.dags, self.error = dags, error
            self.new_modules = set(sys.modules) - self._modules_before
            self._modules_before = set()
            self.ended.set_result(None)

    def give_up(self, seconds: float) -> None:
        frame, line = self._frame(), None
        while frame and line is None:
            line = frame.f_lineno if frame.f_code.co_filename == str(self.file) else None
            frame = frame.f_back
        message = f"It was still loading after {seconds:g} s."
        self.fail(DagLoadError(message, Location(str(self.file), line)), has_hung=True)
        if self.environment:
            self.environment.leave()
        threading.Thread(target=self._interrupt, name="asyncflow-give-up", daemon=True).start()

    def _frame(self) -> FrameType | None:
        return sys._current_frames().get(self._thread.ident or 0)

    def _interrupt(self) -> None:
        """A loop that never ends would slow every other thread, so it is broken into.

        An exception within a library, such as logging, may leave one of its locks taken. So this
        first waits a while for the project's own code to be running.
        """
        deadline = monotonic() + _WAIT_FOR_OWN_CODE
        while self._thread.is_alive() and (frame := self._frame()):
            file = frame.f_code.co_filename
            is_own = os.path.isabs(file) and is_projects(file) and self._frame() is frame
            if is_own or monotonic() > deadline:
                ident = ctypes.c_ulong(self._thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_GivenUp))
                return
            self._thread.join(0.005)


class _GivenUp(BaseException):
    pass
