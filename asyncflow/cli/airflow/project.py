"""The DAGs that a verb is about, and the dates that it is given."""

from datetime import datetime
from pathlib import Path

from asyncflow.cli.finding import airflow_version_of, existing_store
from asyncflow.compat.served import Project, find_project
from asyncflow.compat.standins import timezone
from asyncflow.compat.versions import stated_version
from asyncflow.core.errors import AsyncflowError
from asyncflow.scheduler.stored import described_in
from asyncflow.store.history import runs_between
from asyncflow.store.store import Store


def project_of(subdir: str | None, dag_id: str | None = None) -> Project:
    """A DAG that has been served keeps the dialect that it had then."""
    with existing_store(None) as store:
        project = find_project(store, subdir and str(Path(subdir).expanduser()))
        served = described_in(store).get(dag_id) if dag_id else None
    had = airflow_version_of(served[1].dialect) if served else None
    return project._replace(airflow_version=stated_version() or project.airflow_version or had)


def parse_date(text: str) -> datetime:
    """Without an offset, it is in the setting `default_timezone`."""
    try:
        if isinstance(date := timezone.parse(text), datetime):
            return date
    except (ValueError, OverflowError):
        pass
    raise AsyncflowError(f"{text!r} is no date, such as 2024-03-04 or 2024-03-04T05:00:00+09:00.")


def run_id_at(store: Store, dag_id: str, date: datetime) -> str | None:
    moment = date.timestamp()
    return next((run.run_id for run in runs_between(store, dag_id, moment, moment + 1e-6, 1)), None)
