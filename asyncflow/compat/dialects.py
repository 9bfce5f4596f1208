"""How Airflow 2.11 and 3.3 behave, as data."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from asyncflow.compat.xcoms import as_airflow2_returns, as_airflow3_returns
from asyncflow.core import dates
from asyncflow.core.dialect import Dialect
from asyncflow.runtime.context import Context, of_previous_success

AIRFLOW_VERSION = "3.3.2"
"""What `airflow.__version__` says."""


class _Settings:
    """`conf` in an Airflow 2 context. Only the environment sets anything."""

    def get(self, section: str, key: str, fallback: Any = None) -> Any:
        return os.environ.get(f"AIRFLOW__{section}__{key}".upper(), fallback)

    def __repr__(self) -> str:
        return "<settings>"


def _day_keys(name: str, days: int) -> dict[str, Callable[[Context], Any]]:
    def day(context: Context) -> Any:
        return context.backend.run.logical_date + timedelta(days=days)

    return {
        f"{name}_ds": lambda context: dates.ds(day(context)),
        f"{name}_ds_nodash": lambda context: dates.ds_nodash(day(context)),
    }


# For a run that someone started, the next and the previous date are the run's own.
_AIRFLOW_2_CONTEXT: dict[str, Callable[[Context], Any]] = {
    **dict.fromkeys(
        ["execution_date", "next_execution_date", "prev_execution_date"],
        lambda context: context.backend.run.logical_date,
    ),
    **_day_keys("next", 0),
    **_day_keys("prev", 0),
    **_day_keys("tomorrow", 1),
    **_day_keys("yesterday", -1),
    "prev_execution_date_success": of_previous_success(lambda run: run.logical_date),
    "triggering_dataset_events": lambda context: {},
    "test_mode": lambda context: False,
    "conf": lambda context: _Settings(),
}

AIRFLOW_3 = Dialect(
    name="airflow 3",
    retry_delay=timedelta(seconds=300),
    max_active_tasks=16,
    max_active_runs=16,
    bounds_are_inherited=False,
    store_value=as_airflow3_returns,
    task_arguments_are_templates=True,
    context_names_are_reserved=True,
    task_params_follow_conf=False,
)

AIRFLOW_2 = AIRFLOW_3._replace(
    name="airflow 2",
    default_schedule=timedelta(days=1),
    default_catchup=True,
    active_tasks_span_runs=True,
    schedules_have_intervals=True,
    backoff_is_flag=True,
    empty_groups_pass_edges=False,
    store_value=as_airflow2_returns,
    pull_searches_all_tasks=True,
    pull_drops_gaps=True,
    task_params_follow_conf=True,
    empty_map_gives_none=True,
    trigger_pushes_date=True,
    extra_context=_AIRFLOW_2_CONTEXT,
    date_variable="AIRFLOW_CTX_EXECUTION_DATE",
    skipping_ends_try=False,
    exit_zero_succeeds=True,
    post_execute_follows_push=True,
)
