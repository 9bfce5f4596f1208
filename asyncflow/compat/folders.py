"""A folder of DAG files: which of its files to load, and importing its other modules."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

_added_folders: set[str] = set()


def make_importable(folder: Path) -> None:
    """It goes after the installed packages, as in Airflow, but before earlier DAG folders."""
    name = str(folder)
    if name in sys.path and name not in _added_folders:
        return
    others = _added_folders - {name}
    _added_folders.add(name)
    sys.path[:] = [entry for entry in sys.path if entry != name]
    sys.path.insert(
        next((i for i, entry in enumerate(sys.path) if entry in others), len(sys.path)), name
    )
    own = {entry.removesuffix(".py") for entry in os.listdir(folder)}
    for module_name, module in list(sys.modules.items()) if others else ():
        top = module_name.partition(".")[0]
        file = vars(module).get("__file__") if top in own else None
        if file and any(file.startswith(os.path.join(other, top)) for other in others):
            del sys.modules[module_name]  # Or this folder would get the other's `common.py`.


def dag_files(folder: Path) -> Iterator[tuple[Path, bytes]]:
    """As in Airflow, a file that does not speak of DAGs is not run: it may be some other script."""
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
            if any(rule(file) for rule in ignored):
                continue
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
