"""Names that Airflow has removed, and that people's files still use."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from asyncflow.compat import leniency, plugins, providers
from asyncflow.core import states
from asyncflow.core.dates import to_utc
from asyncflow.core.extensions import EXTENSIONS
from asyncflow.graph.params import NOTSET
from asyncflow.graph.task import ARGUMENT_ALIASES
from asyncflow.operators.temporal import TimeDeltaSensor
from asyncflow.runtime import variables

F = TypeVar("F", bound=Callable[..., Any])

ARGUMENT_ALIASES.update(provide_context=None, task_concurrency="max_active_tis_per_dag")
EXTENSIONS["macros"].append(plugins.macros_of)
EXTENSIONS["decorators"].append(providers.task_decorator)
EXTENSIONS["hooks"].append(providers.hook_for)
for _state in leniency.UNREACHED_STATES:  # Not as members, which would need moves of their own.
    setattr(states.TaskInstanceState, _state.upper(), _state)


def days_ago(
    n: int, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0
) -> datetime:
    today = datetime.now(UTC).replace(
        hour=hour, minute=minute, second=second, microsecond=microsecond
    )
    return to_utc(today - timedelta(days=n))


def apply_defaults(init: F) -> F:
    """Every operator gets its `default_args` without it."""
    return init


def poke_mode_only(cls: F) -> F:
    """Asks for what the mode "poke" gives in any case."""
    return cls


class TimeDeltaSensorAsync(TimeDeltaSensor):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"deferrable": True})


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
        return super().get(key, default_var if default is NOTSET else default, deserialize_json)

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
