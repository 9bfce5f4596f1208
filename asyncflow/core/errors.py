"""The errors that all packages share. A few others are defined beside the code that raises them.

AsyncflowError (also named AirflowException)
    AirflowSkipException, AirflowFailException    raised by a task, to choose how it ends
    AirflowSensorTimeout, TaskDeferralError       a wait that came to nothing
    AirflowNotFoundException                      TaskNotFound, XComNotFound, DagNotFound,
                                                  RunNotFound
    DefinitionError                               ArgumentError, DuplicateTaskIdFound,
                                                  AirflowDagCycleException, ParamValidationError
    DagLoadError, TemplateError, UnsafeCommand, UnserializableValue
    InputError, RunConflict, QueueFull            why a run is refused
    MappingError, DagRunAlreadyExists, NoResult, EngineClosed, FellBehind, SignalTooLate
    BackfillStuck, WorkerDied, CallFailed, MissingExtra
    StoreError                                    StoreDamaged, WriteRefused, LeaseLost, CommitsLost
    StoredError, UndecodableValue
AirflowTaskTimeout, AirflowTaskTerminated         not `Exception`s, so that `except Exception`
                                                  in a task cannot hold it up
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Location(NamedTuple):
    """A place in a user's file."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class AsyncflowError(Exception):
    """The base of our errors. A task that raises it fails, and is retried as usual."""


AirflowException = AsyncflowError


class AirflowSkipException(AsyncflowError):
    """Raise it in a task to end the task as skipped."""


class AirflowFailException(AsyncflowError):
    """Raise it in a task to fail the task without a retry."""


class AirflowSensorTimeout(AirflowFailException):
    """A sensor has waited for its whole `timeout`. It is not retried."""


class TaskDeferralError(AsyncflowError):
    """A deferred task's trigger raised, or ended without an event."""


class TaskDeferralTimeout(TaskDeferralError):
    pass


class MappingError(AsyncflowError):
    """A value cannot be mapped over."""


class DagRunAlreadyExists(AsyncflowError):
    pass


class AirflowNotFoundException(AsyncflowError):
    """Something that was asked for by name does not exist."""


class TaskNotFound(AirflowNotFoundException):
    """The DAG or the run has no such task or map index."""


class DagNotFound(AirflowNotFoundException):
    """No DAG has that id, or its file does not load."""


class RunNotFound(AirflowNotFoundException):
    """The DAG has no run with that id."""


class XComNotFound(AirflowNotFoundException):
    pass


class DefinitionError(AsyncflowError, ValueError):
    """A DAG, or a request to run one, is wrong. `location` is set if the fault lies elsewhere."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


class ArgumentError(DefinitionError, TypeError):
    """An argument is unknown, missing or of the wrong kind."""


class DuplicateTaskIdFound(DefinitionError):
    pass


class AirflowDagCycleException(DefinitionError):
    pass


class ParamValidationError(DefinitionError):
    """A run's conf does not fit a `Param`."""


class InputError(DefinitionError):
    """A run's input does not fit its DAG's model."""


class RunConflict(AsyncflowError):
    """A run of that id exists, with another input, conf or logical date."""


class QueueFull(AsyncflowError):
    """The engine has `max_queued_runs` runs that wait for room, and takes no more for now."""


class BackfillStuck(AsyncflowError):
    """One of its runs waits for a task that has failed in an earlier run."""


class WorkerDied(AsyncflowError):
    """The process in which a try ran has ended before the try did."""


class SignalTooLate(AsyncflowError):
    """The task that waited for a signal has ended without it."""


class DagLoadError(AsyncflowError):
    """A DAG file does not load. What it raised is the cause."""

    def __init__(self, message: str, location: Location) -> None:
        super().__init__(message, location)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: {self.message}"


class TemplateError(AsyncflowError):
    """A template could not be rendered."""


class UnsafeCommand(AirflowFailException):
    """A value from whoever triggered the run would have become shell code."""


class UnserializableValue(AsyncflowError, TypeError):
    """A value cannot be an XCom."""


class UndecodableValue(AsyncflowError):
    """A stored value's class is gone, or has changed so that the value does not fit it."""


class StoreError(AsyncflowError):
    """The store cannot be opened, read or written."""


class StoreDamaged(StoreError):
    """Unlike a full disk or a lock, this will not pass."""


class WriteRefused(StoreError):
    """The store works, and will never take this data."""


class LeaseLost(StoreError):
    """The engine was taken for dead, and its runs have gone to others."""


class CommitsLost(LeaseLost):
    """The store lacks commits that it had answered, as after a failover."""


class StoredError(AsyncflowError):
    """Stands for the error of a try that was read from a store."""

    def __init__(self, text: str, traceback: str = "", data: object = None) -> None:
        super().__init__(text)
        self.traceback, self.data = traceback, data


class CallFailed(AsyncflowError):
    """A task that was run by `.call` has not succeeded. Its error is the cause."""


class NoResult(AsyncflowError):
    """A task has no result, because it has not succeeded."""


class EngineClosed(AsyncflowError, RuntimeError):
    """The engine was used outside its `async with` block."""


class FellBehind(AsyncflowError):
    """A subscriber read too slowly, and has missed events."""


class AirflowTaskTimeout(BaseException):
    """A try passed its `execution_timeout`."""


class TotalTimeout(AirflowTaskTimeout):
    """A task passed its `total_timeout`. It is not retried."""


class AirflowTaskTerminated(BaseException):
    """A try was stopped from outside: its run was cancelled, or the engine closed."""


class TryFinished(BaseException):
    """Ends a try at once, as a success with no result."""


class DagWarning(UserWarning):
    """A DAG loads, but is unlikely to do what its author meant."""


class MissingExtra(AsyncflowError, ImportError):
    """An optional part of asyncflow is not installed."""


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(f"The `{name}` extra is not installed: {error}.") from error
