"""The states of task instances and runs, with Airflow's values, and the moves between them."""

from datetime import datetime
from enum import StrEnum


class TaskInstanceState(StrEnum):
    """Where a task instance is in its life. One that still waits for its upstreams has `None`."""

    QUEUED = "queued"
    RUNNING = "running"
    UP_FOR_RETRY = "up_for_retry"
    UP_FOR_RESCHEDULE = "up_for_reschedule"
    """A sensor, from its first poke that found nothing until its end."""
    DEFERRED = "deferred"
    SUCCESS = "success"
    FAILED = "failed"
    UPSTREAM_FAILED = "upstream_failed"
    SKIPPED = "skipped"


class DagRunState(StrEnum):
    """The state of a run. Each is equal to its name in lower case."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"
    HELD = "held"
    """Stored, and its DAG has so changed that going on might repeat work."""


class DagRunType(StrEnum):
    """What made a run."""

    MANUAL = "manual"
    SCHEDULED = "scheduled"
    BACKFILL_JOB = "backfill"
    ASSET_TRIGGERED = "asset_triggered"
    DATASET_TRIGGERED = "dataset_triggered"

    def generate_run_id(self, logical_date: datetime | None = None, *, suffix: str = "") -> str:
        return f"{self}__{logical_date.isoformat() if logical_date else suffix}"


# Reading a member from its enum costs a descriptor call, so the engine uses these.
QUEUED = TaskInstanceState.QUEUED
RUNNING = TaskInstanceState.RUNNING
UP_FOR_RETRY = TaskInstanceState.UP_FOR_RETRY
UP_FOR_RESCHEDULE = TaskInstanceState.UP_FOR_RESCHEDULE
DEFERRED = TaskInstanceState.DEFERRED
SUCCESS = TaskInstanceState.SUCCESS
FAILED = TaskInstanceState.FAILED
UPSTREAM_FAILED = TaskInstanceState.UPSTREAM_FAILED
SKIPPED = TaskInstanceState.SKIPPED

FINISHED = frozenset({SUCCESS, FAILED, UPSTREAM_FAILED, SKIPPED})
ENDED_RUN = frozenset({DagRunState.SUCCESS, DagRunState.FAILED})
FAILURES = frozenset({FAILED, UPSTREAM_FAILED})

FOR_AN_ANSWER, FOR_A_SIGNAL = FOR_PEOPLE = "waiting for an answer", "waiting for the signal"
"""How the reasons of tasks that wait for people begin."""

_AFTER_A_TRY = frozenset({SUCCESS, FAILED, SKIPPED, UP_FOR_RETRY})
MOVES: dict[TaskInstanceState | None, frozenset[TaskInstanceState | None]] = {
    None: frozenset({None, QUEUED, RUNNING, *FINISHED}),
    QUEUED: frozenset({RUNNING, FAILED, UPSTREAM_FAILED, SKIPPED}),
    RUNNING: _AFTER_A_TRY | {UP_FOR_RESCHEDULE, DEFERRED},
    UP_FOR_RESCHEDULE: _AFTER_A_TRY | {DEFERRED},
    DEFERRED: _AFTER_A_TRY | {RUNNING},
    UP_FOR_RETRY: frozenset({QUEUED, RUNNING, FAILED, SKIPPED}),
    **dict.fromkeys(FINISHED, frozenset()),
}
