"""A folder of DAG files: which of its files to load, and importing its other modules."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from asyncflow.compat.ignoring import Rule, is_ignored, rules_in
from asyncflow.core.errors import DefinitionError
from asyncflow.graph.source import is_ours
from asyncflow.runtime.configuration import option, option_in_environment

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
        if folder.name == "plugins" or str(folder) == option("core", "plugins_folder")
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
    # The file in ~/airflow may be that of some other project.
    is_own = "AIRFLOW_HOME" in os.environ or "AIRFLOW_CONFIG" in os.environ
    is_own |= folder.is_relative_to(option("core", "dags_folder") or os.devnull)
    named = option if is_own else option_in_environment
    others += [Path(n) for key in ("plugins_folder", "dags_folder") if (n := named("core", key))]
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


def _walk(folder: Path, airflow_version: int | None) -> Iterator[Path]:
    """Links to folders are followed, and a file that two paths lead to comes once."""
    rules: list[Rule] = []
    seen: set[Path] = set()
    above = {folder: [folder.resolve()]}
    for top, folders, names in os.walk(folder, followlinks=True):
        parent = Path(top)
        way = above.pop(parent)
        if ".airflowignore" in names:
            rules += rules_in(parent, folder, airflow_version)
        for name in folders:
            child = parent / name
            if name[0] == "." or os.path.exists(child / "pyvenv.cfg") or is_ignored(child, rules):
                continue
            real = child.resolve()
            if not any(each.is_relative_to(real) for each in way):
                above[child] = [*way, real]
        folders[:] = sorted(name for name in folders if parent / name in above)
        for name in sorted(n for n in names if n.endswith((".py", ".zip")) and n[0] != "."):
            if way[-1] / name not in seen and not is_ignored(parent / name, rules):
                seen.add(way[-1] / name)
                yield parent / name


def python_files(folder: Path, airflow_version: int | None) -> Iterator[Path]:
    return (file for file in _walk(folder, airflow_version) if file.suffix == ".py")


def dag_files(folder: Path, airflow_version: int | None = None) -> Iterator[tuple[Path, bytes]]:
    for file in _walk(folder, airflow_version):
        try:
            text = file.read_bytes()
            is_wanted = bool(dag_files_in_zip(text)) if file.suffix == ".zip" else has_dags(text)
        except (OSError, DefinitionError):
            text, is_wanted = b"", True  # Loading it will say why.
        if is_wanted:
            yield file, text


def has_dags(text: bytes) -> bool:
    """As in Airflow, a file that does not speak of DAGs is not run: it may be some other script."""
    return b"dag" in text.lower() and bool(re.search(b"airflow|asyncflow", text, re.IGNORECASE))


def dag_files_in_zip(data: bytes) -> dict[str, bytes]:
    from asyncflow.compat.archives import top_files

    return {name: text for name, text in top_files(data).items() if has_dags(text)}
