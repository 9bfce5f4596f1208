"""More `airflow.*` names, as in `paths`: those that files import, and often never use."""

from asyncflow.compat.tables import names_from as _from
from asyncflow.compat.tables import under_airflow

EVERYWHERE = (
    _from("compat.strays", "datetime timedelta json logging os")
    | _from("airflow.utils", "timezone")
    | _from("airflow.configuration", "conf")
    | _from("airflow.exceptions", "AirflowException AirflowFailException AirflowSkipException")
    | _from("airflow.models", "BaseOperator Connection DagRun TaskInstance Variable XCom")
    | _from("airflow.hooks.base", "BaseHook")
    | _from("airflow.sensors.base", "BaseSensorOperator")
    | _from("airflow.utils.context", "Context")
    | _from("airflow.utils.decorators", "apply_defaults")
    | _from("airflow.utils.log.logging_mixin", "LoggingMixin")
    | _from("airflow.utils.session", "create_session provide_session")
    | _from("airflow.utils.state", "DagRunState State TaskInstanceState")
    | _from("airflow.utils.trigger_rule", "TriggerRule")
    | _from("airflow.utils.types", "DagRunType")
)
"""Airflow's modules import these for their own use, so an editor may offer them from any."""

NEED_THE_DATABASE = {
    "api.common.delete_dag api.common.experimental.delete_dag": "delete_dag",
    "api.common.mark_tasks api.common.experimental.mark_tasks": """set_state
        set_dag_run_state_to_failed set_dag_run_state_to_queued set_dag_run_state_to_running
        set_dag_run_state_to_success""",
    "models.dataset": """DagScheduleDatasetReference DatasetDagRunQueue DatasetEvent DatasetModel
        TaskOutletDatasetReference""",
    "models.errors": "ParseImportError",
    "utils.sqlalchemy": "ExtendedJSON UtcDateTime with_row_locks",
}

MODULES = under_airflow(
    {
        **{paths: _from("compat.strays", names) for paths, names in NEED_THE_DATABASE.items()},
        "configuration": _from("compat.configuration", "get_airflow_home"),
        "contrib.utils.weekday": _from("airflow.utils.weekday", "WeekDay"),
        "decorators.base sdk.bases.decorator": _from("operators.decorators", Task="TaskFactory"),
        "decorators.python providers.standard.decorators.python": _from(
            "compat.strays", "python_task"
        ),
        "decorators.task_group sdk.definitions.decorators.task_group": _from(
            "graph.group_decorator", "task_group"
        ),
        "hooks": _from("compat.hooks", "BaseHook")
        | _from("airflow.providers.http.hooks.http", "HttpHook")
        | _from("airflow.providers.mysql.hooks.mysql", "MySqlHook")
        | _from("airflow.providers.postgres.hooks.postgres", "PostgresHook"),
        "hooks.subprocess providers.standard.hooks.subprocess": _from(
            "compat.strays", "SubprocessHook SubprocessResult"
        ),
        "lineage": _from("compat.strays", "AUTO"),
        "models.dag": _from("compat.strays", "DagContext ScheduleInterval get_last_dagrun"),
        "operators": _from("airflow.operators.bash", "BashOperator")
        | _from("airflow.operators.dummy", "DummyOperator")
        | _from("airflow.operators.email", "EmailOperator")
        | _from("airflow.operators.latest_only", "LatestOnlyOperator")
        | _from(
            "airflow.operators.python", "BranchPythonOperator PythonOperator ShortCircuitOperator"
        )
        | _from("airflow.operators.subdag", "SubDagOperator")
        | _from("airflow.operators.trigger_dagrun", "TriggerDagRunOperator"),
        "operators sensors": _from(
            "airflow.operators.sensors",
            "BaseSensorOperator ExternalTaskSensor TimeDeltaSensor TimeSensor",
        ),
        "providers.standard.version_compat": _from(
            "compat.strays", "AIRFLOW_V_3_0_PLUS AIRFLOW_V_3_1_PLUS AIRFLOW_V_3_2_PLUS"
        ),
        "settings": _from("compat.configuration", "SQL_ALCHEMY_CONN"),
        "utils.dates": _from("compat.strays", "date_range")
        | _from("compat.timezone", parse_execution_date="parse"),
        "utils.file": _from("compat.strays", "TemporaryDirectory list_py_file_paths mkdirs"),
        "utils.json": _from("compat.strays", "AirflowJsonEncoder XComDecoder XComEncoder"),
        "utils.net": _from("compat.strays", "get_host_ip_address get_hostname getfqdn"),
        "utils.operator_resources": _from("compat.strays", "Resources"),
        "utils.task_group": _from("compat.strays", "TaskGroupContext"),
        "utils.types": _from("compat.strays", "DagRunTriggeredByType"),
    }
)
