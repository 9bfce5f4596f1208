"""The records that the store keeps."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import Struct, json, msgpack

from asyncflow.core.errors import StoreDamaged, UnserializableValue
from asyncflow.core.states import DagRunState
from asyncflow.runtime.backend import Source

_LONGEST_NAME = 2000


class RunRow(NamedTuple):
    id: int
    dag_id: str
    run_id: str
    run_type: str
    state: str
    reason: str
    owner: str | None
    version: int
    logical_time: float
    created: float
    started: float | None
    ended: float | None
    stop: str | None
    deadline: float | None
    graph: str
    parent: int | None
    owed: str | None
    """Set while callbacks are still to be called."""
    tenant: str
    dag_version: str
    labels: str | None
    start_at: float | None
    wake_at: float | None
    keeps_room: bool | None
    awaits_people: bool | None
    events: int
    """How many it has."""

    @property
    def stamp(self) -> int:
        """Grows with every change to the run."""
        return self.version + self.events

    @property
    def is_parked(self) -> bool:
        return self.wake_at is None or self.wake_at > 0

    @property
    def label_pairs(self) -> dict[str, str]:
        return json.decode(self.labels, type=dict[str, str]) if self.labels else {}

    @property
    def can_go_on(self) -> bool:
        is_over = self.ended is not None and self.owed is None
        return not is_over and self.state != DagRunState.HELD


class Inputs(NamedTuple):
    """What a run was started with."""

    conf: dict[str, Any] = {}
    interval: list[Any] | None = None
    input: bytes | None = None
    """Encoded apart, so that the rest can be read where its class is not imported."""
    resources: list[str] = []
    """The names of the resources that were given to this run alone."""
    due: float | None = None
    updates: bytes | None = None
    """JSON: the assets' updates that made it due."""
    partition: list[Any] | None = None
    is_unchecked: bool = False
    """No DAG has seen its conf and its input, which is plain data."""
    refusal: str | None = None
    """Why it is to fail as soon as an engine takes it."""
    secrets: Sequence[str] = ()
    """Its parent's that it was given. Those from `mask_secret` are stored apart, and added."""
    first_ids: dict[str, str] = {}
    input_with_members: bytes | None = None
    """An unchecked input once more, with the members of its enums in place of their values."""


class TryRow(NamedTuple):
    run: int
    task_id: str
    map_index: int
    number: int
    state: str | None
    why: str
    changed: float
    cleared_at: int
    forgiven: int
    size: int | None
    was_cut_off: bool
    owed: str | None
    is_settled: bool | None
    origin: bytes | None
    outcome: str | None
    started: float | None
    ended: float | None
    lag: float | None
    detail: bytes | None
    xcoms: bytes | None


TRY_COLUMNS = ", ".join(TryRow._fields)


class StateCount(NamedTuple):
    """How many of a task's instances are alike."""

    task_id: str
    is_member: bool
    """Of a mapped task. Otherwise it is the task's own row."""
    state: str | None
    has_had_a_try: bool
    size: int | None
    instances: int


class Wait(Struct, omit_defaults=True):
    """What a paused try waits for. With no `trigger`, its next poke, or its very beginning."""

    pauses: int
    due: float | None = None
    """When its trigger, or its wait for a signal or an answer, times out."""
    afresh: bool = False
    trigger: bytes | None = None
    """Encoded: the trigger's class and arguments, and the method to resume with its arguments."""
    items: int = 0
    """How many a stream had yielded when it was parked."""


class TryDetail(Struct, omit_defaults=True):
    """The fields that most tries leave empty."""

    reason: str = ""
    error: str | None = None
    traceback: str | None = None
    was_stopped: bool = False
    rendered: dict[str, str] | None = None
    skips: list[tuple[list[str], str]] = []
    label: str | None = None
    returned: str | None = None
    """Its result as its log shows it, if that holds a secret which a later reader may not know."""
    retry_delay: float | None = None
    wait: Wait | None = None
    sources: list[Source] | None = None
    callbacks: dict[str, list[str]] | None = None
    error_data: tuple[str, list[Any], dict[str, Any]] | None = None
    """In a child run, as a call's error is kept."""


def unpack(data: bytes, kind: Any) -> Any:
    try:
        return msgpack.decode(data, type=kind)
    except ValueError as error:
        raise StoreDamaged(f"A record in the store is damaged: {error}.") from None


def listed(numbers: Iterable[int]) -> str:
    """Numbers as SQL text for `IN (...)`, which needs no parameter for each."""
    return ", ".join(str(int(each)) for each in numbers)


def check_key(key: object) -> None:
    if not isinstance(key, str) or storable(key) != key:
        raise UnserializableValue(f"With a store, a key must be Unicode text, not {key!a}.")


def check_name(name: str) -> None:
    """Check a setting's name. It goes into an index, whose entries PostgreSQL limits in size."""
    check_key(name)
    if "\0" in name:
        raise UnserializableValue(f"With a store, a name cannot hold a NUL, as {name!a} does.")
    if len(name.encode()) > _LONGEST_NAME:
        raise UnserializableValue(f"A store keeps names of up to {_LONGEST_NAME:,} bytes.")


def indexable(key: str) -> str:
    """A key that fits an index. A long one is hashed, since it is only looked up."""
    is_short = len(data := key.encode("utf-8", "backslashreplace")) <= _LONGEST_NAME
    return data.decode() if is_short else sha256(data).hexdigest()


def storable(text: str) -> str:
    """Text from a task may hold what is not Unicode, such as the bytes of a file's name."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
