"""The project's modules in a warm worker, which may have runs from before and after an edit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from asyncflow.compat.imports import ProjectModules
from asyncflow.graph.source import DagFile, stamp_of


class WarmModules:
    """Files share one copy. A file whose modules were edited after it had loaded gets its own."""

    def __init__(self) -> None:
        self._projects: dict[Path, ProjectModules] = {}
        self._stamps: dict[Path, object] = {}
        self._owner: int | None = None
        """The load whose own copy is in `sys.modules`."""
        self._set_aside: dict[int | None, dict[str, ModuleType]] = {}

    def switch_to(self, load: int | None) -> None:
        """To that load's own copy, or with `None` to the shared one."""
        if load != self._owner:
            taken = (each.take_out() for each in self._projects.values())
            self._set_aside[self._owner] = {name: m for each in taken for name, m in each.items()}
            ProjectModules.put_back(self._set_aside.pop(load, {}))
            self._owner = load

    def drop(self, load: int) -> None:
        if load == self._owner:
            self.switch_to(None)
        self._set_aside.pop(load, None)

    @contextmanager
    def loading(self, file: DagFile) -> Iterator[None]:
        project = self._projects.setdefault(file.folder, ProjectModules(file.folder))
        self.switch_to(file.load if file.modules else None)
        if not file.modules and any(stamp_of(path) != was for path, was in self._stamps.items()):
            self._stamps = {}
            for each in self._projects.values():
                each.forget()
        before = set(sys.modules)
        try:
            yield
        finally:
            project.imported_by_loads |= set(sys.modules) - before
            if not file.modules:
                found = project.find().values()
                self._stamps = {path: stamp_of(path) for path in found} | self._stamps
