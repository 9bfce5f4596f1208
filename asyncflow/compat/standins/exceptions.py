"""Those of Airflow's errors and warnings that only its users and providers raise."""

from asyncflow.core.errors import AsyncflowError

ERRORS = """AirflowBadRequest AirflowClusterPolicySkipDag AirflowClusterPolicyViolation
    AirflowDagDuplicatedIdException AirflowOptionalProviderFeatureException AirflowRuntimeError
    AirflowTimetableInvalid ConnectionNotUnique DagRunTriggerException DownstreamTasksSkipped
    PoolNotFound SerializationError TaskInstanceNotFound UnknownExecutorException"""
SENSOR_ERRORS = """AirflowExternalTaskSensorException DuplicateStateError ExternalDagDeletedError
    ExternalDagFailedError ExternalDagNotFoundError ExternalTaskFailedError
    ExternalTaskGroupFailedError ExternalTaskGroupNotFoundError ExternalTaskNotFoundError"""
globals().update(
    {name: type(name, (AsyncflowError,), {}) for name in f"{ERRORS} {SENSOR_ERRORS}".split()}
)


class AirflowProviderDeprecationWarning(DeprecationWarning):
    pass


class RemovedInAirflow3Warning(DeprecationWarning):
    pass
