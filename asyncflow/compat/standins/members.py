"""Members of Airflow's classes that ours have only once Airflow's names are installed.

Few are properties, since a subclass or an object may have an attribute of the same name.
"""

import os
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from getpass import getuser
from types import MethodType, SimpleNamespace
from typing import Any, TypeVar

from asyncflow.compat import template_files
from asyncflow.compat.standins import leniency
from asyncflow.compat.standins.absent import AbsentMember
from asyncflow.compat.standins.dialects import AIRFLOW_2, dialect_now
from asyncflow.compat.standins.mapped import PartialKwargs
from asyncflow.core.dates import to_utc
from asyncflow.core.dialect import Dialect
from asyncflow.core.states import FAILED, SUCCESS
from asyncflow.graph.dag import DAG
from asyncflow.graph.expansion import KeywordsExpansion
from asyncflow.graph.group import TaskGroup
from asyncflow.graph.options import TaskOptions
from asyncflow.graph.periodic import _Periodic
from asyncflow.graph.task import Task
from asyncflow.graph.timetables import DataInterval
from asyncflow.operators.base import EmptyOperator
from asyncflow.operators.branch import SkipMixin
from asyncflow.operators.decorators import DecoratedOperator
from asyncflow.operators.mapped import MappedOperator, PartialOperator
from asyncflow.operators.sensors import BaseSensorOperator
from asyncflow.runtime.dag_run import DagRun, find_runs, runs_among
from asyncflow.runtime.log import task_logger
from asyncflow.runtime.other_runs import other_runs
from asyncflow.runtime.task_instance import TaskInstance

T = TypeVar("T", bound=type)


class computed:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._function(instance)


def _added_to(target: type) -> Callable[[T], T]:
    def add(members: T) -> T:
        for name, member in vars(members).items():
            if not name.startswith("__"):
                setattr(target, name, member)
        return members

    return add


def _nothing(*args: Any, **kwargs: Any) -> None:
    """For Airflow's methods whose work asyncflow does without being asked."""


def _has(callback: str) -> computed:
    return computed(lambda owner: bool(getattr(owner, callback)))


def _dialect_of(task: Task) -> Dialect:
    return task.dag_dialect if task.has_dag() else dialect_now()


def _by_dialect(name: str) -> computed:
    """For a task that is in no DAG yet."""
    default = getattr(TaskOptions, name, None)
    return computed(lambda task: _dialect_of(task).task_defaults.get(name, default))


def _no_callbacks(name: str) -> computed:
    def of(task: Task) -> Any:
        if not _dialect_of(task).callbacks_are_lists:
            return None
        is_fixed = task._is_definition and task.has_dag() and "plan" in vars(task.dag)
        return [] if is_fixed else vars(task).setdefault(name, [])

    return computed(of)


def _mapped_groups(owner: Any) -> Iterator[TaskGroup]:
    return filter(None, [owner.mapped_group])


@_added_to(Task)
class _OfTasks:
    supports_lineage = is_async = overwrite_rtif_after_execution = False
    subdag = task_concurrency = None
    set_xcomargs_dependencies = _nothing
    iter_mapped_task_groups = _mapped_groups
    task_display_name = computed(lambda task: task.task_id)
    retry_delay = _by_dialect("retry_delay")
    ignore_first_depends_on_past = _by_dialect("ignore_first_depends_on_past")
    retry_exponential_backoff = computed(lambda t: False if _dialect_of(t).backoff_is_flag else 0)
    has_retry_policy = _has("retry_policy")
    inherits_from_empty_operator = computed(lambda t: issubclass(t.operator_class, EmptyOperator))
    inherits_from_skipmixin = computed(lambda task: issubclass(task.operator_class, SkipMixin))
    operator_extra_link_dict = computed(lambda t: {e.name: e for e in t.operator_extra_links})
    extra_links = computed(lambda task: sorted(task.operator_extra_link_dict))

    @computed
    def priority_weight_total(self: Any) -> int:
        if not self.has_dag():
            return int(self.priority_weight)
        return int(self.dag.plan.nodes[self.dag.plan.positions[self.task_id]].weight)

    def get_closest_mapped_task_group(self: Any) -> Any:
        return self.mapped_group

    def get_needs_expansion(self: Any) -> bool:
        return bool(self.is_mapped or self.mapped_group)

    def get_inlet_defs(self: Any) -> Any:
        return self.inlets

    def get_outlet_defs(self: Any) -> Any:
        return self.outlets


class _RunOfAirflow2:
    """Elsewhere it stays absent. A mixin's own `run` comes first."""

    def __init__(self, absent: Any) -> None:
        self._absent = absent

    def __get__(self, task: Task | None, owner: type | None = None) -> Any:
        try:
            return self._absent.__get__(task, owner)
        except AbsentMember:
            if task is None or task.dag_dialect.name != AIRFLOW_2.name:
                raise
        from asyncflow.compat.standins.single_task import run

        return MethodType(run, task)


Task.run = _RunOfAirflow2(vars(Task)["run"])  # type: ignore[attr-defined]
for _name in leniency.CALLBACKS:
    setattr(Task, _name, _no_callbacks(_name))
    setattr(Task, f"has_{_name}", _has(_name))


@_added_to(PartialOperator)
class _OfPartials:
    kwargs = computed(lambda partial: partial._fixed)
    operator_class = computed(lambda partial: partial._class)


@_added_to(MappedOperator)
class _OfMappedTasks:
    expand_input = computed(lambda task: SimpleNamespace(value=_mapped_over(task._expansion)))
    partial_kwargs = PartialKwargs()


def _if_mapped(function: Callable[[Any], Any]) -> computed:
    def of(task: Task) -> Any:
        if not task.is_mapped:
            raise AbsentMember(f"`{task.task_id}` is not mapped.")
        return function(task)

    return computed(of)


@_added_to(DecoratedOperator)
class _OfDecoratedTasks:
    allow_nested_operators = computed(lambda task: not task.is_mapped)
    expand_input = _if_mapped(lambda task: SimpleNamespace(value={}))
    op_kwargs_expand_input = _if_mapped(lambda t: SimpleNamespace(value=_mapped_over(t._expansion)))
    partial_kwargs = PartialKwargs()


@_added_to(BaseSensorOperator)
class _OfSensors:
    """Airflow's sensors can skip tasks."""

    skip, skip_all_except = SkipMixin.skip, SkipMixin.skip_all_except
    _skip_tasks = SkipMixin._skip_tasks


def _mapped_over(expansion: Any) -> Any:
    """A dict by argument, or whatever `expand_kwargs` was given."""
    given = expansion.arguments
    return given["kwargs"] if isinstance(expansion, KeywordsExpansion) else given


@_added_to(TaskGroup)
class _OfGroups:
    log = task_logger
    iter_mapped_task_groups = _mapped_groups
    task_group = computed(lambda group: group.parent_group)
    upstream_join_id = computed(lambda group: f"{group.group_id}.upstream_join_id")
    downstream_join_id = computed(lambda group: f"{group.group_id}.downstream_join_id")
    upstream_list = computed(lambda group: group.get_direct_relatives(upstream=True))
    downstream_list = computed(lambda group: group.get_direct_relatives())

    def add(self: Any, task: Task) -> Task:
        if task.task_group is not self:
            vars(task).setdefault("task_group", self)
            self.dag.add_task(task)
            if task.task_group is not self:
                raise ValueError(f"`{task.task_id}` is in another group already.")
        return task

    def has_dag(self) -> bool:
        return True

    def get_dag(self: Any) -> Any:
        return self.dag

    def get_direct_relative_ids(self: Any, upstream: bool = False) -> Any:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self: Any, upstream: bool = False) -> list[Task]:
        return [self.dag.task_dict[name] for name in sorted(self.get_direct_relative_ids(upstream))]

    def get_task_group_dict(self: Any) -> dict[str, TaskGroup]:
        found = {self.group_id: self} if self.group_id else {}
        for child in self.children.values():
            found |= {} if isinstance(child, Task) else child.get_task_group_dict()
        return found


@_added_to(DAG)
class _OfDags:
    access_control = sla_miss_callback = allowed_run_types = rerun_with_latest_version = None
    partial = allow_future_exec_dates = disable_bundle_versioning = False
    default_view, orientation = "grid", "LR"
    resolve_template_files = template_files.resolve
    validate_executor_field = validate_schedule_and_params = _nothing
    owner_links = computed(lambda dag: vars(dag).setdefault("owner_links", {}))
    fail_stop = computed(lambda dag: dag.fail_fast)
    safe_dag_id = computed(lambda dag: dag.dag_id.replace(".", "__dot__"))
    teardowns = computed(lambda dag: [task for task in dag.tasks if task.is_teardown])
    has_on_failure_callback = _has("on_failure_callback")
    has_on_success_callback = _has("on_success_callback")
    is_paused = computed(lambda dag: dag.get_is_paused())
    latest_execution_date = computed(lambda dag: dag.get_latest_execution_date())

    @computed
    def edge_info(self: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for (above, below), label in self.edge_labels.items():
            found.setdefault(above, {})[below] = {"label": label}
        return found

    def set_edge_info(self: Any, upstream_task_id: str, downstream_task_id: str, info: Any) -> None:
        self.edge_labels[upstream_task_id, downstream_task_id] = info["label"]

    def get_is_paused(self: Any, session: object = None) -> bool | None:
        return other_runs().is_paused(self.dag_id)

    def get_is_active(self, session: object = None) -> bool:
        return True

    def get_dagruns_between(
        self: Any, start_date: datetime, end_date: datetime, session: object = None
    ) -> list[DagRun]:
        runs = find_runs([self.dag_id])
        return [r for r in runs if r.logical_date and start_date <= r.logical_date <= end_date]

    def has_dag_runs(
        self: Any, session: object = None, include_externally_triggered: bool = True
    ) -> bool:
        return self.get_last_dagrun(session, include_externally_triggered) is not None

    def get_run_data_interval(self: Any, run: Any) -> DataInterval:
        if run.dag_id not in (None, self.dag_id):
            raise ValueError(f"The run is of the DAG `{run.dag_id}`, not of `{self.dag_id}`.")
        return DataInterval(run.data_interval_start, run.data_interval_end)

    def iter_dagrun_infos_between(
        self: Any, earliest: datetime | None, latest: datetime
    ) -> Iterator[Any]:
        yield from self.calendar.between(earliest or self.calendar.restriction.earliest, latest)


@_added_to(_Periodic)
class _OfTimetables:
    delta = computed(lambda timetable: timetable.ticks.delta)
    expression = computed(lambda timetable: timetable.ticks.expression)
    timezone = computed(lambda timetable: timetable.ticks.timezone)


def _of_task(name: str) -> computed:
    return computed(lambda ti: getattr(ti.task, name, None))


@_added_to(TaskInstance)
class _OfInstances:
    log, raw = task_logger, False
    job_id = queued_by_job_id = external_executor_id = note = None
    refresh_from_db = refresh_from_task = _nothing
    custom_operator_name = _of_task("custom_operator_name")
    operator_name = _of_task("operator_name")
    executor, executor_config = _of_task("executor"), _of_task("executor_config")
    pool_slots, priority_weight = _of_task("pool_slots"), _of_task("priority_weight_total")
    run_as_user, task_display_name = _of_task("run_as_user"), _of_task("task_display_name")
    id = computed(lambda ti: uuid.uuid5(uuid.NAMESPACE_OID, repr(tuple(ti.key))))
    is_mapped = computed(lambda ti: ti.map_index >= 0)
    next_try_number = computed(lambda ti: ti.try_number + 1)
    pid, unixname = computed(lambda _: os.getpid()), computed(lambda _: getuser())
    queued_dttm = computed(lambda ti: ti.start_date)
    stats_tags = computed(lambda ti: {"dag_id": ti.dag_id, "task_id": ti.task_id})
    previous_ti = computed(lambda ti: ti.get_previous_ti())
    previous_ti_success = computed(lambda ti: ti.get_previous_ti(SUCCESS))
    previous_start_date_success = computed(lambda ti: ti.get_previous_start_date(SUCCESS))

    def get_previous_execution_date(
        self: Any, state: str | None = None, session: object = None
    ) -> Any:
        return (previous := self.get_previous_ti(state)) and previous.logical_date

    def get_previous_start_date(self: Any, state: str | None = None, session: object = None) -> Any:
        return (previous := self.get_previous_ti(state)) and to_utc(previous.start_date)

    def is_eligible_to_retry(self: Any) -> bool:
        return bool(self.state is not FAILED and self.try_number <= self.max_tries)

    def render_templates(self: Any, context: object = None, jinja_env: object = None) -> Any:
        """The templates are already rendered by the time that the task's code runs."""
        return self.task

    @staticmethod
    def get_dagrun_state(dag_id: str, run_id: str) -> str | None:
        return next(iter(other_runs().states(dag_id, run_id, None)), None)

    @staticmethod
    def get_dr_count(
        dag_id: str,
        logical_dates: list[datetime] | None = None,
        run_ids: list[str] | None = None,
        states: list[str] | None = None,
    ) -> int:
        runs = runs_among(dag_id, logical_dates, run_ids)
        return sum(not states or run.state in states for run in runs)

    @staticmethod
    def get_ti_count(
        dag_id: str,
        map_index: int | None = None,
        task_ids: list[str] | None = None,
        *,
        logical_dates: list[datetime] | None = None,
        run_ids: list[str] | None = None,
        states: list[str] | None = None,
    ) -> int:
        return sum(
            map_index in (None, each.map_index) and (not task_ids or each.task_id in task_ids)
            for run in runs_among(dag_id, logical_dates, run_ids)
            for each in run.get_task_instances(states or None)
        )


@_added_to(DagRun)
class _OfRuns:
    log, team_name, creating_job_id = task_logger, None, None
    refresh_from_db = _nothing
    task_instances = computed(lambda run: run.get_task_instances())
    stats_tags = computed(lambda run: {"dag_id": run.dag_id, "run_type": run.run_type})

    @staticmethod
    def find(*args: Any, **kwargs: Any) -> Any:
        from asyncflow.compat.standins import models

        return models.DagRun.find(*args, **kwargs)

    def get_previous_scheduled_dagrun(self: Any, session: object = None) -> Any:
        run = self
        while (run := run.get_previous_dagrun()) and run.external_trigger:
            pass
        return run
