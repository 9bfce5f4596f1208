"""The states of task instances and runs, with Airflow's values, and the moves between them."""

from enum import StrEnum


class TaskInstanceState(StrEnum):
    """Where a task instance is in its life. One that still waits for its upstreams has `None`."""

    QUEUED = "queued"
    RUNNING = "running"
    UP_FOR_RETRY = "up_for_retry"
    SUCCESS = "success"
    FAILED = "failed"
    UPSTREAM_FAILED = "upstream_failed"
    SKIPPED = "skipped"


class DagRunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"


# Reading a member from its enum costs a descriptor call, so the engine uses these.
QUEUED = TaskInstanceState.QUEUED
RUNNING = TaskInstanceState.RUNNING
UP_FOR_RETRY = TaskInstanceState.UP_FOR_RETRY
SUCCESS = TaskInstanceState.SUCCESS
FAILED = TaskInstanceState.FAILED
UPSTREAM_FAILED = TaskInstanceState.UPSTREAM_FAILED
SKIPPED = TaskInstanceState.SKIPPED

FINISHED = frozenset({SUCCESS, FAILED, UPSTREAM_FAILED, SKIPPED})
FAILURES = frozenset({FAILED, UPSTREAM_FAILED})

MOVES: dict[TaskInstanceState | None, frozenset[TaskInstanceState]] = {
    None: frozenset({QUEUED, RUNNING, FAILED, UPSTREAM_FAILED, SKIPPED}),
    QUEUED: frozenset({RUNNING, FAILED, SKIPPED}),
    RUNNING: frozenset({SUCCESS, FAILED, SKIPPED, UP_FOR_RETRY}),
    UP_FOR_RETRY: frozenset({QUEUED, RUNNING, FAILED}),
    **dict.fromkeys(FINISHED, frozenset()),
}
