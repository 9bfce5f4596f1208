"""The defaults that a project's settings give its DAGs and their tasks."""

from collections.abc import Callable, Mapping
from datetime import UTC, timedelta, tzinfo
from functools import partial
from typing import Any

from msgspec import structs

from asyncflow.compat.settings.support import is_changed
from asyncflow.compat.standins.configuration import conf
from asyncflow.compat.standins.xcom_backend import ProjectsBackend
from asyncflow.core.dates import to_utc
from asyncflow.core.dialect import Dialect
from asyncflow.graph.options import converted
from asyncflow.runtime.configuration import AirflowConfigException, option

_Read = Callable[[str, str], Any]


def _duration(section: str, key: str) -> timedelta:
    return timedelta(seconds=conf.getfloat(section, key))


def default_timezone() -> tzinfo:
    if (name := (option("core", "default_timezone") or "utc").strip()).lower() == "utc":
        return UTC
    import pendulum
    from pendulum.tz.local_timezone import get_local_timezone

    try:
        return get_local_timezone() if name == "system" else pendulum.timezone(name)
    except (ValueError, OSError):
        problem = f"The setting [core] default_timezone cannot be {name!r}."
        raise AirflowConfigException(problem) from None


_OF_DIALECT: dict[str, tuple[str, _Read]] = {
    "core.dag_concurrency": ("max_active_tasks", conf.getint),  # The old name of the next.
    "core.max_active_tasks_per_dag": ("max_active_tasks", conf.getint),
    "core.max_active_runs_per_dag": ("max_active_runs", conf.getint),
    "core.max_task_retry_delay": ("longest_backoff", _duration),
    "scheduler.catchup_by_default": ("default_catchup", conf.getboolean),
    "scheduler.create_cron_data_intervals": ("cron_has_intervals", conf.getboolean),
    "sensors.default_timeout": ("sensor_timeout", _duration),
}
_OF_TASKS: dict[str, tuple[str, _Read]] = {
    "core.default_task_execution_timeout": ("execution_timeout", _duration),
    "core.default_task_retries": ("retries", conf.getint),
    "core.default_task_retry_delay": ("retry_delay", _duration),
    "core.default_task_weight_rule": ("weight_rule", conf.get),
    "email.default_email_on_failure": ("email_on_failure", conf.getboolean),
    "email.default_email_on_retry": ("email_on_retry", conf.getboolean),
    "operators.default_owner": ("owner", conf.get),
    "operators.default_queue": ("queue", conf.get),
}
_OF_TASKS_IN_2: dict[str, tuple[str, _Read]] = {
    "scheduler.ignore_first_depends_on_past_by_default": (
        "ignore_first_depends_on_past",
        conf.getboolean,
    ),
}
_OF_DAGS: dict[str, tuple[str, _Read]] = {
    "core.max_consecutive_failed_dag_runs_per_dag": (
        "max_consecutive_failed_dag_runs",
        conf.getint,
    ),
}


def _given(table: Mapping[str, tuple[str, _Read]]) -> dict[str, Any]:
    places = ((name.split("."), *entry) for name, entry in table.items())
    return {field: read(*place) for place, field, read in places if option(*place)}


def as_configured(dialect: Dialect) -> Dialect:
    is_2, given = dialect.name == "airflow 2", _given(_OF_DIALECT)
    if of_tasks := _given(_OF_TASKS | _OF_TASKS_IN_2 if is_2 else _OF_TASKS):
        checked = {name: converted(name, value) for name, value in of_tasks.items()}
        given["task_defaults"] = {**dialect.task_defaults, **checked}
    if (zone := default_timezone()) is not UTC:
        as_date = dict.fromkeys(("start_date", "end_date"), partial(to_utc, zone=zone))
        given |= {"timezone": zone, "lenient_values": {**dialect.lenient_values, **as_date}}
    if is_2 and conf.getboolean("core", "enable_xcom_pickling"):
        given["store_value"] = None
    if (path := option("core", "xcom_backend")) and is_changed("core", "xcom_backend"):
        given |= {"xcom_backend": ProjectsBackend(path, keeps_bytes=is_2), "store_value": None}
    if not is_2 and "cron_has_intervals" in given:  # Airflow 3.3 goes by that for both.
        given["deltas_have_intervals"] = given["cron_has_intervals"]
    return structs.replace(dialect, **given) if given else dialect


def with_configured_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A DAG's arguments."""
    usual = _given(_OF_DAGS)
    if not conf.getboolean("core", "dags_are_paused_at_creation"):
        usual["is_paused_upon_creation"] = False
    return {**options, **{n: value for n, value in usual.items() if options.get(n) is None}}
