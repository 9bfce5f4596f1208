"""`DAG` and `dag` as each Airflow has them. The import path decides how a DAG behaves."""

import os
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any

from asyncflow.compat.dialects import AIRFLOW_2, AIRFLOW_3
from asyncflow.core.dialect import Dialect
from asyncflow.core.errors import ArgumentError, DefinitionError
from asyncflow.graph.dag import DAG

if TYPE_CHECKING:
    from asyncflow.engine.run import Run

VERSION_SETTING = "ASYNCFLOW_AIRFLOW_VERSION"
chosen_version: ContextVar[int | None] = ContextVar("asyncflow.airflow_version", default=None)

_HOW_TO_CHOOSE = (
    f"the setting airflow_version: --airflow-version {{0}}, {VERSION_SETTING}={{0}} or "
    "load_dags(airflow_version={0})"
)
_RENAMED = {
    "schedule_interval": "schedule",
    "timetable": "schedule",
    "concurrency": "max_active_tasks",
    "fail_stop": "fail_fast",
}
_WITHOUT_EFFECT = ("default_view", "orientation", "full_filepath", "sla_miss_callback")


def _chosen_dialect() -> Dialect | None:
    version = str(chosen_version.get() or os.environ.get(VERSION_SETTING, ""))
    if version not in ("", "2", "3"):
        raise ArgumentError(f"The setting airflow_version is 2 or 3, not {version!r}.")
    return {"2": AIRFLOW_2, "3": AIRFLOW_3}.get(version)


class _AirflowDAG(DAG):
    def __init__(
        self, dag_id: str, description: str | None = None, *rest: Any, **options: Any
    ) -> None:
        is_spelt_as_2 = rest or options.keys() & {"schedule_interval", "timetable"}
        is_certain = _chosen_dialect() or self.dialect is AIRFLOW_3 or is_spelt_as_2
        self.dialect = _chosen_dialect() or self.dialect
        if len(rest) > 1:
            raise ArgumentError("After its schedule, a DAG takes keyword arguments only.")
        if rest:
            options["schedule"] = rest[0]
        for old, new in _RENAMED.items():
            if old in options:
                if options.get(new) and options[old]:
                    raise ArgumentError(f"A DAG takes `{new}` or `{old}`, not both.")
                value = options.pop(old)
                options[new] = options.get(new) or value
        for name in _WITHOUT_EFFECT:
            options.pop(name, None)
        try:
            super().__init__(dag_id, description, **options)
        except DefinitionError as error:
            if not is_certain and error.message.endswith("needs a start_date."):
                error.message += f" If it is for Airflow 3, say so with {_HOW_TO_CHOOSE.format(3)}."
            raise
        if not is_certain and self.has_schedule:
            self.schedule_refusal = (
                f"`{dag_id}` could be for Airflow 2 or 3, which schedule it differently. "
                f"Say which, with {_HOW_TO_CHOOSE.format(2)}."
            )

    @property
    def schedule_interval(self) -> Any:
        return self.schedule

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
    ) -> "Run":
        return super().test(logical_date or execution_date or run_after, run_conf, input=input)


class Airflow2DAG(_AirflowDAG):
    dialect = AIRFLOW_2


class Airflow3DAG(_AirflowDAG):
    dialect = AIRFLOW_3


airflow2_dag = Airflow2DAG.decorator
airflow3_dag = Airflow3DAG.decorator
