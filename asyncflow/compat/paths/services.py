"""Airflow's web server, command, executors and log handlers, which libraries extend."""

TABLE = {
    "asyncflow.compat.standins.permissions": {
        """ACTION_CAN_ACCESS_MENU ACTION_CAN_CREATE ACTION_CAN_DELETE ACTION_CAN_EDIT
            ACTION_CAN_READ RESOURCE_ASSET RESOURCE_CONNECTION RESOURCE_DAG RESOURCE_DAG_RUN
            RESOURCE_DATASET RESOURCE_TASK_INSTANCE RESOURCE_VARIABLE RESOURCE_WEBSITE""": """
            security.permissions""",
    },
    "asyncflow.compat.standins.services": {
        """AccessView=Access AssetAliasDetails=Declared AssetDetails=Declared
            ConnectionDetails=Declared DagAccessEntity=Access DagDetails=Declared
            DatasetDetails=Declared PoolDetails=Declared VariableDetails=Declared""": """
            api_fastapi.auth.managers.models.resource_details
            auth.managers.models.resource_details""",
        """ARG_BUNDLE_NAME=ARGUMENT ARG_DAG_ID=ARGUMENT ARG_EXECUTION_DATE=ARGUMENT
            ARG_LOGICAL_DATE=ARGUMENT ARG_OUTPUT_PATH=ARGUMENT ARG_SUBDIR=ARGUMENT
            ARG_VERBOSE=ARGUMENT ActionCommand=Declared Arg=Declared CLICommand=Declared
            DefaultHelpParser GroupCommand=Declared lazy_load_command=Declared
            positive_int=Declared""": "cli.cli_config",
        "AUTH_DB AUTH_LDAP AUTH_OAUTH AUTH_OID AUTH_REMOTE_USER": "www.fab_security.manager",
        "AirflowApp=Declared": "utils.airflow_flask_app",
        "AirflowBaseView=Declared": "www.views",
        "AirflowRouter=Routes": "api_fastapi.common.router",
        "AirflowSecurityManagerV2": "www.security_manager",
        "AssetScope BaseStoreBackend TaskScope": "sdk.state",
        "BaseAuthManager=Declared COOKIE_NAME_JWT_TOKEN=COOKIE_NAME ResourceMethod=Access": """
            api_fastapi.auth.managers.base_auth_manager
            auth.managers.base_auth_manager""",
        "BaseDagBundle": "dag_processing.bundles.base",
        "BaseExecutor": "executors.base_executor",
        "BaseModel=Declared": "api_fastapi.core_api.base",
        "BaseUser=Declared": """api_fastapi.auth.managers.models.base_user
            auth.managers.models.base_user""",
        "CustomTTYColoredFormatter": "utils.log.colored_log",
        "DagRun=DagRunMessage TIRunContext": "api_fastapi.execution_api.datamodels.taskinstance",
        "EventScheduler": "utils.event_scheduler",
        "ExecuteCallback ExecuteTask": "executors.workloads",
        "ExecutorLoader": "executors.executor_loader",
        "ExternalLoggingMixin RedirectStdHandler": "utils.log.logging_mixin",
        "FabAirflowSecurityManagerOverride": "auth.managers.fab.security_manager.override",
        "FabAuthManager": "auth.managers.fab.fab_auth_manager",
        "FileProcessorHandler": "utils.log.file_processor_handler",
        "FileTaskHandler": "utils.log.file_task_handler",
        "JSONFormatter": "utils.log.json_formatter",
        "KUBERNETES_EXECUTOR": "executors.executor_constants",
        "NonCachingFileHandler NonCachingRotatingFileHandler": "utils.log.non_caching_file_handler",
        "SecretsMasker _secrets_masker": """sdk._shared.secrets_masker
            sdk.execution_time.secrets_masker utils.log.secrets_masker""",
        "TaskHandlerWithCustomFormatter": "utils.log.task_handler_with_custom_formatter",
        "TaskInstanceUuid": "executors.workloads.types",
        "TaskLogReader": "utils.log.log_reader",
        "TimezoneAware": "utils.log.timezone_aware",
        "WorkloadType": "executors.workloads.base",
        "action_cli=unchanged get_bagged_dag get_dag": "utils.cli",
        "csrf": "www.app",
        "ctx_indiv_trigger": "utils.log.trigger_handler",
        "AUTH_MANAGER_FASTAPI_APP_PREFIX=AUTH_PREFIX get_auth_manager get_cookie_path": """
            api_fastapi.app""",
        "get_attr_renderer": "www.utils",
        "has_access=unchanged has_access_dag=unchanged has_access_view=unchanged": "www.auth",
        "providers_configuration_loaded=unchanged": "utils.providers_configuration_loader",
    },
}
