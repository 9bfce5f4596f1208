"""Settings, plugins, dates, files, mail and small helpers."""

TABLE = {
    "asyncflow.compat.standins.configuration": {
        "AIRFLOW_HOME": "configuration sdk.configuration settings",
        "DAGS_FOLDER PLUGINS_FOLDER SQL_ALCHEMY_CONN": "settings",
        "DEFAULT_LOGGING_CONFIG": "config_templates.airflow_local_settings",
        "conf": ". configuration sdk sdk.configuration settings",
        "get getboolean getfloat getint": "configuration sdk.configuration",
        "get_airflow_home": "configuration",
    },
    "asyncflow.compat.standins.dates": {"date_range days_ago": "utils.dates"},
    "asyncflow.compat.standins.plugins": {
        "AirflowPlugin": "plugins_manager sdk.plugins_manager",
        "BaseOperatorLink": """models models.baseoperator models.baseoperatorlink sdk
            sdk.bases.operatorlink""",
        "PriorityWeightStrategy": "task.priority_strategy",
        "hookimpl": "listeners sdk._shared.listeners",
    },
    "asyncflow.compat.standins.xcom_backend": {"XComDecoder XComEncoder": "utils.json"},
    "asyncflow.compat.standins.deadlines": {
        "DeadlineAlert DeadlineReference VariableInterval": "sdk sdk.definitions.deadline",
        "AsyncCallback SyncCallback": "sdk sdk.definitions.callback sdk.definitions.deadline",
    },
    "asyncflow.compat.policies": {"pod_mutation_hook": "settings", "hookimpl": "policies"},
    "asyncflow.compat.standins.processes": {
        "SubprocessHook SubprocessResult": "hooks.subprocess providers.standard.hooks.subprocess",
        "_SERIALIZERS=SERIALIZERS": "operators.python providers.standard.operators.python",
        "execute_in_subprocess": "utils.process_utils",
        "prepare_virtualenv": "providers.standard.utils.python_virtualenv utils.python_virtualenv",
    },
    "asyncflow.compat.standins.secrets": {
        "BaseSecretsBackend": """sdk._shared.secrets_backend.base sdk.bases.secrets_backend secrets
            secrets.base_secrets""",
        "EnvironmentVariablesBackend": "secrets.environment_variables",
        "LocalFilesystemBackend": "secrets.local_filesystem",
        "MetastoreBackend": "secrets.metastore",
    },
    "asyncflow.compat.standins.silent": {
        "AUTO": "lineage",
        "AssetAccessControl=Entity": "sdk",
        "Column=Entity File=Entity Table=Entity": "lineage.entities",
        """HookLineage HookLineageCollector=NoOpCollector HookLineageReader=NoOpCollector
            NoOpCollector get_hook_lineage_collector""": "lineage.hook sdk.lineage",
        "Resources": "utils.operator_resources",
        "Stats": "sdk.observability.stats stats",
        "get_parsing_context": """sdk sdk.definitions.context utils.context
            utils.dag_parsing_context""",
    },
    "asyncflow.compat.standins.timezone": {
        "TIMEZONE": "settings",
        """coerce_datetime convert_to_utc datetime from_timestamp is_localized is_naive
            make_aware make_naive parse parse_timezone utc utc_epoch utcnow""": """sdk.timezone
            utils.timezone""",
        "parse_execution_date=parse": "utils.dates",
    },
    "asyncflow.compat.standins.unusable": {
        "AirflowJsonEncoder": "utils.json",
        "renew_from_kt": "security.kerberos",
    },
    "asyncflow.compat.standins.utils": {
        "ArgNotSet": "sdk.definitions._internal.types utils.types",
        "DEFAULT_QUEUE": "models.abstractoperator sdk.definitions._internal.abstractoperator",
        "get_kerberos_principal get_kerberos_principle=get_kerberos_principal": "security.kerberos",
        "remove_escape_codes": "utils.log.logging_mixin",
        "ID_LEN": "models.base",
        "MAX_XCOM_SIZE": "models.xcom utils.xcom",
        "Singleton": "utils.singleton",
        "WEB_COLORS": "settings",
        "SET_DURING_EXECUTION is_arg_set": "sdk.definitions._internal.types",
        "add_deprecated_classes": "utils.deprecation_tools",
        """as_flattened_list as_tuple at_most_one chunks convert_camel_to_snake exactly_one
            is_container merge_dicts prune_dict validate_key""": "utils.helpers",
        "dump safe_load safe_load_all": "utils.yaml",
        "get_host_ip_address": "utils.net",
        "is_valid_dotpath iter_namespace qualname": """sdk._shared.module_loading
            sdk.module_loading utils.module_loading""",
        "list_py_file_paths mkdirs": "utils.file",
        "md5": "utils.hashlib_wrapper",
        "patch_environ": "utils.process_utils",
        "timeout": "sdk.execution_time.timeout utils.timeout",
        "get_random_string to_boolean": "utils.strings",
    },
    "asyncflow.compat.versions": {
        "AIRFLOW_V_3_0_PLUS AIRFLOW_V_3_1_PLUS AIRFLOW_V_3_2_PLUS": """
            providers.standard.version_compat""",
        "__version__=AIRFLOW_VERSION": ".",
        "version=AIRFLOW_VERSION": "version",
    },
    "asyncflow.runtime.calls": {
        "is_async_callable=is_async": "decorators.base sdk.bases.decorator",
    },
    "asyncflow.runtime.filesystems": {
        "ObjectStore attach": "io io.store sdk.io sdk.io.store",
        "get_fs has_fs": "io sdk.io sdk.io.fs",
    },
    "asyncflow.runtime.mail": {
        "build_mime_message send_email=send_by_backend send_email_smtp=send_email": "utils.email",
    },
    "asyncflow.runtime.object_storage": {"ObjectStoragePath": "io.path sdk sdk.io sdk.io.path"},
    "functools": {"cache cached_property": "compat.functools"},
    "getpass": {"getuser": "utils.platform"},
    "socket": {"get_hostname=getfqdn getfqdn": "utils.net"},
    "tempfile": {"TemporaryDirectory": "utils.file"},
    "typing": {
        "Redactable=Any Redacted=Any": """sdk._shared.secrets_masker
            sdk.execution_time.secrets_masker utils.log.secrets_masker""",
        """Literal ParamSpec Protocol Self TypeAlias TypeGuard TypedDict Unpack assert_never
            runtime_checkable""": "typing_compat",
    },
}
