"""What a move from Airflow would meet in a project, found without running a task."""

import os
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from asyncflow.compat import policies
from asyncflow.compat.checking.definitions import findings_in_dag
from asyncflow.compat.checking.findings import Finding
from asyncflow.compat.checking.sources import findings_in_source
from asyncflow.compat.folders import dag_files, python_files, side_folders
from asyncflow.compat.loader import existing_source, load_path
from asyncflow.compat.secrets_backend import require_backend
from asyncflow.compat.settings.support import checked_names, is_changed, unsupported
from asyncflow.core.errors import DagLoadError, DagWarning, Location
from asyncflow.graph import scope
from asyncflow.graph.dag import DAG
from asyncflow.runtime.configuration import (
    AirflowConfigException,
    config_path,
    import_setting,
    option,
    parallelism,
)


class Report(NamedTuple):
    files: dict[str, bool]
    """Whether each DAG file loads."""
    dags: dict[str, DAG]
    findings: list[Finding]

    @property
    def providers(self) -> list[str]:
        """Those to install."""
        return sorted({each.provider for each in self.findings if each.provider})

    @property
    def ok(self) -> bool:
        return all(each.kind == "differs" for each in self.findings)


def check_dags(
    path: str | os.PathLike[str],
    *,
    airflow_version: int | None = None,
    store: str | os.PathLike[str] | None = None,
    ignore_settings: Collection[str] = (),
) -> Report:
    """Loads as the command does, and reads the project's other modules without running them."""
    source, ignored = existing_source(path), checked_names(ignore_settings)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DagWarning)
        token = scope.is_checking.set(True)
        try:
            found = load_path(path, airflow_version, store, stands_in=True)
            dags, errors = dict(found), found.errors
        except DagLoadError as error:
            dags, errors = {}, {str(source): error}
        finally:
            scope.is_checking.reset(token)
        findings = [
            Finding("differs", Location(each.filename, each.lineno), str(each.message))
            for each in caught
            if each.category is DagWarning
        ]
        folders = [source, *side_folders()] if source.is_dir() else []
        modules = [file for folder in folders for file in python_files(folder, airflow_version)]
        for file in dict.fromkeys(modules if folders else [source]):
            findings += findings_in_source(file)
    explained = {each.location for each in findings if each.kind != "differs"}
    findings += [
        Finding("error", error.location, error.message)
        for error in errors.values()
        if error.location not in explained
    ]
    findings += [finding for dag in dags.values() for finding in findings_in_dag(dag)]
    if any(dag.dialect.is_airflow for dag in dags.values()):
        findings += [
            Finding(
                "unsupported" if e.changes_results else "differs", Location(str(source)), e.message
            )
            for e in unsupported(ignored)
        ]
        findings += [
            Finding("unsupported", Location(str(source)), f"A package's `{name}` is never applied.")
            for name in policies.UNSUPPORTED
            if any(map(policies.may_act, policies.offered_by_packages(name)))
        ]
        findings += _unread_settings(source if source.is_dir() else source.parent)
        try:
            parallelism()
            require_backend()
            if is_changed("core", "xcom_backend"):
                import_setting(option("core", "xcom_backend") or "")
        except AirflowConfigException as error:
            findings.append(Finding("error", Location(str(source)), str(error)))
    files = (
        [str(file) for file, _ in dag_files(source, airflow_version)] if folders else [str(source)]
    )
    return Report(
        {file: file not in errors for file in files},
        dags,
        sorted(dict.fromkeys(findings), key=lambda f: (f.location.file, f.location.line or 0)),
    )


def _unread_settings(folder: Path) -> Iterator[Finding]:
    for file in folder / "airflow.cfg", folder.parent / "airflow.cfg":
        if file.is_file() and not os.path.exists(config_path()):
            advice = "Its settings are not read. Set AIRFLOW_CONFIG to this file."
            yield Finding("differs", Location(str(file)), advice)
