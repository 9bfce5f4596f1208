"""Which of our objects each `airflow.*` name is. Airflow 1.10's, 2's and 3's paths all answer."""

from asyncflow.compat import operator_paths, partition_paths, provider_paths, utility_paths
from asyncflow.compat.tables import Names, merged
from asyncflow.compat.tables import names_from as _from

_DAG_2 = _from("compat.dags", DAG="Airflow2DAG", dag="airflow2_dag")
_DAG_3 = _from("compat.dags", DAG="Airflow3DAG", dag="airflow3_dag")
_TASK = _from("operators.decorators", "task")
_BRACKETS = _from("operators.decorators", "setup teardown")
_SENSOR = _from("operators.sensors", "BaseSensorOperator PokeReturnValue") | _from(
    "compat.old_spellings", "poke_mode_only"
)
_RETRY_POLICY = _from(
    "graph.retry_policy", "ExceptionRetryPolicy RetryAction RetryDecision RetryPolicy RetryRule"
)
_WEIGHT_RULE = _from("graph.weights", "WeightRule")
_MAPPED = _from("operators.mapped", "MappedOperator")
_GROUP = _from("graph.group", "TaskGroup")
_GROUP_DECORATOR = _from("graph.group_decorator", "task_group")
_CHAINS = _from("graph.edges", "chain chain_linear cross_downstream")
_LABEL = _from("graph.edges", "Label", EdgeModifier="Label")
_PARAM = _from("graph.params", "Param ParamsDict DagParam")
_NOTSET = _from("graph.params", "NOTSET ArgNotSet")
_XCOM_ARG = _from("graph.outputs", "XComArg")
_LITERAL = _from("graph.placeholders", "literal")
_RETURN_KEY = _from("graph.outputs", XCOM_RETURN_KEY="RETURN_KEY")
_OPERATOR = _from("operators.base", "BaseOperator BaseAsyncOperator")
_SKIP = _from("operators.branch", "SkipMixin", XCOM_SKIPMIXIN_KEY="SKIP_KEY")
_BRANCH = _from("operators.branch", "BaseBranchOperator BranchMixIn")
_CONTEXT = _from("runtime.context", "Context")
_CURRENT_CONTEXT = _from("runtime.context", "get_current_context")
_CONNECTION = _from("runtime.connections", "Connection")
_VARIABLE = _from("compat.old_spellings", "Variable")
_HOOK = _from("compat.hooks", "BaseHook")
_NOTIFIER = _from("compat.notifiers", "BaseNotifier")
_TASK_INSTANCE = _from("compat.models", "TaskInstance")
_DAG_RUN = _from("compat.models", "DagRun")
_RULE = _from("core.rules", "TriggerRule")
_STATES = _from("core.states", "DagRunState TaskInstanceState")
_MASK = _from("runtime.secrets", "mask_secret")
_MACROS = _from("runtime.macros", "ds_add ds_format datetime_diff_for_humans")
_APPLY_DEFAULTS = _from("compat.old_spellings", "apply_defaults")
_TIMEZONE = _from(
    "compat.timezone",
    """utc utcnow datetime parse make_aware make_naive convert_to_utc is_naive is_localized
    coerce_datetime""",
)
_INTERVAL_TIMETABLES = _from(
    "graph.periodic", "CronDataIntervalTimetable DeltaDataIntervalTimetable"
)
_TRIGGER_TIMETABLES = _from(
    "graph.periodic", "CronTriggerTimetable DeltaTriggerTimetable MultipleCronTriggerTimetable"
)
_EVENTS_TIMETABLE = _from("graph.schedules", "EventsTimetable")
_ASSET_TIMETABLE = _from("graph.schedules", "AssetOrTimeSchedule")
_ASSETS = _from("graph.assets", "Asset AssetAlias AssetAll AssetAny AssetWatcher BaseAsset")
_ASSET_DECORATOR = _from("compat.assets", "asset")
_METADATA = _from("graph.assets", "Metadata")
_DATASET = _from("compat.assets", "Dataset")
_DATASETS = _DATASET | _from(
    "graph.assets", DatasetAlias="AssetAlias", DatasetAll="AssetAll", DatasetAny="AssetAny"
)
_EXCEPTIONS = _from(
    "core.errors",
    """AirflowException AirflowSkipException AirflowFailException AirflowNotFoundException
    AirflowTaskTimeout AirflowTaskTerminated AirflowDagCycleException DuplicateTaskIdFound
    ParamValidationError TaskNotFound XComNotFound AirflowSensorTimeout DagNotFound
    DagRunAlreadyExists TaskDeferralError TaskDeferralTimeout""",
) | _from("runtime.waiting", "TaskDeferred AirflowRescheduleException")

_EMPTY = _from("operators.base", "EmptyOperator", DummyOperator="EmptyOperator")
_BASH = _from("operators.bash", "BashOperator")
_PYTHON = (
    _TASK
    | _CURRENT_CONTEXT
    | _from("operators.python", "PythonOperator BranchPythonOperator ShortCircuitOperator")
)

_EMAIL = _from("operators.email", "EmailOperator")
_SUBDAG = _from("operators.other_dags", "SubDagOperator SkippedStatePropagationOptions")
_TRIGGER_DAG = _from("operators.other_dags", "TriggerDagRunOperator")
_LATEST_ONLY = _from("operators.temporal", "LatestOnlyOperator")
_EXTERNAL_TASK = _from("operators.external_task", "ExternalTaskSensor ExternalTaskMarker")
_BASH_SENSOR = _from("operators.sensors", "BashSensor")
_FILE_SENSOR = _from("operators.sensors", "FileSensor")
_PYTHON_SENSOR = _from("operators.sensors", "PythonSensor")
_DATE_TIME_SENSOR = _from(
    "operators.temporal", "DateTimeSensor", DateTimeSensorAsync="DateTimeSensor"
)
_TIME_SENSOR = _from("operators.temporal", "TimeSensor", TimeSensorAsync="TimeSensor")
_DELTA_SENSOR = _from("operators.temporal", "TimeDeltaSensor WaitSensor") | _from(
    "compat.old_spellings", "TimeDeltaSensorAsync"
)

# Each of these lives at `airflow.NAME` and at `airflow.providers.standard.NAME`.
_STANDARD: dict[str, Names] = {
    "operators.bash": _BASH,
    "operators.branch": _BRANCH,
    "operators.empty": _EMPTY,
    "operators.python": _PYTHON,
    "operators.datetime": _from("operators.temporal", "BranchDateTimeOperator"),
    "operators.latest_only": _LATEST_ONLY,
    "operators.trigger_dagrun": _TRIGGER_DAG,
    "operators.weekday": _from("operators.temporal", "BranchDayOfWeekOperator"),
    "sensors.bash": _BASH_SENSOR,
    "sensors.date_time": _DATE_TIME_SENSOR,
    "sensors.external_task": _EXTERNAL_TASK,
    "sensors.filesystem": _FILE_SENSOR,
    "sensors.python": _PYTHON_SENSOR,
    "sensors.time": _TIME_SENSOR,
    "sensors.time_delta": _DELTA_SENSOR,
    "sensors.weekday": _from("operators.temporal", "DayOfWeekSensor"),
    "triggers.file": _from("operators.sensors", "FileTrigger"),
    "triggers.temporal": _from("operators.temporal", "DateTimeTrigger TimeDeltaTrigger"),
    "utils.skipmixin": _SKIP,
    "utils.weekday": _from("operators.temporal", "WeekDay"),
}

_OTHERS: dict[str, Names] = {
    "contrib.sensors.bash_sensor": _BASH_SENSOR,
    "contrib.sensors.file_sensor": _FILE_SENSOR,
    "contrib.sensors.python_sensor": _PYTHON_SENSOR,
    "datasets": _DATASETS,
    "datasets.metadata": _from("compat.assets", "Metadata"),
    "decorators": _TASK | _BRACKETS | _GROUP_DECORATOR | {"dag": _DAG_2["dag"]},
    "exceptions": _EXCEPTIONS,
    "hooks.base": _HOOK,
    "hooks.base_hook": _HOOK,
    "macros": _MACROS,
    "models": {"DAG": _DAG_2["DAG"]}
    | _OPERATOR
    | _VARIABLE
    | _CONNECTION
    | _TASK_INSTANCE
    | _DAG_RUN
    | _PARAM
    | _SKIP,
    "models.baseoperator": _OPERATOR | _CHAINS,
    "models.connection": _CONNECTION,
    "models.dag": _DAG_2,
    "models.dagrun": _DAG_RUN,
    "models.mappedoperator": _MAPPED,
    "models.param": _PARAM,
    "models.skipmixin": _SKIP,
    "models.taskinstance": _TASK_INSTANCE | _CONTEXT,
    "models.variable": _VARIABLE,
    "models.xcom": _RETURN_KEY,
    "models.xcom_arg": _XCOM_ARG,
    "notifications.basenotifier": _NOTIFIER,
    "operators.bash_operator": _BASH,
    "operators.branch_operator": _BRANCH,
    "operators.dagrun_operator": _TRIGGER_DAG,
    "operators.dummy": _EMPTY,
    "operators.dummy_operator": _EMPTY,
    "operators.email": _EMAIL,
    "operators.email_operator": _EMAIL,
    "operators.latest_only_operator": _LATEST_ONLY,
    "operators.python_operator": _PYTHON,
    "operators.sensors": _SENSOR | _EXTERNAL_TASK | _TIME_SENSOR | _DELTA_SENSOR,
    "operators.subdag": _SUBDAG,
    "operators.subdag_operator": _SUBDAG,
    "providers.smtp.operators.smtp": _EMAIL,
    "sdk": {
        **_DAG_3,
        **_BRACKETS,
        **_SENSOR,
        **_RETRY_POLICY,
        **_WEIGHT_RULE,
        **_from("operators.decorators", "result"),
        **_TASK,
        **_GROUP,
        **_GROUP_DECORATOR,
        **_CHAINS,
        **_LABEL,
        **_PARAM,
        **_XCOM_ARG,
        **_LITERAL,
        **_OPERATOR,
        **_SKIP,
        **_BRANCH,
        **_CONTEXT,
        **_CURRENT_CONTEXT,
        **_CONNECTION,
        **_VARIABLE,
        **_HOOK,
        **_NOTIFIER,
        **_TASK_INSTANCE,
        **_RULE,
        **_STATES,
        **_INTERVAL_TIMETABLES,
        **_TRIGGER_TIMETABLES,
        **_EVENTS_TIMETABLE,
        **_ASSET_TIMETABLE,
        **_ASSETS,
        **_ASSET_DECORATOR,
        **_METADATA,
    },
    "sdk.bases.branch": _BRANCH,
    "sdk.bases.hook": _HOOK,
    "sdk.bases.notifier": _NOTIFIER,
    "sdk.bases.operator": _OPERATOR | _CHAINS,
    "sdk.bases.sensor": _SENSOR,
    "sdk.bases.skipmixin": _SKIP,
    "sdk.definitions.asset": _ASSETS | _DATASET,
    "sdk.definitions.asset.decorators": _ASSET_DECORATOR,
    "sdk.definitions.asset.metadata": _METADATA,
    "sdk.definitions.context": _CONTEXT | _CURRENT_CONTEXT,
    "sdk.definitions.dag": _DAG_3,
    "sdk.definitions.decorators": _TASK | _BRACKETS | _GROUP_DECORATOR | {"dag": _DAG_3["dag"]},
    "sdk.definitions.edges": _LABEL,
    "sdk.definitions.mappedoperator": _MAPPED,
    "sdk.definitions.param": _PARAM,
    "sdk.definitions.retry_policy": _RETRY_POLICY,
    "sdk.definitions.taskgroup": _GROUP,
    "sdk.definitions.timetables.assets": _ASSET_TIMETABLE,
    "sdk.definitions.timetables.events": _EVENTS_TIMETABLE,
    "sdk.definitions.timetables.interval": _INTERVAL_TIMETABLES,
    "sdk.definitions.timetables.trigger": _TRIGGER_TIMETABLES,
    "sdk.definitions.xcom_arg": _XCOM_ARG,
    "sdk.exceptions": _EXCEPTIONS,
    "sdk.execution_time.macros": _MACROS,
    "sdk.log": _MASK,
    "sdk.timezone": _TIMEZONE,
    "sensors.base": _SENSOR,
    "sensors.base_sensor_operator": _SENSOR,
    "sensors.date_time_sensor": _DATE_TIME_SENSOR,
    "sensors.external_task_sensor": _EXTERNAL_TASK,
    "sensors.time_delta_sensor": _DELTA_SENSOR,
    "sensors.time_sensor": _TIME_SENSOR,
    "task.trigger_rule": _RULE,
    "task.weight_rule": _WEIGHT_RULE,
    "timetables.assets": _ASSET_TIMETABLE,
    "timetables.base": _from(
        "graph.timetables", "DagRunInfo DataInterval TimeRestriction Timetable"
    ),
    "timetables.datasets": _from("compat.assets", "DatasetOrTimeSchedule"),
    "timetables.events": _EVENTS_TIMETABLE,
    "timetables.interval": _INTERVAL_TIMETABLES,
    "timetables.simple": _from(
        "graph.schedules", "NullTimetable OnceTimetable ContinuousTimetable"
    ),
    "timetables.trigger": _TRIGGER_TIMETABLES,
    "triggers.base": _from(
        "runtime.waiting", "BaseTrigger TriggerEvent TaskSuccessEvent TaskSkippedEvent"
    ),
    "utils": _APPLY_DEFAULTS,
    "utils.context": _CONTEXT,
    "utils.dates": _from("compat.old_spellings", "days_ago"),
    "utils.decorators": _APPLY_DEFAULTS,
    "utils.edgemodifier": _LABEL,
    "utils.email": _from("runtime.mail", "send_email", send_email_smtp="send_email"),
    "utils.helpers": _CHAINS,
    "utils.log.logging_mixin": _from("runtime.log", "LoggingMixin"),
    "utils.log.secrets_masker": _MASK,
    "utils.state": _STATES | _from("compat.old_spellings", "State"),
    "utils.task_group": _GROUP,
    "utils.template": _LITERAL,
    "utils.timezone": _TIMEZONE,
    "utils.trigger_rule": _RULE,
    "utils.types": _NOTSET | _from("core.states", "DagRunType"),
    "utils.weight_rule": _WEIGHT_RULE,
    "utils.xcom": _RETURN_KEY,
    "version": _from("compat.dialects", version="AIRFLOW_VERSION"),
}

_AUTHORING: dict[str, Names] = {
    "airflow": {"DAG": _DAG_2["DAG"]}
    | _XCOM_ARG
    | _DATASET
    | _from("graph.assets", "Asset")
    | _from("core.errors", "AirflowException")
    | _from("compat.dialects", __version__="AIRFLOW_VERSION"),
    **{f"airflow.{path}": names for path, names in (_STANDARD | _OTHERS).items()},
    **{f"airflow.providers.standard.{path}": names for path, names in _STANDARD.items()},
}
MODULES = merged(
    _AUTHORING,
    operator_paths.MODULES,
    partition_paths.MODULES,
    utility_paths.MODULES,
    provider_paths.MODULES,
)
