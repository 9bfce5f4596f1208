"""A run and its task instances as a task sees them: its own, or any other that its engine knows."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from asyncflow.core.copying import isolate
from asyncflow.core.dates import to_utc
from asyncflow.core.states import DagRunState, DagRunType
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import awaitable
from asyncflow.runtime.configuration import ADDRESS_VARIABLE, option, serves_airflow
from asyncflow.runtime.environment import getenv
from asyncflow.runtime.other_runs import other_runs

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.graph.dag import DAG
    from asyncflow.graph.task import Task
    from asyncflow.runtime.backend import Backend, InstanceSummary
    from asyncflow.runtime.run_info import RunInfo


def find_runs(dag_ids: Iterable[str]) -> list[DagRun]:
    """The runs of these DAGs, or of all if none is given, ordered by logical date."""
    infos = sorted(other_runs().find(list(dag_ids)), key=lambda info: info.logical_time)
    backend: Any = current_try.get()
    return [DagRun(backend, info) for info in infos]


def actual_date(time: float | None, dag: DAG) -> datetime | None:
    """A start or an end. Airflow's are plain, so their differences print as `timedelta`s do."""
    if time is not None and dag.dialect.is_airflow:
        return datetime.fromtimestamp(time, UTC)
    return to_utc(time)


class DagRun:
    """`context["dag_run"]`. Its `conf` is the try's own copy."""

    note = triggering_user_name = None

    def __init__(self, backend: Backend, run: RunInfo) -> None:
        self._backend, self._run = backend, run
        self._is_own = (run.dag_id, run.run_id) == (backend.run.dag_id, backend.run.run_id)
        self.dag = run.dag
        self.dag_id = run.dag_id
        self.run_id = run.run_id
        self.conf = isolate(run.conf)
        self.labels, self.tenant = dict(run.labels), run.tenant or None
        self.run_type = run.run_type
        self.external_trigger = run.run_type is DagRunType.MANUAL
        self.is_backfill = run.run_type is DagRunType.BACKFILL_JOB
        self.logical_date = self.execution_date = run.logical_date if run.has_dates else None
        self.run_after = to_utc(run.due) or run.logical_date
        self.partition_key = run.partition.key if run.partition else None
        self.partition_date = to_utc(run.partition.time) if run.partition else None
        self.start_date = self.queued_at = actual_date(run.created, run.dag)

    @property
    def data_interval_start(self) -> DateTime | None:
        return self.logical_date and self._run.data_interval.start

    @property
    def data_interval_end(self) -> DateTime | None:
        return self.logical_date and self._run.data_interval.end

    @property
    def end_date(self) -> datetime | None:
        return actual_date(self._run.ended, self.dag)

    @property
    def state(self) -> DagRunState | None:
        if self._is_own:
            return self._backend.run_state()
        states = self._backend.other_runs.states(self.dag_id, self.run_id, None)
        return next((DagRunState(state) for state in states if state), None)

    def get_state(self) -> DagRunState | None:
        return self.state

    def get_dag(self) -> DAG:
        return self.dag

    def get_task_instances(
        self, state: Iterable[str | None] | str | None = None, session: object = None
    ) -> list[OtherInstance]:
        wanted, backend = [state] if isinstance(state, str) else state, self._backend
        found = (
            backend.summaries()
            if self._is_own
            else backend.other_runs.summaries(self.dag_id, self.run_id)
        )
        return [
            OtherInstance(self, each) for each in found if wanted is None or each.state in wanted
        ]

    def get_task_instance(
        self, task_id: str, session: object = None, *, map_index: int = -1
    ) -> OtherInstance | None:
        found = self.get_task_instances()
        return next(
            (each for each in found if (each.task_id, each.map_index) == (task_id, map_index)), None
        )

    def get_previous_dagrun(
        self, state: str | None = None, session: object = None
    ) -> DagRun | None:
        earlier = (
            run
            for run in find_runs([self.dag_id])[::-1]
            if run._run.logical_time < self._run.logical_time
        )
        return next((run for run in earlier if state in (None, run.state)), None)

    aget_state, aget_previous_dagrun = awaitable(get_state), awaitable(get_previous_dagrun)
    aget_task_instance = awaitable(get_task_instance)
    aget_task_instances = awaitable(get_task_instances)

    def __repr__(self) -> str:
        return f"<DagRun: {self.dag_id} {self.run_id} [{self.state}]>"


class OtherInstance:
    """A task instance as it stood when it was asked for."""

    def __init__(self, run: DagRun, summary: InstanceSummary) -> None:
        self.dag_run, self.dag_id, self.run_id = run, run.dag_id, run.run_id
        self.logical_date = self.execution_date = run.logical_date
        self.task_id, self.map_index, self.state = summary.task_id, summary.map_index, summary.state
        self.try_number, self._times = summary.try_number, (summary.started, summary.ended)

    @property
    def start_date(self) -> datetime | None:
        return actual_date(self._times[0], self.dag_run.dag)

    @property
    def end_date(self) -> datetime | None:
        return actual_date(self._times[1], self.dag_run.dag)

    @property
    def duration(self) -> float | None:
        started, ended = self._times
        return ended - started if started and ended else None

    @property
    def task(self) -> Task:
        return self.dag_run.dag.get_task(self.task_id)

    @property
    def operator(self) -> str:
        return self.task.task_type

    @property
    def log_url(self) -> str:
        return log_url_of(self)

    def current_state(self, session: object = None) -> str | None:
        return self.state

    def xcom_pull(self, /, task_ids: Any = None, key: str = RETURN_KEY, **options: Any) -> Any:
        ti = self.dag_run._backend.context["ti"]
        return ti.xcom_pull(
            task_ids or self.task_id, self.dag_id, key, run_id=self.run_id, **options
        )

    axcom_pull = awaitable(xcom_pull)

    def __repr__(self) -> str:
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id} [{self.state}]>"


def log_url_of(ti: Any) -> str:
    """The instance's address on the web page. With no page, a URI that only names the try."""
    from urllib.parse import quote, urlencode

    served = getenv(ADDRESS_VARIABLE)
    given = (option(section, "base_url") for section in ("api", "webserver") if serves_airflow())
    # Ignore the default, which is in every airflow.cfg that Airflow writes.
    named = next((url for url in given if url and url != "http://localhost:8080"), None)
    if not (base := named or served):
        return f"asyncflow:{ti.dag_id}/{ti.run_id}/{ti.task_id}/{ti.try_number}"
    index = {"index": ti.map_index} if ti.map_index >= 0 else {}
    query = urlencode({"run": ti.run_id, "task": ti.task_id, **index})
    return f"{base.rstrip('/')}/dags/{quote(ti.dag_id)}?{query}"


def runs_among(
    dag_id: str, logical_dates: Iterable[datetime] | None, run_ids: Iterable[str] | None
) -> list[DagRun]:
    dates, ids = [*map(to_utc, logical_dates or ())], [*(run_ids or ())]
    runs = (run for run in find_runs([dag_id]) if not dates or run.logical_date in dates)
    return [run for run in runs if not ids or run.run_id in ids]


def task_states(
    dag_id: str,
    map_index: int | None = None,
    task_ids: list[str] | None = None,
    *,
    logical_dates: list[datetime] | None = None,
    run_ids: list[str] | None = None,
) -> dict[str, Any]:
    """By run, and then by task id. That of a mapped instance ends in `_` and its index."""
    if logical_dates or not run_ids:
        run_ids = [run.run_id for run in runs_among(dag_id, logical_dates, run_ids)]
    found: dict[str, Any] = {}
    for run_id in run_ids:
        for each in other_runs().summaries(dag_id, run_id):
            if map_index in (None, each.map_index) and (not task_ids or each.task_id in task_ids):
                suffix = f"_{each.map_index}" if each.map_index >= 0 else ""
                found.setdefault(run_id, {})[each.task_id + suffix] = each.state
    return found
