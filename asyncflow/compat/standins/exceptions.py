"""Those of Airflow's errors and warnings that only its users and providers raise."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from asyncflow.core.errors import AsyncflowError

ERRORS = """AirflowBadRequest AirflowClusterPolicySkipDag AirflowClusterPolicyViolation
    AirflowDagDuplicatedIdException AirflowOptionalProviderFeatureException
    AirflowTimetableInvalid ConnectionNotUnique DagRunTriggerException DownstreamTasksSkipped
    PoolNotFound SerializationError TaskInstanceNotFound UnknownExecutorException"""
SENSOR_ERRORS = """AirflowExternalTaskSensorException DuplicateStateError ExternalDagDeletedError
    ExternalDagFailedError ExternalDagNotFoundError ExternalTaskFailedError
    ExternalTaskGroupFailedError ExternalTaskGroupNotFoundError ExternalTaskNotFoundError"""
globals().update(
    {name: type(name, (AsyncflowError,), {}) for name in f"{ERRORS} {SENSOR_ERRORS}".split()}
)


class ErrorType(Enum):
    API_SERVER_ERROR = "API_SERVER_ERROR"
    ASSET_NOT_FOUND = "ASSET_NOT_FOUND"
    ASSET_STORE_NOT_FOUND = "ASSET_STORE_NOT_FOUND"
    CONNECTION_NOT_FOUND = "CONNECTION_NOT_FOUND"
    DAGRUN_ALREADY_EXISTS = "DAGRUN_ALREADY_EXISTS"
    GENERIC_ERROR = "GENERIC_ERROR"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    TASK_STORE_NOT_FOUND = "TASK_STORE_NOT_FOUND"
    VARIABLE_NOT_FOUND = "VARIABLE_NOT_FOUND"
    XCOM_NOT_FOUND = "XCOM_NOT_FOUND"


@dataclass(kw_only=True)
class ErrorResponse:
    error: ErrorType = ErrorType.GENERIC_ERROR
    detail: dict[str, Any] | None = None


class AirflowRuntimeError(Exception):
    def __init__(self, error: ErrorResponse) -> None:
        super().__init__(error)
        self.error = error


class AirflowProviderDeprecationWarning(DeprecationWarning):
    pass


class RemovedInAirflow3Warning(DeprecationWarning):
    pass
