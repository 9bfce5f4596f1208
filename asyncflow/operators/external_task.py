"""Waiting for the tasks of another DAG."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import (
    AirflowSkipException,
    ArgumentError,
    AsyncflowError,
    DagNotFound,
    TaskNotFound,
)
from asyncflow.core.states import DagRunState, TaskInstanceState
from asyncflow.core.wording import listing
from asyncflow.operators.base import EmptyOperator, by_dialect
from asyncflow.operators.other_dags import state_list
from asyncflow.operators.sensors import BuiltInSensor
from asyncflow.runtime.calls import call_blocking
from asyncflow.runtime.context import Context, date_in
from asyncflow.runtime.other_runs import other_runs
from asyncflow.runtime.signatures import signature_of


class ExternalTaskSensor(BuiltInSensor):
    """Waits for tasks, a group or a whole run of another DAG. The other run's events wake it."""

    template_fields: Sequence[str] = [  # A list, since subclasses add lists to it.
        "external_dag_id",
        "external_task_id",
        "external_task_ids",
        "external_task_group_id",
    ]
    ui_color = "#4db7db"

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str | None = None,
        external_task_ids: Collection[str] | None = None,
        external_task_group_id: str | None = None,
        allowed_states: Iterable[str] | None = None,
        skipped_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        execution_delta: timedelta | None = None,
        execution_date_fn: Callable[..., Any] | None = None,
        check_existence: bool = False,
        poll_interval: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        targets = sum(map(bool, (external_task_id, external_task_ids, external_task_group_id)))
        if targets > 1:
            raise ArgumentError(
                "Give one of external_task_id, external_task_ids and external_task_group_id."
            )
        if execution_delta is not None and execution_date_fn is not None:
            raise ArgumentError("Give execution_delta or execution_date_fn, not both.")
        kind = self._task_state if targets else DagRunState
        self.allowed_states = state_list("allowed_states", allowed_states or ["success"], kind)
        self.skipped_states = state_list("skipped_states", skipped_states, kind)
        self.failed_states = state_list("failed_states", failed_states, kind)
        every = [*self.allowed_states, *self.skipped_states, *self.failed_states]
        if len(set(every)) < len(every):
            raise ArgumentError(
                "A state can be in only one of allowed_states, skipped_states and failed_states."
            )
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        self.external_task_ids = [external_task_id] if external_task_id else external_task_ids
        self.external_task_group_id = external_task_group_id
        self.execution_delta = execution_delta
        self.execution_date_fn = execution_date_fn
        self.check_existence = check_existence
        self.poll_interval = poll_interval or self.dag_dialect.poll_interval or self.poke_interval

    def _task_state(self, state: str | None) -> Any:
        is_as_given = state is None or state in self.dag_dialect.unreached_states
        return state if is_as_given else TaskInstanceState(str(state))

    def _dates(self, context: Context) -> list[datetime]:
        date = date_in(context)
        if not self.execution_date_fn:
            return [date - self.execution_delta if self.execution_delta else date]
        keywords = signature_of(self.execution_date_fn).keywords(
            [date], {}, context | {"context": context}, False
        )
        found = call_blocking(self.execution_date_fn, date, **keywords)
        return [to_utc(each) for each in (found if isinstance(found, list) else [found])]

    def _task_ids(self) -> Sequence[str | None]:
        named = list(self.external_task_ids or filter(None, [self.external_task_id]))
        if self.check_existence or self.external_task_group_id:
            dag = other_runs().dag(self.external_dag_id)
            if group_id := self.external_task_group_id:
                if not dag.has_task_group(group_id):
                    raise TaskNotFound(f"The DAG `{dag.dag_id}` has no group `{group_id}`.")
                named = [task.task_id for task in dag.task_group_dict[group_id]]
            for name in named:
                dag.get_task(name)
        return named or [None]

    def poke(self, context: Context) -> bool:
        runs, dag_id, dates = other_runs(), self.external_dag_id, self._dates(context)
        try:
            task_ids = self._task_ids()
        except DagNotFound:  # Its first run will say what the group holds.
            if self.check_existence:
                raise
            task_ids = [None]
        runs.watch(dag_id, dates, {None, *task_ids})
        if self.external_task_group_id and task_ids == [None]:
            return False
        seen: set[str | None] = set()
        for date in dates:
            run_id = runs.run_id_at(dag_id, date)
            for task_id in task_ids:
                seen |= (run_id and runs.states(dag_id, run_id, task_id)) or {"unknown"}
        what = f"{listing(filter(None, task_ids)) or 'the run'} of `{dag_id}`"
        for state in seen.intersection(self.failed_states):
            raise (AirflowSkipException if self.soft_fail else AsyncflowError)(f"{what} is {state}")
        for state in seen.intersection(self.skipped_states):
            raise AirflowSkipException(f"{what} is {state}")
        if not context["task_reschedule_count"]:
            self.log.info(
                "Waiting for %s at %s.", what, ", ".join(date.isoformat() for date in dates)
            )
        return seen <= set(self.allowed_states)

    def interval_after(self, pokes: int, context: Context) -> float:
        """Poll only if events cannot wake it: it cannot pause, or a user's code decides."""
        own_poke = type(self).poke is not ExternalTaskSensor.poke
        needs_timer = own_poke or self.execution_date_fn or not self._may_pause()
        return super().interval_after(pokes, context) if needs_timer else self.timeout


class ExternalTaskMarker(EmptyOperator):
    """Clearing it also clears a task of another DAG, and what follows that. It does no work."""

    template_fields: Sequence[str] = by_dialect(
        ["external_dag_id", "external_task_id", "logical_date"]
    )
    ui_color = ExternalTaskSensor.ui_color

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str,
        logical_date: datetime | str | None = None,
        execution_date: datetime | str | None = None,
        recursion_depth: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        date = logical_date or execution_date
        self.logical_date = date.isoformat() if isinstance(date, datetime) else date
        self.recursion_depth = recursion_depth

    @property
    def execution_date(self) -> str:
        """Airflow 2's name for `logical_date`, with its default."""
        return self.logical_date or "{{ logical_date.isoformat() }}"

    @execution_date.setter
    def execution_date(self, date: str) -> None:
        self.logical_date = date

    @property
    def marked_task(self) -> tuple[str, str, str, int]:  # type: ignore[override]
        date = self.logical_date or ""
        return self.external_dag_id, self.external_task_id, date, self.recursion_depth
