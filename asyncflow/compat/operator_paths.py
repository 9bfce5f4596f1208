"""More `airflow.*` names, as in `paths`: other Pythons, questions to people, and object storage."""

from asyncflow.compat.tables import Names, names_from

_OTHER_PYTHON = names_from(
    "operators.isolated.operators",
    """PythonVirtualenvOperator ExternalPythonOperator BranchPythonVirtualenvOperator
    BranchExternalPythonOperator""",
)
_CAN_BUILD = names_from("operators.isolated.environments", "is_venv_installed")
_SMOOTH = names_from("operators.smooth", "SmoothOperator")
_HITL_ERRORS = names_from(
    "operators.hitl", "HITLRejectException HITLTimeoutError HITLTriggerEventError"
)
_HITL = names_from(
    "operators.hitl",
    "HITLOperator ApprovalOperator HITLBranchOperator HITLEntryOperator request_input",
)
_CONDITIONS = names_from("operators.conditions", "run_if skip_if")
_PATH = names_from("runtime.object_storage", "ObjectStoragePath")
_STORE = names_from("runtime.filesystems", "ObjectStore attach")
_FS = names_from("runtime.filesystems", "get_fs has_fs")

MODULES: dict[str, Names] = {
    "airflow.decorators.condition": _CONDITIONS,
    "airflow.io": _FS | _STORE,
    "airflow.io.path": _PATH,
    "airflow.io.store": _STORE,
    "airflow.operators.python": _OTHER_PYTHON | _CAN_BUILD,
    "airflow.operators.python_operator": _OTHER_PYTHON,
    "airflow.operators.smooth": _SMOOTH,
    "airflow.providers.standard.exceptions": _HITL_ERRORS,
    "airflow.providers.standard.operators.hitl": _HITL | _HITL_ERRORS,
    "airflow.providers.standard.operators.python": _OTHER_PYTHON,
    "airflow.providers.standard.operators.smooth": _SMOOTH,
    "airflow.sdk": _PATH,
    "airflow.sdk.definitions.decorators.condition": _CONDITIONS,
    "airflow.sdk.io": _PATH | _FS | _STORE,
    "airflow.sdk.io.fs": _FS,
    "airflow.sdk.io.path": _PATH,
    "airflow.sdk.io.store": _STORE,
}
