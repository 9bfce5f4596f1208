"""What a run was started with, on its way to the store and back."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import json

from asyncflow.core.copying import may_block_if_large
from asyncflow.core.errors import AsyncflowError, UnserializableValue
from asyncflow.core.events import AssetUpdate, Partition
from asyncflow.core.states import DagRunType
from asyncflow.core.values import Undecodable
from asyncflow.core.wording import describe
from asyncflow.engine.control.starting import RunRequest, input_of
from asyncflow.graph.inputs import as_plain_data, secret_fields
from asyncflow.graph.timetables import DataInterval
from asyncflow.runtime.run_info import LOST, RunInfo
from asyncflow.runtime.secrets import mask, secrets_in
from asyncflow.runtime.secrets.registry import SecretGroup, registry
from asyncflow.store.codec import NOT_IMPORTED
from asyncflow.store.rows import Inputs, RunRow, storable

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.store.store import Store

_NOTHING = Inputs()


def pack_inputs(
    store: Store, info: RunInfo, is_unchecked: bool = False, refusal: str | None = None
) -> bytes | None:
    """It leaves in `info` the values as a resumed run would see them."""
    may_block_if_large(info.conf or None)
    may_block_if_large(info.input)
    interval = list(info.data_interval) if info.has_own_interval else None
    updates = json.encode(info.updates) if info.updates else None
    partition = list(info.partition) if info.partition else None
    input, twin = (None, None) if info.input is None else store.codec.encode(info.input)
    inputs = Inputs(
        info.conf,
        interval,
        input,
        list(info.resources),
        info.due,
        updates,
        partition,
        is_unchecked,
        refusal and storable(refusal),
        info.named_texts or (),
        dict(info.first_ids),
        _with_members(store, info, input) if is_unchecked else None,
    )
    if inputs == _NOTHING:
        return None
    is_secret = bool(info.given_secrets or inputs.secrets)
    fields = list(inputs if any(inputs[-3:]) else inputs[:-3])
    data, (conf, *_) = store.codec.encode(fields, is_secret=is_secret, levels=1)
    info.conf, info.input = conf, twin
    return data


def _with_members(store: Store, info: RunInfo, plain: bytes | None) -> bytes | None:
    with suppress(UnserializableValue):
        if info.input_with_members is not None:
            data, _ = store.codec.encode(info.input_with_members)
            return None if data == plain else data
    return None


def _as_given(store: Store, inputs: Inputs, plain: Any) -> Any:
    """The sender's enums by their names, if this engine has those classes. Or else by value."""
    if inputs.input_with_members is None:
        return plain
    if not isinstance(found := store.codec.decode(inputs.input_with_members), Undecodable):
        return as_plain_data(found)
    return plain if found.problem.endswith(NOT_IMPORTED) else found


def read_inputs(store: Store, row: RunRow) -> Inputs | Undecodable:
    return decode_inputs(store, store.inputs_of(row.id))


def decode_inputs(store: Store, data: bytes | None) -> Inputs | Undecodable:
    fields = store.codec.decode_list(data) if data else ()
    return fields if isinstance(fields, Undecodable) else Inputs(*fields)


def with_secrets(
    store: Store, row: RunRow, inputs: Inputs | Undecodable, is_taken: bool
) -> Inputs | Undecodable:
    """A run whose logs could not be masked must not go on."""
    named: list[str] = []
    for data in store.secrets_of(row.id):
        if not isinstance(texts := store.codec.decode(data), Undecodable):
            named += texts
        elif is_taken:
            return texts
    if named and isinstance(inputs, Inputs):
        return inputs._replace(secrets=[*inputs.secrets, *named])
    return inputs


def info_of(store: Store, dag: DAG, row: RunRow, inputs: Inputs | Undecodable) -> RunInfo:
    known = Inputs() if isinstance(inputs, Undecodable) else inputs
    interval = DataInterval(*known.interval) if known.interval else None
    info = RunInfo(dag, row.run_id, dict(known.conf), row.created, None, interval)
    info.logical_time, info.ended, info.deadline = row.logical_time, row.ended, row.deadline
    info.input = known.input and store.codec.decode(known.input)
    info.resources = dict.fromkeys(known.resources, LOST)
    info.tenant, info.labels, info.start_at = row.tenant, row.label_pairs, row.start_at
    info.run_type, info.due, info.parent = DagRunType(row.run_type), known.due, row.parent
    info.updates = json.decode(known.updates, type=list[AssetUpdate]) if known.updates else ()
    info.partition = Partition(*known.partition) if known.partition else None
    if known.first_ids:
        info.first_ids = known.first_ids
    if known.secrets:
        registry.add(SecretGroup(None, frozenset(known.secrets)), info.named_secrets)
    return info


class Checked(NamedTuple):
    data: bytes | None = None
    """The inputs to be stored in place of the unchecked ones."""
    refusal: str | None = None


def check_inputs(store: Store, info: RunInfo, inputs: Inputs | Undecodable) -> Checked:
    """For a run that was enqueued by id. It leaves the input in `info` as its DAG's model."""
    if isinstance(inputs, Undecodable) or not inputs.is_unchecked:
        info.find_secrets()
        return Checked(refusal=getattr(inputs, "refusal", None))
    dag, given = info.dag, _as_given(store, inputs, info.input)
    try:
        if isinstance(given, Undecodable):
            return Checked(refusal=f"its input cannot be read: {given.problem}")
        dag.params.resolve(info.conf, dag)
        if dag.input_model or given is not None:
            info.input = input_of(RunRequest(dag, given))
        return Checked(pack_inputs(store, info) or store.codec.encode([])[0])
    except Exception as error:  # A model's validator may raise anything.
        info.input = given
        text = str(error) if isinstance(error, AsyncflowError) else describe(error)
        data = _with_secrets_named(store, info) if dag.input_model else None
        return Checked(data, mask(text, info.secrets).rstrip("."))


def _with_secrets_named(store: Store, info: RunInfo) -> bytes | None:
    """For an input that stays plain data, in which nothing says what is secret."""
    texts = secrets_in(secret_fields(info.dag.input_model, info.input), sensitive=True)
    if not texts:
        return None
    registry.add(SecretGroup(None, frozenset(texts)), info.named_secrets)
    return pack_inputs(store, info, is_unchecked=True)
