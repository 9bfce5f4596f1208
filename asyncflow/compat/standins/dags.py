"""`DAG` and `dag` as each Airflow has them. The import path decides how a DAG behaves."""

import logging
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asyncflow.compat.folders import latest_folder
from asyncflow.compat.settings.applying import as_configured, with_configured_options
from asyncflow.compat.standins import leniency
from asyncflow.compat.standins.dialects import AIRFLOW_2, AIRFLOW_3
from asyncflow.compat.versions import VERSION_SETTING, chosen_version, version_setting
from asyncflow.core.dates import to_utc
from asyncflow.core.dialect import Dialect
from asyncflow.core.errors import ArgumentError, DefinitionError
from asyncflow.graph import scope
from asyncflow.graph.arguments import as_list, at_least, convert, optional, warn
from asyncflow.graph.assets import BaseAsset
from asyncflow.graph.dag import DAG
from asyncflow.graph.deadlines import DeadlineAlert
from asyncflow.graph.edges import L, as_linkables
from asyncflow.graph.group import TaskGroup
from asyncflow.graph.schedules import AssetOrTimeSchedule, NullTimetable
from asyncflow.graph.timetables import DataInterval, Timetable
from asyncflow.runtime.dag_run import DagRun, find_runs
from asyncflow.runtime.vault import PROCESS_VAULT

if TYPE_CHECKING:
    from asyncflow.engine.api.run import Run

_HOW_TO_CHOOSE = (
    f"the setting airflow_version: --airflow-version {{0}}, {VERSION_SETTING}={{0}} or "
    "load_dags(airflow_version={0})"
)
_RENAMED = {
    "schedule_interval": "schedule",
    "timetable": "schedule",
    "fail_stop": "fail_fast",
}
_WITHOUT_EFFECT = "default_view", "orientation", "sla_miss_callback"
_ONLY_IN_2 = ("concurrency", "fail_stop", "default_view", "orientation", "full_filepath")


def _chosen_dialect() -> Dialect | None:
    version = version_setting(chosen_version.get())
    if version not in ("", "2", "3"):
        raise ArgumentError(f"The setting airflow_version is 2 or 3, not {version!r}.")
    return {"2": AIRFLOW_2, "3": AIRFLOW_3}.get(version)


class DatasetTriggeredTimetable(AssetOrTimeSchedule):
    summary = "Dataset"


class _AirflowDAG(DAG):
    log = logging.getLogger("airflow.models.dag.DAG")

    def __init__(
        self, dag_id: str, description: str | None = None, *rest: Any, **options: Any
    ) -> None:
        is_spelt_as_2 = rest or options.keys() & {"schedule_interval", "timetable"}
        is_certain = _chosen_dialect() or self.dialect is AIRFLOW_3 or is_spelt_as_2
        may_be_3 = not is_certain and options.keys().isdisjoint(_ONLY_IN_2)
        self.dialect = as_configured(_chosen_dialect() or self.dialect)
        if len(rest) > 1:
            raise ArgumentError("After its schedule, a DAG takes keyword arguments only.")
        if rest:
            options["schedule"] = rest[0]
        if concurrency := options.pop("concurrency", None):  # Given both, Airflow takes this.
            options["max_active_tasks"] = concurrency
        for old, new in _RENAMED.items():
            if old in options:
                if options.get(new) and options[old]:
                    raise ArgumentError(f"A DAG takes `{new}` or `{old}`, not both.")
                value = options.pop(old)
                options[new] = options.get(new) or value
        if not options.get("allowed_run_types"):
            options.pop("allowed_run_types", None)
        options.pop("full_filepath", None)
        vars(self).update({name: options.pop(name) for name in _WITHOUT_EFFECT if name in options})
        self.deadline = options.pop("deadline", None)
        for name in options.keys() & {"on_success_callback", "on_failure_callback"}:
            options[name] = leniency.callbacks(options[name])
        for name in options.keys() & {"max_active_runs", "max_active_tasks"}:
            options[name] = leniency.dag_limit(name, options[name])
        options = with_configured_options(options)
        self._parse_default_start(options)
        if self.dialect.name == AIRFLOW_2.name:
            self._take_zone_of_default_args(options)
        elif isinstance(defaults := options.get("default_args"), Mapping):
            options.setdefault("start_date", defaults.get("start_date"))
        try:
            super().__init__(dag_id, description, **options)
        except DefinitionError as error:
            if not (may_be_3 and error.message.endswith("needs a start_date.")):
                raise
            self.dialect, is_certain = as_configured(AIRFLOW_3), True  # Only that would load it.
            super().__init__(dag_id, description, **options)
        if self.dialect.name == AIRFLOW_3.name:
            self.tags = set(self.tags)  # type: ignore[assignment]
            if isinstance(folder := options.get("template_searchpath"), str):
                self.template_searchpath = (folder,)
        for name in "start_date", "end_date":
            if isinstance(date := self.default_args.get(name), datetime) and not date.tzinfo:
                self.default_args[name] = to_utc(date, self.dialect.timezone)
        if zone := "UTC" if self.timezone is UTC else getattr(self.timezone, "key", None):
            import pendulum

            self.timezone = pendulum.timezone(zone)  # Files use its `name` and `convert`.
        if not is_certain and self.has_schedule:
            self.schedule_refusal = (
                f"`{dag_id}` could be for Airflow 2 or 3, which schedule it differently. "
                f"Say which, with {_HOW_TO_CHOOSE.format(2)}."
            )

    def _parse_default_start(self, options: dict[str, Any]) -> None:
        """DAGs that are built from YAML give it as text, whose offset is then the DAG's zone."""
        defaults = options.get("default_args")
        text = defaults.get("start_date") if isinstance(defaults, Mapping) else None
        if not (text and isinstance(text, str)):
            return
        from asyncflow.compat.standins.timezone import parse

        start = convert("start_date", text, parse)
        options["default_args"] = {**options["default_args"], "start_date": start}
        if self.dialect.name == AIRFLOW_2.name and not options.get("start_date"):
            options["start_date"] = start  # Airflow 2 takes it only from text.

    def _take_zone_of_default_args(self, options: dict[str, Any]) -> None:
        """In Airflow 2 it is the DAG's, unless its own start date has one."""
        start, others = options.get("start_date"), options.get("default_args")
        other = others.get("start_date") if isinstance(others, Mapping) else None
        if isinstance(start, datetime) and not start.tzinfo and getattr(other, "tzinfo", None):
            options["start_date"] = to_utc(start, self.dialect.timezone).astimezone(other.tzinfo)  # type: ignore[union-attr]

    def _timetable_for(self, schedule: Any) -> Timetable:
        is_assets = isinstance(schedule, BaseAsset | list | tuple | set) and schedule
        if is_assets and self.dialect.name == AIRFLOW_2.name:
            return DatasetTriggeredTimetable(timetable=NullTimetable(), assets=schedule)
        try:
            return super()._timetable_for(schedule)
        except ValueError:
            from croniter import croniter

            if not (isinstance(schedule, str) and croniter.is_valid(schedule)):
                raise
        warn(f"The date of the schedule {schedule!r} never comes, so no run is scheduled.")
        return super()._timetable_for(None)

    @classmethod
    def decorator(cls, dag_id: Any = None, description: str | None = None, **options: Any) -> Any:
        return super().decorator(
            dag_id, **options | ({"description": description} if description else {})
        )

    def __rshift__(self, other: L) -> L:
        """In Airflow 1.10, `dag >> task` puts the task in the DAG."""
        self.add_tasks(task for each in as_linkables(other) for task in each.roots)
        return other

    __lshift__ = __rshift__

    @property
    def deadline(self) -> list[DeadlineAlert] | None:
        return list(self.deadlines) or None

    @deadline.setter
    def deadline(self, alerts: Any) -> None:
        if not all(isinstance(each, DeadlineAlert) for each in as_list(alerts)):
            raise ArgumentError("A DAG's `deadline` is a DeadlineAlert, or a list of them.")
        self.deadlines = as_list(alerts)

    @property
    def schedule_interval(self) -> Any:
        is_plain = not isinstance(self.schedule, Timetable) and not self.timetable.asset_condition
        return self.schedule if is_plain else self.timetable.summary

    @schedule_interval.setter
    def schedule_interval(self, schedule: Any) -> None:
        self.timetable = convert("schedule_interval", schedule, self._timetable_for)
        self.schedule, self.schedule_refusal = schedule, None  # The spelling is Airflow 2's.

    @property
    def concurrency(self) -> int | None:
        return self.max_active_tasks

    @concurrency.setter
    def concurrency(self, limit: int | None) -> None:
        limit = convert("concurrency", limit, optional(at_least(1)))
        self.max_active_tasks = limit or self.dialect.max_active_tasks

    @property
    def input(self) -> Any:
        """Airflow has no such name, so a subclass may use it for something else."""
        return vars(self)["input"] if "input" in vars(self) else super().input

    @input.setter
    def input(self, value: Any) -> None:
        vars(self)["input"] = value

    @property
    def full_filepath(self) -> str:
        return self.fileloc

    @full_filepath.setter
    def full_filepath(self, path: str) -> None:
        self.fileloc = path

    @property
    def task_count(self) -> int:
        return len(self.task_dict)

    @property
    def subdags(self) -> list[DAG]:
        found: list[DAG] = [self]
        for dag in found:
            inner = (getattr(task, "subdag", None) for task in dag.tasks)
            found += [each for each in inner if isinstance(each, DAG) and each not in found]
        return found[1:]

    @property
    def is_subdag(self) -> bool:
        return self.parent_dag is not None

    @property
    def filepath(self) -> str:
        return os.path.relpath(self.fileloc, latest_folder() or self.folder)

    @property
    def relative_fileloc(self) -> Path | str:
        return Path(self.filepath) if self.dialect.name == AIRFLOW_2.name else self.filepath

    def following_schedule(self, dttm: datetime) -> datetime | None:
        run = self.calendar.following(DataInterval.of(dttm, dttm))
        return run and run.logical_date

    def previous_schedule(self, dttm: datetime) -> datetime | None:
        return self.timetable.previous_date(to_utc(dttm))

    def get_last_dagrun(
        self, session: object = None, include_externally_triggered: bool = False
    ) -> DagRun | None:
        return get_last_dagrun(self.dag_id, session, include_externally_triggered)

    def get_latest_execution_date(self, session: object = None) -> datetime | None:
        run = self.get_last_dagrun(include_externally_triggered=True)
        return run.logical_date if run else None

    def get_active_runs(self) -> list[Any]:
        return [run.logical_date for run in find_runs([self.dag_id]) if run.state == "running"]

    def get_num_active_runs(self, **ignored: Any) -> int:
        return len(self.get_active_runs())

    def get_dagrun(
        self, execution_date: datetime | None = None, run_id: str | None = None
    ) -> DagRun | None:
        for run in find_runs([self.dag_id]):
            if run.run_id == run_id or (execution_date and run.logical_date == execution_date):
                return run
        return None

    def validate(self) -> None:
        self.plan

    check_cycle = validate

    @property
    def task(self) -> Any:
        """`@dag.task`, and its kin."""
        from asyncflow.operators.decorators import TaskDecorators

        return TaskDecorators(dag=self)

    def test(
        self,
        logical_date: datetime | None = None,
        run_conf: Mapping[str, Any] | None = None,
        *,
        input: Any = None,
        execution_date: datetime | None = None,
        run_after: datetime | None = None,
        conn_file_path: str | None = None,
        variable_file_path: str | None = None,
        use_executor: bool = False,
        session: object = None,
    ) -> "Run":
        from asyncflow.compat.exports import read_connections, read_variables

        if variable_file_path:
            for name, setting in read_variables(Path(variable_file_path)).items():
                PROCESS_VAULT.set_variable(name, setting.value)
        if conn_file_path:
            for name, setting in read_connections(Path(conn_file_path)).items():
                PROCESS_VAULT.set_connection(name, setting.value)
        return super().test(logical_date or execution_date or run_after, run_conf, input=input)


class Airflow2DAG(_AirflowDAG):
    dialect = AIRFLOW_2


class Airflow3DAG(_AirflowDAG):
    dialect = AIRFLOW_3


airflow2_dag = Airflow2DAG.decorator
airflow3_dag = Airflow3DAG.decorator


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
