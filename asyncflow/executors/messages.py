"""What an engine and a worker say to each other, beside calls to `Backend`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from asyncflow.executors.attributes import Attributes
    from asyncflow.graph.source import DagFile
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.runtime.secrets.registry import SecretGroup


class DagPayload(NamedTuple):
    """A DAG for a worker: the file that builds it, or else the DAG itself."""

    dag_id: str | None
    """`None` only to see whether the file loads."""
    file: DagFile | None
    pickled: bytes | None
    """The DAG itself, if no file builds it or it has changed since its file was loaded."""
    answers_airflow: bool
    shape: bytes | None = None
    """Its `shape_of`, if the one that the file builds must have the same."""


class Carried(NamedTuple):
    """What a segment has left in its operator, its context and its project's code."""

    attributes: Attributes | None
    context: dict[str, bytes]
    """Each value is pickled by itself."""
    project_state: bytes


class Callback(NamedTuple):
    is_dags: bool
    attribute: str
    position: int
    """In that attribute's list."""


class Segment(NamedTuple):
    """A try's work up to its end, or to its next pause. It travels as a plain tuple, for speed."""

    dag: str
    run_key: tuple[str, float]
    run: RunInfo | None
    """Left out for a worker that may have it already."""
    task_id: str
    map_index: int
    number: int
    forgiven: int
    pauses: int
    feeds_mapping: bool
    begins: bool
    resumes: tuple[str, dict[str, Any]] | None
    carried: Carried | None
    reports_back: bool
    """The engine will look at the operator and the context, as for a callback."""
    may_stay: bool
    """Its process may wait for the try's callbacks, and call them itself."""
    is_stored: bool
    keeps_rendered: bool
    log_level: int
    run_secrets: frozenset[str]
    other_secrets: list[SecretGroup]
    """Those that the worker does not know yet."""
    streams: bool
    called: bytes | None
    """For a call, its task's factory."""
    callback: Callback | None
    """If set, the worker calls this callback and does not run the task."""


class Ending(NamedTuple):
    error: bytes | None
    """Pickled by itself, as an exception may not survive the trip."""
    stand_in: BaseException | None
    traceback: str
    carried: Carried | None
    stays: bool = False
    """Its process waits for the try's callbacks, and then for `Kind.EXIT`."""
