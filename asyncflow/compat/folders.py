"""A folder of DAG files: which of its files to load, and importing its other modules."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from asyncflow.graph.source import is_ours

_PLUGINS = "AIRFLOW__CORE__PLUGINS_FOLDER"
_added_folders: set[str] = set()
_latest: list[Path] = []


def latest_folder() -> Path | None:
    return _latest[0] if _latest else None


def side_folders() -> list[Path]:
    """Where the latest project keeps its plugins and its config."""
    return _latest[1:]


def plugin_folders() -> list[Path]:
    return [
        folder
        for folder in side_folders()
        if folder.name == "plugins" or str(folder) == os.environ.get(_PLUGINS)
    ]


def make_importable(folder: Path) -> None:
    """With the folders that Airflow would add for the project that it is a part of."""
    dags = next(
        (
            each
            for each in (folder / "dags", folder, *folder.parents)
            if each.name == "dags" and each.is_dir()
        ),
        None,
    )
    homes = [dags.parent] if dags else [folder]
    homes += [Path(os.environ["AIRFLOW_HOME"]).expanduser()] if "AIRFLOW_HOME" in os.environ else []
    others = [home / name for home in homes for name in ("config", "plugins")]
    others += [
        Path(os.environ[name])
        for name in (_PLUGINS, "AIRFLOW__CORE__DAGS_FOLDER")
        if name in os.environ
    ]
    # Many projects import `dags.x`, `plugins.x` or `include.x`, so their root comes last.
    wanted = [folder, *([dags] if dags else ()), *others, *([dags.parent] if dags else ())]
    _latest[:] = [dags or folder, *others]
    _add([each for each in dict.fromkeys(wanted) if each.is_dir()])


def _add(folders: list[Path]) -> None:
    """They go after the installed packages, as in Airflow, but before earlier DAG folders."""
    names = [name for name in map(str, folders) if name in _added_folders or name not in sys.path]
    others = _added_folders.difference(names)
    _added_folders.update(names)
    sys.path[:] = [entry for entry in sys.path if entry not in names]
    position = next((i for i, entry in enumerate(sys.path) if entry in others), len(sys.path))
    sys.path[position:position] = names
    own = {entry.removesuffix(".py") for name in names for entry in os.listdir(name)}
    for module_name, module in list(sys.modules.items()) if others else ():
        top = module_name.partition(".")[0]
        file = vars(module).get("__file__") if top in own else None
        if (
            file
            and not is_ours(file)
            and any(file.startswith(os.path.join(other, top)) for other in others)
        ):
            del sys.modules[module_name]  # Or this folder would get the other's `common.py`.


def python_files(folder: Path) -> Iterator[Path]:
    ignored: list[Callable[[Path], bool]] = []
    for parent, folders, names in os.walk(folder):
        if ".airflowignore" in names:
            ignored.append(_ignore_rule(Path(parent)))
        folders[:] = sorted(
            n for n in folders if n[0] != "." and not Path(parent, n, "pyvenv.cfg").exists()
        )
        for file in (
            Path(parent, name) for name in sorted(names) if name.endswith(".py") and name[0] != "."
        ):
            if not any(rule(file) for rule in ignored):
                yield file


def dag_files(folder: Path) -> Iterator[tuple[Path, bytes]]:
    """As in Airflow, a file that does not speak of DAGs is not run: it may be some other script."""
    for file in python_files(folder):
        text = b"airflow dag"  # If it cannot be read, loading it will say why.
        with suppress(OSError):
            text = file.read_bytes()
        if b"dag" in text.lower() and re.search(b"airflow|asyncflow", text, re.IGNORECASE):
            yield file, text


def _ignore_rule(folder: Path) -> Callable[[Path], bool]:
    """Airflow 2 reads each line as a regular expression, and 3 as a glob. Either match ignores."""
    lines = (folder / ".airflowignore").read_text("utf-8-sig").splitlines()
    patterns = list(filter(None, (line.partition("#")[0].strip() for line in lines)))

    def matches(pattern: str, path: Path) -> bool:
        parts = (*path.parts, path.as_posix(), *(parent.as_posix() for parent in path.parents[:-1]))
        if any(fnmatch(part, pattern.strip("/").removeprefix("**/")) for part in parts):
            return True
        try:
            return bool(re.search(pattern, path.as_posix()))
        except re.error:
            return False

    return lambda file: (
        file.is_relative_to(folder) and any(matches(p, file.relative_to(folder)) for p in patterns)
    )
