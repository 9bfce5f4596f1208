"""`DagBag`, over `load_dags` or the current task's engine."""

from __future__ import annotations

import os
import time
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from asyncflow.compat import template_files
from asyncflow.compat.loader import load_dags
from asyncflow.compat.standins.configuration import conf
from asyncflow.core.errors import DagLoadError, DagNotFound
from asyncflow.core.wording import describe
from asyncflow.graph.dag import DAG
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.secrets import mask


class DagBag:
    def __init__(
        self,
        dag_folder: str | os.PathLike[str] | None = None,
        include_examples: bool = False,
        safe_mode: bool = True,
        read_dags_from_db: bool = False,
        *,
        collect_dags: bool = True,
        **ignored: Any,
    ) -> None:
        self.dag_folder = dag_folder or conf.get("core", "dags_folder")
        self.dags: dict[str, DAG] = {}
        self.import_errors: dict[str, str] = {}
        self.dagbag_stats: list[SimpleNamespace] = []
        self._backend = None if dag_folder else current_try.get()
        if self._backend:
            self.dags = dict(self._backend.other_runs.dags())
        elif collect_dags:
            self.collect_dags()

    def collect_dags(self, dag_folder: Any = None, **ignored: Any) -> None:
        if os.path.isdir(path := dag_folder or self.dag_folder) or os.path.isfile(path):
            self.process_file(path)

    def process_file(self, filepath: Any, **ignored: Any) -> list[DAG]:
        began = time.monotonic()
        try:
            found = load_dags(filepath, store=_usual_store())
            dags, errors = dict(found), found.errors
        except DagLoadError as error:
            dags, errors = {}, {os.fspath(filepath): error}
        for dag in dags.values():
            template_files.resolve(dag)
        self.dags |= dags
        self.import_errors |= {path: _text_of(error) for path, error in errors.items()}
        duration = timedelta(seconds=time.monotonic() - began)
        self.dagbag_stats.append(
            SimpleNamespace(
                file=os.fspath(filepath),
                duration=duration,
                dag_num=len(dags),
                task_num=sum(len(dag.tasks) for dag in dags.values()),
                dags=str(list(dags)),
            )
        )
        return list(dags.values())

    def bag_dag(self, dag: DAG, root_dag: object = None) -> None:
        check_cycle(dag)
        self.dags[dag.dag_id] = dag

    def get_dag(self, dag_id: str, session: object = None) -> DAG | None:
        if dag_id in self.dags or self._backend is None:
            return self.dags.get(dag_id)
        try:
            return self._backend.other_runs.dag(dag_id)
        except DagNotFound:
            return None

    @property
    def dag_ids(self) -> list[str]:
        return list(self.dags)

    def size(self) -> int:
        return len(self.dags)


def _text_of(error: Exception) -> str:
    """Projects' tests look for Python's own words, which ours replace for Airflow's modules."""
    cause = error.__cause__
    is_reworded = isinstance(cause, ImportError) and str(cause) not in str(error)
    return f"{error}\n{mask(describe(cause))}" if cause and is_reworded else str(error)


def _usual_store() -> str | os.PathLike[str] | None:
    """That of the command, as Airflow's bag reads its database. A task has its engine's."""
    from asyncflow.store.database import default_location, is_absent

    return None if current_try.get() or is_absent(store := default_location()) else store


def check_cycle(dag: DAG) -> None:
    dag.plan
