"""Those of Airflow's models that an engine can answer for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Enum
from typing import Any, NoReturn

from asyncflow.compat.standins.database import Table, refuse
from asyncflow.compat.standins.xcom_backend import Serializing
from asyncflow.core.dates import to_utc
from asyncflow.core.errors import DagRunAlreadyExists
from asyncflow.graph.arguments import as_list
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime import dag_run, task_instance
from asyncflow.runtime.calls import block_on
from asyncflow.runtime.context import get_current_context
from asyncflow.runtime.dag_run import find_runs
from asyncflow.runtime.other_runs import other_runs


class _StandsFor(Table):
    """Such a class is for annotations, `isinstance` and mocks. The engine makes the objects."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__mro__[1])

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"Making a {cls.__name__}")


class TaskInstance(task_instance.TaskInstance, metaclass=_StandsFor):
    """Triggers, which have no `ti`, call its static methods."""


class DagRun(dag_run.DagRun, metaclass=_StandsFor):
    @classmethod
    def find(
        cls,
        dag_id: str | Iterable[str] | None = None,
        run_id: str | Iterable[str] | None = None,
        execution_date: datetime | Iterable[datetime] | None = None,
        state: str | None = None,
        external_trigger: bool | None = None,
        no_backfills: bool = False,
        run_type: str | None = None,
        session: object = None,
        execution_start_date: datetime | None = None,
        execution_end_date: datetime | None = None,
        *,
        logical_date: datetime | Iterable[datetime] | None = None,
        logical_start_date: datetime | None = None,
        logical_end_date: datetime | None = None,
    ) -> list[dag_run.DagRun]:
        """The runs that the current task's engine knows, in the order of their logical dates."""
        ids, dates = as_list(run_id), [*map(to_utc, as_list(logical_date or execution_date))]
        first = to_utc(logical_start_date or execution_start_date)
        last = to_utc(logical_end_date or execution_end_date)

        def matches(run: dag_run.DagRun) -> bool:
            date = run.logical_date or run.run_after
            return (
                (not ids or run.run_id in ids)
                and (not dates or date in dates)
                and (first or date) <= date <= (last or date)
                and run_type in (None, run.run_type)
                and external_trigger in (None, run.external_trigger)
                and not (no_backfills and run.is_backfill)
                and state in (None, run.state)
            )

        return list(filter(matches, find_runs(as_list(dag_id))))


class BaseXCom(Serializing, metaclass=Table):
    @staticmethod
    def get_value(*, ti_key: Any, key: str | None = None, session: object = None) -> Any:
        dag_id, task_id, run_id, _, index = ti_key
        return BaseXCom.get_one(None, key, task_id, dag_id, run_id=run_id, map_index=index)

    @staticmethod
    def get_one(
        execution_date: datetime | None = None,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        include_prior_dates: bool = False,
        session: object = None,
        *,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        ti = get_current_context()["ti"]
        if execution_date and not (
            run_id := other_runs().run_id_at(dag_id or ti.dag_id, execution_date)
        ):
            return None
        return ti.xcom_pull(
            task_id,
            dag_id,
            key or RETURN_KEY,
            include_prior_dates,
            map_indexes=map_index,
            run_id=run_id,
        )


def trigger_dag(
    dag_id: str,
    run_id: str | None = None,
    conf: Mapping[str, Any] | str | None = None,
    execution_date: datetime | None = None,
    replace_microseconds: bool = True,
    *,
    logical_date: datetime | None = None,
    **ignored: Any,
) -> dag_run.DagRun:
    """For a `def` task."""
    import json

    runs, date = other_runs(), to_utc(logical_date or execution_date)
    date = date.replace(microsecond=0) if date and replace_microseconds else date
    if run_id and runs.states(dag_id, run_id, None):
        raise DagRunAlreadyExists(f"`{dag_id}` already has the run {run_id}.")
    values = json.loads(conf) if isinstance(conf, str) else conf
    info = block_on(runs.start(runs.dag(dag_id), conf=values, run_id=run_id, logical_date=date))
    return dag_run.DagRun(get_current_context().backend, info)


class Client:
    """`airflow.api.client.local_client.Client`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """There is no server to address."""

    trigger_dag = staticmethod(trigger_dag)


DagRunTriggeredByType = Enum(  # type: ignore[misc]
    "DagRunTriggeredByType",
    {
        name.upper(): name
        for name in ("cli", "operator", "rest_api", "ui", "test", "timetable", "asset", "backfill")
    },
)
