"""Installing providers without Airflow, which they all ask for."""

import re
import sys
import sysconfig
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from asyncflow.compat import installer, placeholders
from asyncflow.compat.folders import dag_files
from asyncflow.compat.placeholders import AIRFLOW, MARK, STANDARD, release_of
from asyncflow.compat.providers import PREFIX
from asyncflow.compat.versions import stated_version
from asyncflow.core.errors import ArgumentError, AsyncflowError
from asyncflow.store.database import home

_CAPS_FOR_AIRFLOW_2 = {
    "pandas": "2.2",  # Later ones cannot use SQLAlchemy 1.4.
    "numpy": "2",  # Up to 2.1.1, pandas accepts a later one and then fails to import.
    "pyarrow": "26",  # Later ones need NumPy 2 without declaring it.
}
_PANDAS_IS_KEPT = (
    "The providers are installed, but pandas could not be brought below 2.2. "
    "With a later one, `get_pandas_df` and `to_sql` fail on SQLAlchemy 1.4."
)


def _real_airflow() -> tuple[str, str] | None:
    """Its package and release. Airflow 3's command is in the first of these."""
    found = ((name, release_of(name)) for name in (f"{AIRFLOW}-core", AIRFLOW))
    return next(((name, each) for name, each in found if each and MARK not in each), None)


def version_for(given: int | None, dags: Path) -> tuple[int, str]:
    """The Airflow to install for, and why. The files are only read, as they may not load yet."""
    if version := stated_version(given):
        return version, "as asked"
    if real := _real_airflow():
        return int(real[1][0]), "which is installed"
    if version := placeholders.placeholder_version():
        return version, "as before"
    imports = rb"(?m)^\s*(?:from|import) airflow\b(\.sdk)?"
    found = {each for _, text in dag_files(dags) for each in re.findall(imports, text)}
    if not found:
        return 3, f"as {dags} has no Airflow files to go by"
    return 3 if b".sdk" in found else 2, f"by the imports in {dags}"


def install_providers(names: Sequence[str], version: int, wheels: Path | None = None) -> int:
    """As that Airflow would take them. Returns the installer's exit code.

    The placeholders stay in the folder `wheels`, to which `pip freeze` then refers.
    """
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w,.-]+\])?([<>=!~][\w.*<>=!~,]+)?", name):
            raise ArgumentError(f"{name!r} is no provider, such as postgres or amazon==9.39.0.")
    wanted = [PREFIX + name.removeprefix(PREFIX) for name in names]
    # Those that are there must fit the version too.
    present = [
        each.dist.name for each in entry_points(group="apache_airflow_provider") if each.dist
    ]
    if real := _real_airflow():
        if int(real[1][0]) != version:
            raise ArgumentError(f"Airflow {real[1]} is installed here, not Airflow {version}.")
        return installer.install(["==".join(real), *wanted])
    command = Path(sysconfig.get_path("scripts"), "airflow")
    if command.exists() and placeholders.COMMAND.encode() not in command.read_bytes():
        raise AsyncflowError(f"{command} is not ours, and would be overwritten. Move it away.")
    folder = (wheels or home() / "wheels").absolute()
    try:
        # Named every time, or else a provider that asks for a later Airflow would get the real one.
        files = [placeholders.airflow_wheel(folder, version)]
        if MARK in (release_of(STANDARD) or MARK):
            files.append(placeholders.standard_wheel(folder))
    except OSError as error:
        raise AsyncflowError(f"{folder} cannot be written: {error.strerror}.") from None
    code = installer.install(requirements := [*map(str, files), *present, *wanted])
    if code or version != 2 or not release_of("pandas"):  # A provider may just have brought it.
        return code
    caps = [
        f"{name}<{cap}; python_version < '3.13'"  # Python 3.13 has no such pandas.
        for name, cap in _CAPS_FOR_AIRFLOW_2.items()
        if release_of(name)
    ]
    # The project's constraints may hold later ones, as they could on Airflow.
    if installer.install([*requirements, *caps]):
        print(_PANDAS_IS_KEPT, file=sys.stderr)
    return 0
