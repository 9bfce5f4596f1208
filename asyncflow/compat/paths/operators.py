"""Operators, sensors, triggers, hooks and notifiers."""

TABLE = {
    "asyncflow.compat.standins.hooks": {
        "BaseHook": "hooks hooks.base hooks.base_hook sdk sdk.bases.hook",
        "FSHook": "contrib.hooks.fs_hook hooks.filesystem providers.standard.hooks.filesystem",
        "ResumableJobMixin": "sdk",
    },
    "asyncflow.compat.standins.mapped": {
        "DecoratedMappedOperator": "decorators.base sdk.bases.decorator",
        "MappedOperator": "models models.mappedoperator sdk.definitions.mappedoperator",
    },
    "asyncflow.compat.standins.notifiers": {
        "BaseNotifier": "notifications.basenotifier sdk sdk.bases.notifier",
    },
    "asyncflow.compat.standins.sensors": {
        "DateTimeSensorAsync": """providers.standard.sensors.date_time sensors.date_time
            sensors.date_time_sensor""",
        "TimeDeltaSensorAsync": """operators.sensors providers.standard.sensors.time_delta
            sensors.time_delta sensors.time_delta_sensor""",
        "TimeSensorAsync": """operators.sensors providers.standard.sensors.time sensors.time
            sensors.time_sensor""",
        "poke_mode_only": """operators.sensors sdk sdk.bases.sensor sensors.base
            sensors.base_sensor_operator""",
    },
    "asyncflow.operators.base": {
        "AbstractOperator=BaseOperator": "models.abstractoperator models.operator",
        "BaseAsyncOperator BaseOperator": "models models.baseoperator sdk sdk.bases.operator",
        "DummyOperator=EmptyOperator": """operators operators.dummy operators.dummy_operator
            operators.empty providers.standard.operators.empty""",
        "EmptyOperator": """operators.dummy operators.dummy_operator operators.empty
            providers.standard.operators.empty""",
        "Operator=BaseOperator": "models models.abstractoperator models.operator sdk.types",
    },
    "asyncflow.operators.bash": {
        "BashOperator": """operators operators.bash operators.bash_operator
            providers.standard.operators.bash""",
    },
    "asyncflow.operators.branch": {
        "BaseBranchOperator BranchMixIn": """operators.branch operators.branch_operator
            providers.standard.operators.branch sdk sdk.bases.branch""",
        "SkipMixin XCOM_SKIPMIXIN_KEY=SKIP_KEY": """models models.skipmixin
            providers.standard.utils.skipmixin sdk sdk.bases.skipmixin utils.skipmixin""",
    },
    "asyncflow.operators.email": {
        "EmailOperator": """operators operators.email operators.email_operator
            providers.smtp.operators.smtp""",
    },
    "asyncflow.operators.external_task": {
        "ExternalTaskMarker": """operators.sensors providers.standard.sensors.external_task
            sensors.external_task sensors.external_task_sensor""",
        "ExternalTaskSensor": """operators operators.sensors
            providers.standard.sensors.external_task sensors sensors.external_task
            sensors.external_task_sensor""",
    },
    "asyncflow.operators.hitl": {
        "ApprovalOperator HITLBranchOperator HITLEntryOperator HITLOperator request_input": """
            providers.standard.operators.hitl""",
        "HITLRejectException HITLTimeoutError HITLTriggerEventError": """
            providers.standard.exceptions providers.standard.operators.hitl""",
    },
    "asyncflow.operators.isolated.environments": {"is_venv_installed": "operators.python"},
    "asyncflow.operators.isolated.operators": {
        """BranchExternalPythonOperator BranchPythonVirtualenvOperator ExternalPythonOperator
            PythonVirtualenvOperator""": """operators.python operators.python_operator
            providers.standard.operators.python""",
    },
    "asyncflow.operators.mapped": {
        "OperatorPartial=PartialOperator": """models.baseoperator models.mappedoperator
            sdk.bases.operator sdk.definitions.mappedoperator""",
    },
    "asyncflow.operators.other_dags": {
        "SkippedStatePropagationOptions": "operators.subdag operators.subdag_operator",
        "SubDagOperator": "operators operators.subdag operators.subdag_operator",
        "TriggerDagRunOperator": """operators operators.dagrun_operator operators.trigger_dagrun
            providers.standard.operators.trigger_dagrun""",
    },
    "asyncflow.operators.python": {
        "BranchPythonOperator PythonOperator ShortCircuitOperator": """operators
            operators.python operators.python_operator providers.standard.operators.python""",
    },
    "asyncflow.operators.sensors": {
        "BaseSensorOperator": """operators operators.sensors sdk sdk.bases.sensor sensors
            sensors.base sensors.base_sensor_operator""",
        "BashSensor": "contrib.sensors.bash_sensor providers.standard.sensors.bash sensors.bash",
        "DirectoryFileDeleteTrigger FileDeleteTrigger FileTrigger": """
            providers.standard.triggers.file triggers.file""",
        "FileSensor": """contrib.sensors.file_sensor providers.standard.sensors.filesystem
            sensors.filesystem""",
        "PokeReturnValue": """operators.sensors sdk sdk.bases.sensor sensors.base
            sensors.base_sensor_operator""",
        "PythonSensor": """contrib.sensors.python_sensor providers.standard.sensors.python
            sensors.python""",
    },
    "asyncflow.operators.smooth": {
        "SmoothOperator": "operators.smooth providers.standard.operators.smooth",
    },
    "asyncflow.operators.temporal": {
        "BranchDateTimeOperator": "operators.datetime providers.standard.operators.datetime",
        "BranchDayOfWeekOperator": "operators.weekday providers.standard.operators.weekday",
        "DateTimeSensor": """
            providers.standard.sensors.date_time sensors.date_time sensors.date_time_sensor""",
        "DateTimeTrigger TimeDeltaTrigger": """providers.standard.triggers.temporal
            triggers.temporal""",
        "DayOfWeekSensor": "providers.standard.sensors.weekday sensors.weekday",
        "LatestOnlyOperator": """operators operators.latest_only operators.latest_only_operator
            providers.standard.operators.latest_only""",
        "TimeDeltaSensor": """operators operators.sensors providers.standard.sensors.time_delta
            sensors sensors.time_delta sensors.time_delta_sensor""",
        "TimeSensor": """operators operators.sensors providers.standard.sensors.time sensors
            sensors.time sensors.time_sensor""",
        "WaitSensor": """operators.sensors providers.standard.sensors.time_delta
            sensors.time_delta sensors.time_delta_sensor""",
        "WeekDay": "contrib.utils.weekday providers.standard.utils.weekday utils.weekday",
    },
    "asyncflow.runtime.waiting": {
        "AirflowRescheduleException TaskDeferred": "exceptions sdk.exceptions",
        """BaseEventTrigger=BaseTrigger BaseTrigger StartTriggerArgs TaskFailedEvent
            TaskSkippedEvent TaskSuccessEvent TriggerEvent""": "triggers.base",
    },
}
