"""Which of our objects each `airflow.*` name is. Airflow 1.10's, 2's and 3's paths all answer."""

Names = dict[str, str]
"""Maps a name to the module of ours that has it, and to `:its_name_there` if that differs."""


def _from(home: str, names: str = "", **renamed: str) -> Names:
    return dict.fromkeys(names.split(), home) | {
        new: f"{home}:{old}" for new, old in renamed.items()
    }


_DAG_2 = _from("compat.dags", DAG="Airflow2DAG", dag="airflow2_dag")
_DAG_3 = _from("compat.dags", DAG="Airflow3DAG", dag="airflow3_dag")
_TASK = _from("operators.decorators", "task")
_GROUP = _from("graph.group", "TaskGroup")
_GROUP_DECORATOR = _from("graph.group", "task_group")
_CHAINS = _from("graph.edges", "chain chain_linear cross_downstream")
_LABEL = _from("graph.edges", "Label", EdgeModifier="Label")
_PARAM = _from("graph.params", "Param ParamsDict DagParam")
_NOTSET = _from("graph.params", "NOTSET ArgNotSet")
_XCOM_ARG = _from("graph.placeholders", "XComArg")
_LITERAL = _from("graph.placeholders", "literal")
_RETURN_KEY = _from("graph.placeholders", XCOM_RETURN_KEY="RETURN_KEY")
_OPERATOR = _from("operators.base", "BaseOperator BaseAsyncOperator")
_SKIP = _from("operators.branch", "SkipMixin", XCOM_SKIPMIXIN_KEY="SKIP_KEY")
_BRANCH = _from("operators.branch", "BaseBranchOperator BranchMixIn")
_CONTEXT = _from("runtime.context", "Context")
_CURRENT_CONTEXT = _from("runtime.context", "get_current_context")
_CONNECTION = _from("runtime.connections", "Connection")
_VARIABLE = _from("compat.old_spellings", "Variable")
_HOOK = _from("compat.hooks", "BaseHook")
_TASK_INSTANCE = _from("runtime.task_instance", "TaskInstance")
_DAG_RUN = _from("runtime.run_info", "DagRun")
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
    "graph.timetables", "CronDataIntervalTimetable DeltaDataIntervalTimetable"
)
_TRIGGER_TIMETABLES = _from("graph.timetables", "CronTriggerTimetable DeltaTriggerTimetable")
_EXCEPTIONS = _from(
    "core.errors",
    """AirflowException AirflowSkipException AirflowFailException AirflowNotFoundException
    AirflowTaskTimeout AirflowTaskTerminated AirflowDagCycleException DuplicateTaskIdFound
    ParamValidationError TaskNotFound XComNotFound""",
)

_EMPTY = _from("operators.base", "EmptyOperator", DummyOperator="EmptyOperator")
_BASH = _from("operators.bash", "BashOperator")
_PYTHON = (
    _TASK
    | _CURRENT_CONTEXT
    | _from("operators.python", "PythonOperator BranchPythonOperator ShortCircuitOperator")
)

# Each of these lives at `airflow.NAME` and at `airflow.providers.standard.NAME`.
_STANDARD: dict[str, Names] = {
    "operators.bash": _BASH,
    "operators.branch": _BRANCH,
    "operators.empty": _EMPTY,
    "operators.python": _PYTHON,
    "utils.skipmixin": _SKIP,
}

_OTHERS: dict[str, Names] = {
    "decorators": _TASK | _GROUP_DECORATOR | {"dag": _DAG_2["dag"]},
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
    "models.param": _PARAM,
    "models.skipmixin": _SKIP,
    "models.taskinstance": _TASK_INSTANCE | _CONTEXT,
    "models.variable": _VARIABLE,
    "models.xcom": _RETURN_KEY,
    "models.xcom_arg": _XCOM_ARG,
    "operators.bash_operator": _BASH,
    "operators.branch_operator": _BRANCH,
    "operators.dummy": _EMPTY,
    "operators.dummy_operator": _EMPTY,
    "operators.python_operator": _PYTHON,
    "sdk": {
        **_DAG_3,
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
        **_TASK_INSTANCE,
        **_RULE,
        **_STATES,
        **_INTERVAL_TIMETABLES,
        **_TRIGGER_TIMETABLES,
    },
    "sdk.bases.branch": _BRANCH,
    "sdk.bases.hook": _HOOK,
    "sdk.bases.operator": _OPERATOR | _CHAINS,
    "sdk.bases.skipmixin": _SKIP,
    "sdk.definitions.context": _CONTEXT | _CURRENT_CONTEXT,
    "sdk.definitions.dag": _DAG_3,
    "sdk.definitions.decorators": _TASK | _GROUP_DECORATOR | {"dag": _DAG_3["dag"]},
    "sdk.definitions.edges": _LABEL,
    "sdk.definitions.param": _PARAM,
    "sdk.definitions.taskgroup": _GROUP,
    "sdk.definitions.xcom_arg": _XCOM_ARG,
    "sdk.exceptions": _EXCEPTIONS,
    "sdk.execution_time.macros": _MACROS,
    "sdk.log": _MASK,
    "sdk.timezone": _TIMEZONE,
    "task.trigger_rule": _RULE,
    "timetables.base": _from("graph.timetables", "DataInterval Timetable"),
    "timetables.interval": _INTERVAL_TIMETABLES,
    "timetables.simple": _from(
        "graph.timetables", "NullTimetable OnceTimetable ContinuousTimetable"
    ),
    "timetables.trigger": _TRIGGER_TIMETABLES,
    "utils": _APPLY_DEFAULTS,
    "utils.context": _CONTEXT,
    "utils.dates": _from("compat.old_spellings", "days_ago"),
    "utils.decorators": _APPLY_DEFAULTS,
    "utils.edgemodifier": _LABEL,
    "utils.helpers": _CHAINS,
    "utils.log.logging_mixin": _from("runtime.log", "LoggingMixin"),
    "utils.log.secrets_masker": _MASK,
    "utils.state": _STATES | _from("compat.old_spellings", "State"),
    "utils.task_group": _GROUP,
    "utils.template": _LITERAL,
    "utils.timezone": _TIMEZONE,
    "utils.trigger_rule": _RULE,
    "utils.types": _NOTSET,
    "utils.xcom": _RETURN_KEY,
    "version": _from("compat.dialects", version="AIRFLOW_VERSION"),
}

MODULES: dict[str, Names] = {
    "airflow": {"DAG": _DAG_2["DAG"]}
    | _XCOM_ARG
    | _from("core.errors", "AirflowException")
    | _from("compat.dialects", __version__="AIRFLOW_VERSION"),
    **{f"airflow.{path}": names for path, names in (_STANDARD | _OTHERS).items()},
    **{f"airflow.providers.standard.{path}": names for path, names in _STANDARD.items()},
}
