"""Names that Airflow has removed, and that people's files still use."""

from collections.abc import Callable
from typing import Any, TypeVar

from asyncflow.compat.standins.exceptions import AirflowRuntimeError, ErrorResponse, ErrorType
from asyncflow.core import states
from asyncflow.graph.params import NOTSET
from asyncflow.runtime import variables
from asyncflow.runtime.vault import current_vault

F = TypeVar("F", bound=Callable[..., Any])


def apply_defaults(init: F) -> F:
    """Every operator gets its `default_args` without it."""
    return init


class VariableNotFound(KeyError, AirflowRuntimeError):
    """Files for Airflow 2 catch a `KeyError`, and those for Airflow 3 an `AirflowRuntimeError`."""

    __str__ = Exception.__str__

    def __init__(self, message: str) -> None:
        self.args = (f"{message} (VARIABLE_NOT_FOUND)",)
        self.error = ErrorResponse(error=ErrorType.VARIABLE_NOT_FOUND, detail={"message": message})


class Variable(variables.Variable):
    @classmethod
    def get(
        cls,
        key: str,
        default: Any = NOTSET,
        deserialize_json: bool = False,
        *,
        default_var: Any = NOTSET,
    ) -> Any:
        try:
            return super().get(key, default_var if default is NOTSET else default, deserialize_json)
        except variables.VariableNotFound as error:
            raise VariableNotFound(str(error)) from None

    @classmethod
    def delete(cls, key: str, session: object = None) -> int:  # type: ignore[override]
        """Airflow 2 counts the rows that it has deleted."""
        count = int(current_vault().get_variable(key) is not None)
        super().delete(key)
        return count

    @classmethod
    def update(
        cls, key: str, value: Any, serialize_json: bool = False, session: object = None
    ) -> None:
        cls.get(key)
        cls.set(key, value, serialize_json=serialize_json)


class State:
    NONE = None
    SCHEDULED, REMOVED, RESTARTING, SHUTDOWN = "scheduled", "removed", "restarting", "shutdown"
    """No task of ours is ever in these."""
    QUEUED = states.QUEUED
    RUNNING = states.RUNNING
    UP_FOR_RETRY = states.UP_FOR_RETRY
    UP_FOR_RESCHEDULE = states.UP_FOR_RESCHEDULE
    DEFERRED = states.DEFERRED
    SUCCESS = states.SUCCESS
    FAILED = states.FAILED
    UPSTREAM_FAILED = states.UPSTREAM_FAILED
    SKIPPED = states.SKIPPED

    task_states = tuple(states.MOVES)
    dag_states = (QUEUED, RUNNING, SUCCESS, FAILED)
    finished_dr_states = states.ENDED_RUN
    finished = states.FINISHED
    unfinished = frozenset(states.MOVES) - states.FINISHED
    failed_states = states.FAILURES
    success_states = states.FINISHED - states.FAILURES
