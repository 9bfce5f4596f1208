"""Empty packages of Airflow's names, which answer the providers that ask for them.

The placeholder for `apache-airflow` requires what Airflow would, and has the `airflow` command.
"""

import zipfile
import zlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from asyncflow.compat.providers import PREFIX
from asyncflow.compat.versions import RELEASES

AIRFLOW, STANDARD = "apache-airflow", f"{PREFIX}standard"
COMMAND = "asyncflow.cli.airflow"
MARK = "+asyncflow"
_TAKEN_FOR_GRANTED = """attrs deprecated dill packaging python-slugify pytz requests setproctitle
    tabulate tenacity"""
_WITH_AIRFLOW_2 = "common-compat common-io common-sql ftp http imap smtp sqlite"
_NEEDS = {
    # SQLAlchemy 2 has no autocommit, and drops an insert that relies on it without a word.
    2: ["sqlalchemy>=1.4.36,<2", *(PREFIX + name for name in _WITH_AIRFLOW_2.split())],
    3: ["sqlalchemy>=2"],
}


def release_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def placeholder_version() -> int | None:
    """The Airflow that providers were installed for. Early placeholders had no digest or choice."""
    release = release_of(AIRFLOW) or ""
    return int(release[0]) if f"{MARK}." in release else None


def airflow_wheel(folder: Path, version: int) -> Path:
    needs = [*_TAKEN_FOR_GRANTED.split(), *_NEEDS[version]]
    scripts = ["[console_scripts]", f"airflow = {COMMAND}:main"]
    return _wheel(folder, AIRFLOW, RELEASES[version], needs, scripts)


def standard_wheel(folder: Path) -> Path:
    return _wheel(folder, STANDARD, "1.22.1", [], [])


def _wheel(
    folder: Path, name: str, release: str, needs: Sequence[str], scripts: Sequence[str]
) -> Path:
    # An installer keeps a version that it has, and with it the path that `pip freeze` gives.
    version = f"{release}{MARK}.x{zlib.crc32(repr([str(folder), needs, scripts]).encode()):08x}"
    stem = f"{name.replace('-', '_')}-{version}"
    facts = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    facts += ["Summary: An empty placeholder, as asyncflow stands in for this package."]
    files = {
        "METADATA": [*facts, *(f"Requires-Dist: {need}" for need in needs)],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": [*scripts],
    }
    files["RECORD"] = [f"{stem}.dist-info/{file},," for file in (*files, "RECORD")]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file, lines in files.items():
            # With no time of writing, as a freeze holds the wheel's hash.
            entry = zipfile.ZipInfo(f"{stem}.dist-info/{file}")
            wheel.writestr(entry, "\n".join(lines) + "\n")
    return path
