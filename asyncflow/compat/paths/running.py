"""What a running task meets: its context, the models, states and errors."""

from asyncflow.compat.standins.exceptions import ERRORS, SENSOR_ERRORS

TABLE = {
    "asyncflow.compat.standins.context": {
        "AIRFLOW_VAR_NAME_FORMAT_MAPPING context_to_airflow_vars": """sdk.execution_time.context
            utils.operator_helpers""",
        "KeywordParameters determine_kwargs make_kwargs_callable": """decorators.base
            sdk.bases.decorator utils.operator_helpers""",
        "context_merge": "sdk.definitions.context utils.context",
    },
    "asyncflow.compat.standins.dag_bag": {
        "DagBag": "dag_processing.dagbag models models.dagbag",
        "check_cycle test_cycle=check_cycle": "utils.dag_cycle_tester",
    },
    "asyncflow.compat.standins.database": {
        "DatasetAliasEvent expand_alias_to_datasets=expand_alias_to_assets": "datasets",
        "Base": "models models.base",
        "BaseJob": "jobs jobs.base_job models",
        "DagCode": "models models.dagcode",
        "DagModel DagTag": "models models.dag",
        "DagPickle": "models models.dagpickle",
        """DagScheduleDatasetReference DatasetAliasModel DatasetDagRunQueue DatasetEvent
            DatasetModel TaskOutletDatasetReference""": "models.dataset",
        "ExtendedJSON UtcDateTime with_row_locks": "utils.sqlalchemy",
        "ImportError": "models models.errors",
        "Job": "jobs.job models",
        "Log": "models models.log",
        "NEW_SESSION create_session provide_session": "utils.db utils.session",
        "ParseImportError": "models.errors",
        "Pool": "models models.pool",
        "RenderedTaskInstanceFields": "models models.renderedtifields",
        "SerializedDagModel": "models models.serialized_dag",
        "Session configure_orm engine": "settings",
        "SlaMiss": "models models.slamiss",
        "TaskFail": "models models.taskfail",
        "TaskReschedule": "models models.taskreschedule",
        "Trigger": "models models.trigger",
        "AssetAliasModel AssetEvent AssetModel expand_alias_to_assets": "models.asset",
        "SerializedBaseOperator SerializedDAG create_scheduler_operator": """
            serialization.serialized_objects""",
        "SerializedMappedOperator": "serialization.definitions.mappedoperator",
        "clear_task_instances": "models models.dag models.taskinstance",
        "delete_dag": "api.common.delete_dag api.common.experimental.delete_dag",
        "initdb=set_up upgradedb=set_up": "utils.db",
        "initialize=set_up": "settings",
        "merge_conn": "utils.db",
        """set_dag_run_state_to_failed set_dag_run_state_to_queued set_dag_run_state_to_running
            set_dag_run_state_to_success set_state""": """api.common.experimental.mark_tasks
            api.common.mark_tasks""",
    },
    "asyncflow.compat.standins.exceptions": {
        ERRORS: "exceptions sdk.exceptions",
        SENSOR_ERRORS: "providers.standard.exceptions",
        "AirflowRuntimeError": "exceptions sdk.exceptions",
        "ErrorResponse": "sdk.execution_time.comms",
        "ErrorType": "sdk.exceptions sdk.execution_time.comms",
        "AirflowContextDeprecationWarning=RemovedInAirflow3Warning": "utils.context",
        "AirflowProviderDeprecationWarning RemovedInAirflow3Warning": "exceptions sdk.exceptions",
    },
    "asyncflow.compat.standins.models": {
        "BaseXCom": "models models.xcom sdk sdk.bases.xcom sdk.execution_time.xcom",
        "Client": "api.client.local_client",
        "DagRun": "models models.dagrun",
        "DagRunTriggeredByType": "utils.types",
        "DagRunProtocol=DagRun RuntimeTaskInstanceProtocol=TaskInstance": "sdk.types",
        "RuntimeTaskInstance=TaskInstance": "sdk.execution_time.task_runner",
        "TaskInstance": "models models.taskinstance sdk",
        "XCom=BaseXCom": "models models.xcom sdk.bases.xcom sdk.execution_time.xcom",
        "trigger_dag": "api.common.experimental.trigger_dag api.common.trigger_dag",
    },
    "asyncflow.compat.standins.xcoms": {
        "LazyXComAccess=GatheredValues": "models.taskinstance models.xcom",
        "LazyXComSelectSequence=GatheredValues": "models.taskinstance models.xcom",
        "LazyXComSequence=GatheredValues": "sdk.execution_time.lazy_sequence",
    },
    "asyncflow.compat.standins.old_spellings": {
        "State": "utils.state",
        "Variable": "models models.variable sdk sdk.definitions.variable",
        "apply_defaults": "utils utils.decorators",
    },
    "asyncflow.core.errors": {
        """AirflowDagCycleException AirflowFailException AirflowNotFoundException
            AirflowSensorTimeout AirflowSkipException AirflowTaskTerminated AirflowTaskTimeout
            DagNotFound DagRunAlreadyExists DagRunNotFound=RunNotFound DuplicateTaskIdFound
            ParamValidationError TaskDeferralError TaskDeferralTimeout TaskNotFound
            XComNotFound""": "exceptions sdk.exceptions",
        "AirflowException": ". exceptions sdk.exceptions",
    },
    "asyncflow.core.states": {
        "DagRunState": "sdk utils.state",
        "DagRunType": "utils.types",
        "TaskInstanceState": "models.taskinstance sdk utils.state",
    },
    "asyncflow.runtime.configuration": {
        "AirflowConfigException": """configuration exceptions sdk.configuration sdk.exceptions
            sdk._shared.configuration.exceptions""",
    },
    "asyncflow.runtime.connections": {
        "Connection": "models models.connection sdk sdk.definitions.connection",
    },
    "asyncflow.runtime.context": {
        "Context": "models.taskinstance sdk sdk.definitions.context utils.context",
        "get_current_context": """operators.python operators.python_operator
            providers.standard.operators.python sdk sdk.definitions.context""",
    },
    "asyncflow.runtime.log": {"LoggingMixin": "utils.log.logging_mixin"},
    "asyncflow.runtime.macros": {
        "datetime_diff_for_humans ds_add ds_format": "macros sdk.execution_time.macros",
        "ds_format_locale": "macros sdk.execution_time.macros sdk.macros",
    },
    "asyncflow.runtime.secrets": {
        "mask_secret redact should_hide_value_for_key=is_sensitive": """sdk._shared.secrets_masker
            sdk.execution_time.secrets_masker sdk.log utils.log.secrets_masker""",
    },
    "asyncflow.runtime.state": {"NEVER_EXPIRE": "sdk sdk.execution_time.context"},
    "asyncflow.runtime.task_instance": {
        "TaskInstanceKey": "models.taskinstance models.taskinstancekey sdk.types",
    },
}
