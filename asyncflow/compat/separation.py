"""Loading an Airflow file as if it were alone in its process.

While its code imports, the process has that file's own modules, import path and variables. Then all
is put back. The file and its modules get an `__import__` of their own, so that an import in a
timetable, a trigger or a macro still finds them.
"""

from __future__ import annotations

import builtins
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from asyncflow.compat import process_state
from asyncflow.compat.reading import noting_reads
from asyncflow.graph.source import FileEnvironment, ModuleText, stamp_of
from asyncflow.runtime import environment
from asyncflow.runtime.environment import Setting, change_variables, difference, variables_now
from asyncflow.runtime.project_files import INSTALLED, is_projects
from asyncflow.runtime.variables import mask_environment

_MONKEY_PATCHERS = "gevent", "eventlet"
_importing: ContextVar[Separate | None] = ContextVar("asyncflow.importing", default=None)
_process_lock = threading.Lock()
_imported: WeakValueDictionary[object, ModuleType] = WeakValueDictionary()
_shared_texts: WeakKeyDictionary[ModuleType, ModuleText] = WeakKeyDictionary()
project_modules: set[str] = set()
"""The names of those that other files have left in `sys.modules`."""


def is_airflow_file(text: bytes) -> bool:
    return bool(re.search(rb"(from|import)\s+airflow\b", text)) or b"asyncflow" not in text


def _attribute_of(module: str, name: str) -> Any:
    """It avoids `getattr`, which would load a lazy module."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def source_file_of(module: str) -> str | None:
    """The `.py` file of an imported module."""
    file = _attribute_of(module, "__file__")
    return file if isinstance(file, str) and file.endswith(".py") else None


@contextmanager
def noting_modules() -> Iterator[None]:
    """Record the project modules that the block imports, so as to hide them from Airflow files."""
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in sys.modules.copy().keys() - before:
            if (file := source_file_of(name)) and is_projects(file):
                project_modules.add(name)
                if not name.startswith("dag_file_"):
                    with suppress(OSError):
                        _shared_texts[sys.modules[name]] = _read(file)
            elif is_projects_namespace(name):
                project_modules.add(name)


def is_projects_namespace(module: str) -> bool:
    """Whether it is an imported package of the project's that has no `__init__.py`."""
    return _is_namespace_of_project(_attribute_of(module, "__spec__"))


def _is_namespace_of_project(spec: ModuleSpec | None) -> bool:
    folders = spec.submodule_search_locations if spec and spec.origin is None else None
    return bool(folders) and all(map(is_projects, folders or ()))


def _read(file: str) -> ModuleText:
    return ModuleText(file, stamp_of(file), Path(file).read_bytes())


def shared_texts() -> dict[str, ModuleText]:
    """Of the modules that files now share, but for those that are out of date already."""
    return {
        each.__name__: source
        for each, source in list(_shared_texts.items())
        if sys.modules.get(each.__name__) is each and not source.is_edited()
    }


def is_busy() -> bool:
    return _process_lock.locked()


class Separate(FileEnvironment):
    """One load's modules, import path and variables. Only one is applied at any time."""

    def __init__(self) -> None:
        super().__init__()
        self.builtins = vars(builtins) | {"__import__": self._import}
        self.files: dict[Path, object] = {}
        """Those of its modules, each with its stamp as it was read."""
        self.names: set[str] = set()
        self.texts: dict[str, ModuleText] = {}
        self._changes: process_state.State = {}
        self._exits = ExitStack()
        self._front: list[str] = []
        self._back: list[str] = []
        self._folder: str | None = None
        self._outside: tuple[Setting, dict[str, ModuleType]] | None = None
        self._notes_imports = False

    def edited(self) -> set[Path]:
        """It blocks."""
        return {file for file, stamp in list(self.files.items()) if stamp_of(file) != stamp}

    @contextmanager
    def loading(self, module: ModuleType) -> Iterator[None]:
        vars(module)["__builtins__"] = self.builtins
        with self._in_process(), noting_reads(self):
            self._notes_imports = True
            try:
                yield
                mask_environment()
            finally:
                self._notes_imports = False

    @contextmanager
    def _in_process(self) -> Iterator[None]:
        token, is_first = _importing.set(self), self._outside is None  # Or a thread of its load.
        try:
            if is_first:
                self._enter()
            yield
        finally:
            _importing.reset(token)
            if is_first:
                self.leave()

    def _enter(self) -> None:
        _process_lock.acquire()
        hidden = project_modules | self.modules.keys()
        others = {name: sys.modules.pop(name) for name in hidden if name in sys.modules}
        self._outside = Setting.now(), others
        environment.process.before_load = self._outside[0]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
        before = process_state.now()
        self._exits.callback(lambda: self._changes.update(process_state.undo(before)))
        self._exits.enter_context(process_state.ignoring_signals(_importing.get))
        self._apply()

    def _apply(self) -> None:
        sys.modules.update(self.modules)
        sys.path[:] = dict.fromkeys([*self._front, *sys.path, *self._back])
        change_variables(self.variables)

    def leave(self) -> None:
        """Restore the process. Another thread may call this, when it gives up on the load."""
        outside, self._outside = self._outside, None
        if outside is None:
            return
        before, others = outside
        try:
            self._exits.close()
            self.modules |= {n: sys.modules.pop(n) for n in self.names if n in sys.modules}
            self.variables = {**self.variables, **difference(before.variables, variables_now())}
            first = next(
                (at for at, entry in enumerate(sys.path) if entry in before.import_path), 0
            )
            self._front = [*map(os.fspath, sys.path[:first])]
            self._back = [os.fspath(e) for e in sys.path[first:] if e not in before.import_path]
            self._folder = self._folder if os.getcwd() == before.folder else os.getcwd()
        finally:
            sys.meta_path.remove(_Finder)
            sys.modules.update(others)
            before.restore()
            environment.process.before_load = None
            _process_lock.release()

    def impose(self) -> None:
        with _process_lock:
            if not self.is_imposed:
                process_state.redo(self._changes)
            self.is_imposed = True
            environment.impose(self.variables, [*self._front, *self._back])
            project_modules.update(self.modules)
            self._apply()
            os.chdir(self._folder or os.curdir)

    def module(self, name: str) -> ModuleType:
        module: ModuleType = self._import(name, fromlist=["__name__"])
        return module

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        whole = resolve_name("." * level + name, globals.get("__package__")) if level else name
        top, given = whole.partition(".")[0], (name, globals, locals, fromlist, level)
        if self._outside and _importing.get() is self:
            is_untouched = self._notes_imports and variables_now() == self._outside[0].variables
            found = __import__(*given)
            if is_untouched and top not in self.names:
                self._note(whole, fromlist or ())
            return found
        if (own := self.modules.get(whole)) and all(hasattr(own, n) for n in fromlist or ()):
            return own if fromlist else self.modules[top]
        if top in sys.modules and top not in self.modules and top not in project_modules:
            return __import__(*given)
        with self._in_process():
            return __import__(*given)

    def _note(self, name: str, members: Sequence[str]) -> None:
        """Record an import if a fork server could make it ahead of the load, to the same effect."""
        assert self._outside
        added = tuple(os.fspath(e) for e in sys.path if e not in self._outside[0].import_path)
        file = str(vars(sys.modules.get(name, sys)).get("__file__", ""))
        if name.startswith(_MONKEY_PATCHERS):
            self._notes_imports = False
        elif not (file.startswith(added) or (file and is_projects(file))):
            self.imports |= dict.fromkeys([f"{name}:{each}" for each in members] or [name])


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if (load := _importing.get()) is None:
            return None
        if spec := PathFinder.find_spec(name, path, target):
            if type(spec.loader) is SourceFileLoader and is_projects(file := spec.loader.path):
                load.names.add(name)
                load.files[Path(file)] = stamp_of(file)
                spec.loader = _Loader(name, file)
            elif _is_namespace_of_project(spec):
                load.names.add(name)
        return spec


class _Loader(SourceFileLoader):
    earlier: ModuleText | None = None

    def get_code(self, fullname: str) -> CodeType:
        """Bytecode can miss an edit that was made within a second."""
        source = self.earlier or _read(self.path)
        if load := _importing.get():
            load.texts[fullname] = source
        return _compiled(source.text, self.path)

    def exec_module(self, module: ModuleType) -> None:
        if load := _importing.get():
            vars(module)["__builtins__"] = load.builtins
        key = self.path, stamp_of(self.path)
        try:
            super().exec_module(module)
        except Exception as error:
            # A library may refuse to be told twice of one thing, and the engine has one copy of it.
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            is_librarys = frame.f_code.co_filename.startswith(INSTALLED)
            if not is_librarys or isinstance(error, ImportError) or key not in _imported:
                raise
            vars(module).update(vars(_imported[key]))
        _imported[key] = module


class EarlierModules:
    """While a worker loads a file, it finds the modules that were edited since the engine did."""

    def __init__(self, texts: Mapping[str, ModuleText]) -> None:
        self._texts = texts

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if (source := self._texts.get(name)) is None:
            return None
        if load := _importing.get():
            load.names.add(name)
        (loader := _Loader(name, source.path)).earlier = source
        return spec_from_file_location(name, source.path, loader=loader)


@lru_cache(maxsize=512)
def _compiled(text: bytes, file: str) -> CodeType:
    return compile(text, file, "exec", dont_inherit=True)
