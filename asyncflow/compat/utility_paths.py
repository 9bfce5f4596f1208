"""The `airflow.*` names beyond authoring: settings, models, plugins, and what providers use."""

from asyncflow.compat import database, exceptions
from asyncflow.compat.tables import merged, under_airflow
from asyncflow.compat.tables import names_from as _from

_CONF = _from("compat.configuration", "conf")
_DAG_BAG = _from("compat.dag_bag", "DagBag")
_XCOM = _from("compat.models", "XCom", BaseXCom="XCom")
_LINK = _from("compat.plugins", "BaseOperatorLink")
_KEY = _from("runtime.task_instance", "TaskInstanceKey")
_SESSIONS = _from("compat.database", "NEW_SESSION create_session provide_session")
_CLEAR = _from("compat.database", "clear_task_instances")
_PARSING = _from("compat.silent", "get_parsing_context")
_KEYWORDS = _from("compat.decorating", "KeywordParameters determine_kwargs make_kwargs_callable")
_VARIABLES = _from("compat.decorating", "AIRFLOW_VAR_NAME_FORMAT_MAPPING context_to_airflow_vars")
_DECORATING = _from(
    "compat.decorating", "DecoratedOperator get_unique_task_id task_decorator_factory"
)
_TABLE_HOMES = {
    "Base": "models.base",
    "BaseJob": "jobs jobs.base_job",
    "DagCode": "models.dagcode",
    "DagModel": "models.dag",
    "DagPickle": "models.dagpickle",
    "DagTag": "models.dag",
    "ImportError": "models.errors",
    "Job": "jobs.job",
    "Log": "models.log",
    "Pool": "models.pool",
    "RenderedTaskInstanceFields": "models.renderedtifields",
    "SerializedDagModel": "models.serialized_dag",
    "SlaMiss": "models.slamiss",
    "TaskFail": "models.taskfail",
    "TaskReschedule": "models.taskreschedule",
    "Trigger": "models.trigger",
}

_MODULES = {
    "api.client.local_client": _from("compat.models", "Client"),
    "api.common.trigger_dag api.common.experimental.trigger_dag": _from(
        "compat.models", "trigger_dag"
    ),
    "config_templates.airflow_local_settings": _from(
        "compat.configuration", "DEFAULT_LOGGING_CONFIG"
    ),
    "configuration sdk.configuration": _from(
        "compat.configuration", "AIRFLOW_HOME conf get getboolean getfloat getint"
    )
    | _from("compat.exceptions", "AirflowConfigException"),
    "decorators.base sdk.bases.decorator": _DECORATING
    | _KEYWORDS
    | _from("operators.decorators", "TaskDecorator", _TaskDecorator="TaskFactory")
    | _from("operators.mapped", DecoratedMappedOperator="MappedOperator")
    | _from("runtime.calls", is_async_callable="is_async"),
    "decorators": _from("operators.decorators", "TaskDecorator"),
    "exceptions sdk.exceptions": _from(
        "compat.exceptions",
        f"""{exceptions.ERRORS} AirflowConfigException AirflowProviderDeprecationWarning
        RemovedInAirflow3Warning""",
    )
    | _from("core.errors", DagRunNotFound="RunNotFound"),
    "hooks.filesystem contrib.hooks.fs_hook providers.standard.hooks.filesystem": _from(
        "compat.hooks", "FSHook"
    ),
    "lineage.entities": _from("compat.silent", File="Entity", Table="Entity", Column="Entity"),
    "lineage.hook sdk.lineage": _from(
        "compat.silent",
        "HookLineage NoOpCollector get_hook_lineage_collector",
        HookLineageCollector="NoOpCollector",
        HookLineageReader="NoOpCollector",
    ),
    "listeners sdk._shared.listeners": _from("compat.plugins", "hookimpl"),
    "macros sdk.execution_time.macros sdk.macros": _from("runtime.macros", "ds_format_locale"),
    "models": _from("compat.database", database.TABLES)
    | _DAG_BAG
    | _XCOM
    | _LINK
    | _CLEAR
    | _from("operators.mapped", "MappedOperator")
    | _from("operators.base", Operator="BaseOperator"),
    "models.abstractoperator models.operator": _from(
        "operators.base", AbstractOperator="BaseOperator", Operator="BaseOperator"
    ),
    "models.baseoperator models.baseoperatorlink sdk.bases.operatorlink": _LINK,
    "models.dagbag dag_processing.dagbag": _DAG_BAG,
    "models.taskinstance": _KEY | _CLEAR | _from("core.states", "TaskInstanceState"),
    "models.taskinstancekey sdk.types": _KEY,
    "models.taskmixin": _from(
        "graph.edges", DependencyMixin="Linkable", TaskMixin="Linkable", DAGNode="Linkable"
    ),
    "models.xcom sdk.bases.xcom sdk.execution_time.xcom": _XCOM,
    "models.xcom_arg sdk.definitions.xcom_arg": _from("graph.outputs", PlainXComArg="XComArg"),
    "plugins_manager sdk.plugins_manager": _from("compat.plugins", "AirflowPlugin"),
    "providers.standard.exceptions": _from("compat.exceptions", exceptions.SENSOR_ERRORS),
    "providers.standard.triggers.file triggers.file": _from(
        "operators.sensors", "DirectoryFileDeleteTrigger FileDeleteTrigger"
    ),
    "providers.standard.utils.python_virtualenv utils.python_virtualenv": _from(
        "compat.decorating", "write_python_script"
    ),
    "providers_manager sdk.providers_manager_runtime": _from(
        "compat.providers", "ProvidersManager", ProvidersManagerTaskRuntime="ProvidersManager"
    ),
    "sdk": _CONF
    | _LINK
    | _PARSING
    | _from("compat.models", BaseXCom="XCom")
    | _from("compat.hooks", "ResumableJobMixin")
    | _from("compat.silent", AssetAccessControl="Entity"),
    "sdk._shared.module_loading sdk.module_loading utils.module_loading": _from(
        "compat.helpers", "is_valid_dotpath iter_namespace qualname"
    )
    | _from("compat.providers", "import_string"),
    "sdk._shared.secrets_masker sdk.execution_time.secrets_masker sdk.log "
    "utils.log.secrets_masker": _from("runtime.secrets", "mask_secret redact"),
    "sdk.definitions._internal.decorators utils.decorators": _from(
        "compat.decorating", "remove_task_decorator"
    ),
    "sdk.definitions._internal.types": _from("graph.params", "NOTSET ArgNotSet")
    | _from("compat.helpers", "SET_DURING_EXECUTION is_arg_set"),
    "sdk.definitions.connection": _from("runtime.connections", "Connection"),
    "sdk.definitions.context utils.context": _from("compat.decorating", "context_merge") | _PARSING,
    "sdk.definitions.template": _from("graph.placeholders", "literal"),
    "sdk.definitions.variable": _from("compat.old_spellings", "Variable"),
    "sdk sdk.execution_time.context": _from("runtime.state", "NEVER_EXPIRE"),
    "sdk.execution_time.context": _VARIABLES,
    "sdk.execution_time.timeout utils.timeout": _from("compat.timeouts", "timeout"),
    "sdk.execution_time.task_runner": _from("compat.models", RuntimeTaskInstance="TaskInstance"),
    "sdk.observability.stats stats": _from("compat.silent", "Stats"),
    "sdk.timezone utils.timezone": _from(
        "compat.timezone", "from_timestamp parse_timezone utc_epoch"
    ),
    "sdk.types": _from(
        "compat.models", RuntimeTaskInstanceProtocol="TaskInstance", DagRunProtocol="DagRun"
    )
    | _from("operators.base", Operator="BaseOperator"),
    "settings": _from("compat.configuration", "AIRFLOW_HOME DAGS_FOLDER PLUGINS_FOLDER conf")
    | _from("compat.database", "Session engine")
    | _from("compat.silent", "pod_mutation_hook")
    | _from("compat.timezone", TIMEZONE="utc"),
    "task.priority_strategy": _from("compat.plugins", "PriorityWeightStrategy"),
    "triggers.base": _from(
        "runtime.waiting", "StartTriggerArgs TaskFailedEvent", BaseEventTrigger="BaseTrigger"
    ),
    "utils.dag_cycle_tester": _from("compat.dag_bag", "check_cycle", test_cycle="check_cycle"),
    "utils.dag_parsing_context": _PARSING,
    "utils.dates": _from("graph.cron", cron_presets="PRESETS"),
    "utils.db": _SESSIONS | _from("compat.database", "merge_conn"),
    "utils.deprecation_tools": _from("compat.helpers", "add_deprecated_classes"),
    "utils.email": _from("runtime.mail", "build_mime_message"),
    "utils.hashlib_wrapper": _from("compat.helpers", "md5"),
    "utils.helpers": _from(
        "compat.helpers",
        """as_flattened_list as_tuple at_most_one chunks convert_camel_to_snake exactly_one
        is_container merge_dicts prune_dict validate_key""",
    ),
    "utils.operator_helpers": _KEYWORDS | _VARIABLES,
    "utils.platform": _from("compat.helpers", "getuser"),
    "utils.process_utils": _from("compat.helpers", "patch_environ"),
    "utils.session": _SESSIONS,
    "utils.strings": _from("compat.helpers", "to_boolean"),
    "utils.yaml": _from("compat.helpers", "dump safe_load safe_load_all"),
}
MODULES = merged(
    under_airflow(_MODULES),
    *(
        under_airflow({homes: _from("compat.database", name)})
        for name, homes in _TABLE_HOMES.items()
    ),
    {"airflow": _CONF},
)
