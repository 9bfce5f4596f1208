"""What becomes of each of Airflow's options. Those not named here have no effect on results."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from asyncflow.compat.settings.defaults import recorded
from asyncflow.core.errors import ArgumentError, DagLoadError
from asyncflow.core.wording import did_you_mean
from asyncflow.graph.dag import DAG
from asyncflow.runtime.configuration import TRUTH, option

HONOURED = {
    "api": "base_url",
    "core": """dag_ignore_file_syntax dags_are_paused_at_creation dags_folder
        default_task_execution_timeout default_task_retries default_task_retry_delay
        default_task_weight_rule default_timezone enable_xcom_pickling max_active_runs_per_dag
        max_active_tasks_per_dag max_consecutive_failed_dag_runs_per_dag max_task_retry_delay
        parallelism plugins_folder sensitive_var_conn_names xcom_backend""",
    "email": """default_email_on_failure default_email_on_retry email_backend email_conn_id
        from_email html_content_template ssl_context subject_template""",
    "operators": "default_deferrable default_owner default_queue",
    "scheduler": """catchup_by_default create_cron_data_intervals
        ignore_first_depends_on_past_by_default""",
    "secrets": "backend backend_kwargs",
    "sensors": "default_timeout",
    "smtp": """smtp_host smtp_mail_from smtp_password smtp_port smtp_ssl smtp_starttls smtp_timeout
        smtp_user""",
    "webserver": "base_url",
    "workers": "secrets_backend secrets_backend_kwargs",
}
REFUSED = {
    "core": """asset_manager_class dag_discovery_safe_mode dag_run_conf_overrides_params
        dataset_manager_class default_impersonation might_contain_dag_callable multi_team""",
    "scheduler": "use_job_schedule",
    "sdk": "coordinators queue_to_coordinator",
    "state_store": "backend clear_on_success default_retention_days",
    "workers": "state_store_backend",
}
"""Unsupported, and each may change a result."""
NOTED = {
    "callbacks": "callback_execution_timeout",
    "core": "dagbag_import_timeout",
    "dag_processor": "dag_bundle_config_list",
    "lineage": "backend",
    "logging": "logging_config_class remote_logging",
    "metrics": "otel_on statsd_on",
    "operators": "allow_illegal_arguments",
    "scheduler": "allowed_run_id_pattern",
    "sentry": "sentry_on",
    "smtp": "smtp_retry_limit",
    "traces": "otel_on",
}
"""Unsupported too, but the results are the same, or else an error says what is amiss."""
_SAME_AS_DEFAULT = "airflow.sdk.bases.xcom.BaseXCom", "airflow.models.xcom.XCom"


class Unsupported(NamedTuple):
    name: str
    changes_results: bool

    @property
    def message(self) -> str:
        if not self.changes_results:
            return f"Airflow's setting `{self.name}` is not supported, and is ignored."
        return (
            f"Airflow's setting `{self.name}` is not supported, and may change results. Unset it, "
            f"or give --ignore-setting {self.name}."
        )


def names_in(table: dict[str, str]) -> list[str]:
    return [f"{section}.{key}" for section, keys in table.items() for key in keys.split()]


def checked_names(given: Collection[str]) -> set[str]:
    """Each may lack its section."""
    known, found = names_in(REFUSED) + names_in(NOTED), set()
    for name in [given] if isinstance(given, str) else given:
        if not (meant := {each for each in known if f".{each}".endswith(f".{name.lower()}")}):
            raise ArgumentError(f"`{name}` is no unsupported setting.{did_you_mean(name, known)}")
        found |= meant
    return found


def _plain(text: str | None) -> str | bool:
    text = "".join((text or "").partition("#")[0].lower().split()).removesuffix(".0")
    return TRUTH.get(text, text)


def is_changed(section: str, key: str) -> bool:
    if not (text := option(section, key)):
        return False
    usual = [*(recorded(n).get(section, {}).get(key) for n in (2, 3)), *_SAME_AS_DEFAULT]
    return _plain(text) not in map(_plain, usual)


def unsupported(ignored: Collection[str]) -> Iterator[Unsupported]:
    """Those that the project has changed from Airflow's defaults."""
    for table in REFUSED, NOTED:
        for name in names_in(table):
            if name not in ignored and is_changed(*name.split(".")):
                yield Unsupported(name, table is REFUSED)


def refuse_if_unsupported(dag: DAG, ignored: Collection[str]) -> None:
    found = unsupported(checked_names(ignored)) if dag.dialect.is_airflow else ()
    if messages := [each.message for each in found if each.changes_results]:
        raise DagLoadError(" ".join(messages), dag.location)
