"""How Airflow 2.11 and 3.3 behave, as data."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from msgspec import structs

from asyncflow.compat.standins import leniency
from asyncflow.compat.standins.configuration import conf
from asyncflow.compat.standins.xcoms import GatheredValues, as_airflow2_returns, as_airflow3_returns
from asyncflow.compat.versions import version_now
from asyncflow.core import dates
from asyncflow.core.dialect import Dialect
from asyncflow.core.states import DagRunType
from asyncflow.graph.arguments import as_list
from asyncflow.runtime.assets import TriggeringEvents
from asyncflow.runtime.context import Context, of_previous_success


def _day_keys(name: str, day: Callable[[Context], Any]) -> dict[str, Callable[[Context], Any]]:
    return {
        f"{name}_ds": lambda context: (date := day(context)) and dates.ds(date),
        f"{name}_ds_nodash": lambda context: (date := day(context)) and dates.ds_nodash(date),
    }


def _next_date(context: Context) -> Any:
    """For a run that someone started, the next and the previous date are the run's own."""
    run = context.backend.run
    if run.run_type is DagRunType.MANUAL:
        return run.logical_date
    return (following := run.dag.calendar.following(run.data_interval)) and following.logical_date


def _previous_date(context: Context) -> Any:
    run = context.backend.run
    is_manual = run.run_type is DagRunType.MANUAL
    return run.logical_date if is_manual else run.dag.timetable.previous_date(run.logical_date)


_AIRFLOW_2_CONTEXT: dict[str, Callable[[Context], Any]] = {
    "execution_date": lambda context: context.backend.run.logical_date,
    "next_execution_date": _next_date,
    "prev_execution_date": _previous_date,
    **_day_keys("next", _next_date),
    **_day_keys("prev", _previous_date),
    **_day_keys("tomorrow", lambda context: context.backend.run.logical_date.add(days=1)),
    **_day_keys("yesterday", lambda context: context.backend.run.logical_date.add(days=-1)),
    "prev_execution_date_success": of_previous_success(lambda run: run.logical_date),
    "triggering_dataset_events": lambda context: TriggeringEvents(context.backend, by_uri=True),
    "test_mode": lambda context: False,
    "conf": lambda context: conf,
}


def _is_date_time(value: object) -> bool:
    """As RFC 3339 has it."""
    if not isinstance(value, str):
        return True
    form = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"
    return bool(re.fullmatch(form, value.upper()) and datetime.fromisoformat(value.upper()))


def _is_duration(value: object) -> bool:
    import pendulum

    return not isinstance(value, str) or isinstance(pendulum.parse(value.lstrip("+-")), timedelta)


_RETRY_DELAY = timedelta(seconds=300)
_LENIENT = leniency.TASK_VALUES | {
    "retry_delay": lambda delay: _RETRY_DELAY if delay is None else delay
}
_FIELDS_OF_3: dict[str, dict[str, str | None]] = {
    "DecoratedSensorOperator": {"templates_dict": None},
    "TriggerDagRunOperator": {"input": None},
    "_BashDecoratedOperator": {"templates_dict": None},
}
_FIELDS_OF_2: dict[str, dict[str, str | None]] = {
    **_FIELDS_OF_3,
    "EmailOperator": {"cc": None, "bcc": None, "from_email": None},
    "ExternalTaskMarker": {"logical_date": "execution_date"},
    "FileSensor": {"fs_conn_id": None},
    "PythonVirtualenvOperator": {"index_urls_from_connection_ids": None},
    "TimeDeltaSensor": {"delta": None},
}

AIRFLOW_3 = Dialect(
    name="airflow 3",
    task_defaults={"retry_delay": _RETRY_DELAY, "ignore_first_depends_on_past": False},
    callbacks_are_lists=True,
    unset_dates_are_sentinels=True,
    mapped_operators_imply_past=False,
    max_active_tasks=16,
    max_active_runs=16,
    bounds_are_inherited=False,
    generators_are_streams=False,
    items_make_edges=True,
    groups_take_positional_id=False,
    param_formats={"duration": _is_duration},
    lenient_values=_LENIENT
    | dict.fromkeys(leniency.CALLBACKS, lambda value: as_list(leniency.callbacks(value))),
    former_arguments=leniency.FORMER_ARGUMENTS,
    other_fields=_FIELDS_OF_3,
    unreached_states=leniency.UNREACHED_STATES,
    store_value=as_airflow3_returns,
    mapped_list=GatheredValues,
    task_arguments_are_templates=True,
    callable_fields_are_called=True,
    pulled_keywords_are_templates=True,
    sensors_execute_once=True,
    keywords_join_context=True,
    context_names_are_reserved=True,
    task_params_follow_conf=False,
)

AIRFLOW_2 = structs.replace(
    AIRFLOW_3,
    name="airflow 2",
    task_defaults={"retry_delay": _RETRY_DELAY},
    lenient_values=_LENIENT,
    other_fields=_FIELDS_OF_2,
    callbacks_are_lists=False,
    unset_dates_are_sentinels=False,
    mapped_operators_imply_past=True,
    mail_operator_uses_backend=True,
    smtp_sender_comes_first=True,
    default_schedule=timedelta(days=1),
    default_catchup=True,
    poll_interval=2.0,
    active_tasks_span_runs=True,
    cron_has_intervals=True,
    deltas_have_intervals=True,
    scripts_run_as_files=True,
    tries_may_drop_retries=True,
    previous_run_is_scheduled=True,
    param_formats={"date-time": _is_date_time},
    schedules_need_start_date=True,
    runs_go_by_logical_date=True,
    backoff_is_flag=True,
    empty_groups_pass_edges=False,
    unprefixed_group_ids_are_free=True,
    store_value=as_airflow2_returns,
    pull_searches_all_tasks=True,
    pull_drops_gaps=True,
    pulled_list=GatheredValues,
    task_params_follow_conf=True,
    empty_map_gives_none=True,
    trigger_pushes_date=True,
    extra_context=_AIRFLOW_2_CONTEXT,
    date_variable="AIRFLOW_CTX_EXECUTION_DATE",
    skipping_ends_try=False,
    exit_zero_succeeds=True,
    callbacks_handle_errors=True,
    expects_psycopg2=True,
    post_execute_follows_push=True,
)


def dialect_now() -> Dialect:
    return AIRFLOW_2 if version_now() == 2 else AIRFLOW_3
