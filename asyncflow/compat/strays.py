"""What stands behind `stray_paths`. What cannot work imports, and says why when it is used."""

import json
import logging
import os
from datetime import datetime, timedelta
from enum import Enum
from pathlib import Path
from socket import getfqdn, gethostbyname
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from asyncflow.compat import database
from asyncflow.compat.folders import dag_files
from asyncflow.compat.stray_paths import NEED_THE_DATABASE
from asyncflow.core.dates import to_utc
from asyncflow.core.errors import AirflowFailException, ArgumentError
from asyncflow.graph import scope
from asyncflow.graph.cron import Cron
from asyncflow.graph.dag import DAG
from asyncflow.graph.group import TaskGroup
from asyncflow.operators.decorators import task as python_task
from asyncflow.runtime.dag_run import DagRun, find_runs

__all__ = ["TemporaryDirectory", "json", "logging", "python_task"]

AIRFLOW_V_3_0_PLUS = AIRFLOW_V_3_1_PLUS = AIRFLOW_V_3_2_PLUS = True
"""In keeping with `airflow.__version__`."""
AUTO = "auto"
ScheduleInterval = str | timedelta | None
Resources = SimpleNamespace
"""Only other executors would read a task's `resources`."""
DagRunTriggeredByType = Enum(  # type: ignore[misc]
    "DagRunTriggeredByType",
    {
        name.upper(): name
        for name in ("cli", "operator", "rest_api", "ui", "test", "timetable", "asset", "backfill")
    },
)
get_hostname = getfqdn


def _unusable(name: str, advice: str | None = None) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        if advice is None:
            database.refuse(name)
        raise AirflowFailException(f"asyncflow has no working `{name}`. {advice}")

    return (type if advice else database.Table)(name, (), {"__init__": refuse})


globals().update({n: _unusable(n) for names in NEED_THE_DATABASE.values() for n in names.split()})
SubprocessHook = _unusable("SubprocessHook", "Use BashOperator, or the module `subprocess`.")
AirflowJsonEncoder, XComDecoder, XComEncoder = (
    _unusable(name, "Airflow's own JSON forms are not there. Use the module `json`.")
    for name in ("AirflowJsonEncoder", "XComDecoder", "XComEncoder")
)


class SubprocessResult(NamedTuple):
    exit_code: int
    output: str


class DagContext:
    @staticmethod
    def get_current_dag() -> DAG | None:
        group = scope.current_group()
        return group.dag if group else None


class TaskGroupContext:
    @staticmethod
    def get_current_task_group(dag: DAG | None = None) -> TaskGroup | None:
        return scope.current_group(dag)


def get_last_dagrun(
    dag_id: str, session: object = None, include_externally_triggered: bool = False
) -> DagRun | None:
    runs = reversed(find_runs([dag_id]))
    return next((r for r in runs if include_externally_triggered or not r.external_trigger), None)


def date_range(
    start_date: datetime,
    end_date: datetime | None = None,
    num: int | None = None,
    delta: Any = None,
) -> list[datetime]:
    """Both ends are included. A negative `num` counts backwards."""
    if not delta:
        return []
    if end_date and (num or to_utc(end_date) < to_utc(start_date)):
        raise ArgumentError("date_range takes an end_date after its start_date, or else `num`.")
    moment: datetime = to_utc(start_date)
    cron = Cron(delta, start_date.tzinfo or to_utc(moment).tz) if isinstance(delta, str) else None  # type: ignore[arg-type]
    last, is_back = to_utc(end_date or datetime.now().astimezone()), (num or 0) < 0
    found: list[datetime] = []
    while len(found) < abs(num) if num else moment <= last:
        found.append(moment)
        if cron:
            moment = cron.before(moment) if is_back else cron.after(moment)
        else:
            moment = moment - abs(delta) if is_back else moment + abs(delta)
    return sorted(found)


def get_host_ip_address() -> str:
    return gethostbyname(getfqdn())


def list_py_file_paths(directory: str | os.PathLike[str]) -> list[str]:
    return [str(file) for file, _ in dag_files(Path(directory))]


def mkdirs(path: str, mode: int) -> None:
    os.makedirs(path, mode, exist_ok=True)
