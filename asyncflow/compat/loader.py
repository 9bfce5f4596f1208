"""Loading DAG files, and saying in one line why one does not load."""

import builtins
import marshal
import os
import sys
import threading
import traceback
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import Token
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import structs

from asyncflow.compat import finder, policies
from asyncflow.compat.folders import dag_files, dag_files_in_zip, make_importable
from asyncflow.compat.overrides import refuse_ignored_overrides
from asyncflow.compat.paths import all_modules
from asyncflow.compat.providers import advice_on, provider_of
from asyncflow.compat.separation import (
    EarlierModules,
    Separate,
    is_airflow_file,
    noting_modules,
    shared_texts,
)
from asyncflow.compat.versions import chosen_version, version_setting
from asyncflow.core.caches import forget_code
from asyncflow.core.errors import (
    AsyncflowError,
    DagLoadError,
    DagNotFound,
    DagWarning,
    DefinitionError,
    Location,
)
from asyncflow.core.wording import describe, did_you_mean, listing
from asyncflow.graph import scope
from asyncflow.graph.dag import DAG, with_subdags
from asyncflow.graph.loads import note_shared
from asyncflow.graph.source import DagFile
from asyncflow.runtime import capture
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.tracebacks import is_users
from asyncflow.runtime.vault import PROCESS_VAULT, NotingVault, Vault, outside_tasks

_loads = count()


class UnknownDag(DagNotFound, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class Dags(dict[str, DAG]):
    """DAGs by id. `errors` holds, by path, why files of a folder did not load."""

    def __init__(
        self, source: Path, airflow_version: int | None, vault: Vault, stands_in: bool = False
    ) -> None:
        super().__init__()
        self.source = source
        self.search_neighbours = False
        """If set, an id that it lacks is looked for in the other files of the source's folder."""
        self._folder = source if source.is_dir() else source.parent
        self._airflow_version = airflow_version
        self._vault, self._stands_in = vault, stands_in
        self._loaded: set[Path] = set()
        self._lock = threading.Lock()
        self.errors: dict[str, DagLoadError] = {}
        self.earlier: list[DAG] = []
        """Versions that a file builds before the last of their id."""

    def load(self, file: Path) -> None:
        self._loaded.add(file)
        source = read_file(file, self._folder, self._airflow_version, self._stands_in)
        self.add(load_file(source, self._vault, environment_for(source)))

    def load_folder(self, until: str | None = None) -> None:
        """With `until`, the files that mention that id come first, and it stops at that DAG."""
        found = dag_files(self._folder, self._airflow_version)
        files = {file: text for file, text in found if file not in self._loaded}
        for file in sorted(files, key=lambda file: (until or "").encode() not in files[file]):
            if until in self:
                return
            try:
                self.load(file)
            except DagLoadError as error:
                self.errors[str(file)] = error

    def __missing__(self, dag_id: str) -> DAG:
        if self.search_neighbours:
            with self._lock:
                self.load_folder(until=dag_id)
            if dag_id in self:
                return self[dag_id]
        if error := self._error_about(dag_id):
            raise UnknownDag(f"The DAG `{dag_id}` may be in a file that does not load: {error}")
        hint = did_you_mean(dag_id, self) or f" It has {listing(self, 10) or 'none'}."
        raise UnknownDag(f"{self.source} has no DAG `{dag_id}`.{hint}")

    def _error_about(self, dag_id: str) -> DagLoadError | None:
        for name, error in list(self.errors.items()):
            with suppress(OSError):
                if may_define(Path(name), Path(name).read_bytes(), dag_id):
                    return error
        return None

    def add(self, dags: list[DAG]) -> None:
        """All of them, or none."""
        fresh: dict[str, DAG] = {}
        earlier, dags = split_versions(dags)
        for dag in dags:
            first = self.get(dag.dag_id) or fresh.setdefault(dag.dag_id, dag)
            if first is dag:
                continue
            # Importing a DAG file from another runs it a second time.
            if first.location != dag.location or dag.dag_id in fresh:
                raise id_used_twice(dag, first)
        self.update(fresh)
        self.earlier += [dag for dag in earlier if dag.dag_id in fresh]


def split_versions(dags: list[DAG]) -> tuple[list[DAG], list[DAG]]:
    """Split one file's DAGs into the superseded versions and the latest ones."""
    latest, seen = {dag.dag_id: dag for dag in dags}, dict[tuple[str, str | None], DAG]()
    earlier = [dag for dag in dags if dag.version != latest[dag.dag_id].version]
    for dag in earlier:
        if (first := seen.setdefault((dag.dag_id, dag.version), dag)) is not dag:
            raise id_used_twice(dag, first)
    return earlier, [dag for dag in dags if dag not in earlier]


def may_define(file: Path, text: bytes, dag_id: str) -> bool:
    """Whether a file that does not load is named after the DAG, or has its id in quotes."""
    quoted = (f"{quote}{dag_id}{quote}".encode(errors="replace") for quote in "\"'")
    return file.stem == dag_id or any(each in text for each in quoted)


def id_used_twice(dag: DAG, first: DAG) -> DagLoadError:
    message = f"The DAG id `{dag.dag_id}` is used twice. It was first at {first.location}."
    return DagLoadError(message, dag.location)


def existing_source(path: str | os.PathLike[str]) -> Path:
    source = Path(os.path.abspath(path))
    if not source.exists():
        raise DagLoadError("There is no such file or folder.", Location(os.fspath(path)))
    return source


def load_dags(
    path: str | os.PathLike[str],
    *,
    airflow_version: int | None = None,
    store: str | os.PathLike[str] | None = None,
) -> Dags:
    """The DAGs of a file, or of all the Python files in and below a folder.

    The folder goes on `sys.path`, so that DAG files can import their neighbours.
    `airflow_version` makes Airflow files behave as in Airflow 2 or 3, whatever they import.
    With a `store`, the files can read its Variables and Connections as they load.
    """
    return load_path(path, airflow_version, store, stands_in=False)


def load_path(
    path: str | os.PathLike[str],
    airflow_version: int | None,
    store: str | os.PathLike[str] | None,
    *,
    stands_in: bool,
) -> Dags:
    """`load_dags`. With `stands_in`, each Airflow file has its own modules and isolated tries."""
    source = existing_source(path)
    finder.install()
    make_importable(source if source.is_dir() else source.parent)
    vault = PROCESS_VAULT
    if store is not None:
        from asyncflow.store.store import Store
        from asyncflow.store.vault import StoredVault

        vault = StoredVault(Store(store))
    dags = Dags(source, airflow_version, vault, stands_in)
    if source.is_dir():
        dags.load_folder()
    else:
        dags.load(source)
    return dags


def read_file(file: Path, folder: Path, airflow_version: int | None, stands_in: bool) -> DagFile:
    try:
        text = file.read_bytes()
    except OSError as error:
        raise DagLoadError(describe(error), Location(str(file))) from error
    version = airflow_version or {"2": 2, "3": 3}.get(version_setting(None))
    return DagFile(file, folder, text, version, {}, next(_loads), stands_in)


def environment_for(source: DagFile) -> Separate | None:
    return Separate() if source.stands_in and is_airflow_file(source.text) else None


def _compiled(source: DagFile) -> DagFile:
    """Not by importlib, whose bytecode cache can miss an edit that was made within a second."""
    if source.code or source.path.suffix == ".zip":
        return source
    code = compile(source.text, source.path, "exec", dont_inherit=True)
    return structs.replace(source, code=marshal.dumps(code))


def load_file(source: DagFile, vault: Vault, environment: Separate | None) -> list[DAG]:
    with _reporting(source):
        source = _compiled(source)
        with nullcontext() if environment else noting_modules():
            built = _run(source, noting := NotingVault(vault), environment)
        modules = environment.texts if environment else shared_texts()
        if built and built[0].module and not environment:
            note_shared(built[0].module, {name: sys.modules[name] for name in modules})
        source = structs.replace(source, variables=noting.seen, modules=modules)
        for dag in with_subdags(built):
            dag.file = source
            if dag.dialect.is_airflow:
                refuse_ignored_overrides(dag)
        for dag in built:
            # Compiling finds a cycle. The mark goes with the plan, should the DAG be changed.
            dag.plan.derived[DagFile] = True
    return built


def load_again(source: DagFile, vault: Vault, *, is_alone: bool) -> list[DAG]:
    """Load a file in a worker. If it `is_alone` there, it needs no separate environment."""
    make_importable(source.folder)
    environment = None if is_alone else environment_for(source)
    noting = nullcontext() if is_alone or environment else noting_modules()
    with _reporting(source), noting, EarlierModules(source.modules):
        return _run(_compiled(source), vault, environment)


def _module_name(file: Path) -> str:
    return f"dag_file_{zlib.crc32(bytes(file)):08x}_{file.stem.replace('.', '_')}"


@contextmanager
def _reporting(source: DagFile) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        sys.modules.pop(_module_name(source.path), None)
        location = _location(error, source.path, source.folder)
        raise DagLoadError(mask(load_problem(error)), location) from error


def _run(source: DagFile, vault: Vault, environment: Separate | None) -> list[DAG]:
    forget_code()  # Or the file's earlier loads would stay in memory.
    module = ModuleType(_module_name(source.path))
    module.__file__ = str(source.path)
    sys.modules[module.__name__] = module  # Dataclasses and type hints look it up.
    built: list[DAG] = []
    tokens: list[Token[Any]] = [
        scope.built_dags.set(built),
        chosen_version.set(source.airflow_version),
        outside_tasks.set(vault),
    ]
    try:
        with capture.masked(), environment.loading(module) if environment else nullcontext():
            if source.code:
                exec(marshal.loads(source.code), vars(module))
            for each in [module] if source.code else _run_archive(source, module):
                built += [value for value in vars(each).values() if isinstance(value, DAG)]
            built = policies.admitted(_one_for_each_id(built))
    finally:
        for token in tokens:
            token.var.reset(token)
    for dag in with_subdags(built):
        dag.file, dag.module, dag.environment = source, module, environment
    return built


def _run_archive(source: DagFile, whole: ModuleType) -> Iterator[ModuleType]:
    from asyncflow.compat.archives import unpacked

    files = dag_files_in_zip(source.text)
    folder = unpacked(source.path, source.text)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    for name, text in files.items():
        module = ModuleType(f"{whole.__name__}_{name.removesuffix('.py').replace('.', '_')}")
        vars(module).update(
            __file__=str(folder / name), __builtins__=vars(whole).get("__builtins__", builtins)
        )
        sys.modules[module.__name__] = module
        try:
            exec(compile(text, folder / name, "exec", dont_inherit=True), vars(module))
        except Exception as error:
            location = _location(error, folder / name, folder)
            raise DagLoadError(load_problem(error), location) from error
        yield module


def _one_for_each_id(built: list[DAG]) -> list[DAG]:
    """Of a file's DAGs with the same id, Airflow keeps any one. We keep the last that has tasks."""
    kept: dict[object, DAG] = {}
    for dag in reversed(built):
        key = (dag.dag_id, dag.location.file) if dag.dialect.is_airflow else dag
        if key not in kept or (dag.task_dict and not kept[key].task_dict):
            kept[key] = dag
    chosen = set(kept.values())
    for dag in dict.fromkeys(each for each in built if each not in chosen):
        other = kept[dag.dag_id, dag.location.file]
        message = f"The DAG `{dag.dag_id}` is built twice. The one at {other.location} is kept."
        warnings.warn_explicit(message, DagWarning, dag.location.file, dag.location.line or 0)
    return [dag for dag in dict.fromkeys(built) if dag in chosen]


def load_problem(error: BaseException) -> str:
    if isinstance(error, DefinitionError):
        return error.message
    if isinstance(error, AsyncflowError):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg}"
    if isinstance(error, ImportError) and (error.name or "").partition(".")[0] == "airflow":
        if isinstance(error, ModuleNotFoundError):
            if provider_of(str(error.name)):
                return advice_on(str(error.name))
            hint = did_you_mean(error.name, all_modules(), cutoff=0.92)
            return f"asyncflow does not provide the module `{error.name}`.{hint}"
        if "'" in error.msg and not getattr(sys.modules.get(str(error.name)), "__file__", None):
            return finder.missing_name(str(error.name), error.msg.split("'")[1])
    return describe(error)


def _location(error: BaseException, file: Path, folder: Path) -> Location:
    """The innermost line in the DAG's own folder."""
    if isinstance(error, DefinitionError) and error.location:
        return error.location
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        return Location(str(error.filename), error.lineno)
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        name = frame.f_code.co_filename
        if is_users(name) and Path(name).is_relative_to(folder) and "site-packages" not in name:
            return Location(name, line)
    return Location(str(file))
