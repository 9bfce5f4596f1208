"""What a run was started with, on its way to the store and back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import json

from asyncflow.core.events import AssetUpdate, Partition
from asyncflow.core.states import DagRunType
from asyncflow.core.values import Undecodable
from asyncflow.graph.timetables import DataInterval
from asyncflow.runtime.run_info import LOST, RunInfo
from asyncflow.store.rows import Inputs, RunRow

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.store.store import Store

_NOTHING = Inputs()


def pack_inputs(store: Store, info: RunInfo) -> bytes | None:
    """It leaves in `info` the values as a resumed run would see them."""
    interval = list(info.data_interval) if info.has_own_interval else None
    updates = json.encode(info.updates) if info.updates else None
    partition = list(info.partition) if info.partition else None
    input, twin = (None, None) if info.input is None else store.codec.encode(info.input)
    inputs = Inputs(info.conf, interval, input, list(info.resources), info.due, updates, partition)
    if inputs == _NOTHING:
        return None
    is_secret = bool(info.given_secrets)
    data, (conf, *_) = store.codec.encode(list(inputs), is_secret=is_secret, levels=1)
    info.conf, info.input = conf, twin
    return data


def read_inputs(store: Store, row: RunRow) -> Inputs | Undecodable:
    fields = store.codec.decode_list(data) if (data := store.inputs_of(row.id)) else ()
    return fields if isinstance(fields, Undecodable) else Inputs(*fields)


def info_of(store: Store, dag: DAG, row: RunRow, inputs: Inputs | Undecodable) -> RunInfo:
    known = Inputs() if isinstance(inputs, Undecodable) else inputs
    interval = DataInterval(*known.interval) if known.interval else None
    info = RunInfo(dag, row.run_id, dict(known.conf), row.created, None, interval)
    info.logical_time, info.ended, info.deadline = row.logical_time, row.ended, row.deadline
    info.input = known.input and store.codec.decode(known.input)
    info.resources = dict.fromkeys(known.resources, LOST)
    info.run_type, info.due = DagRunType(row.run_type), known.due
    info.updates = json.decode(known.updates, type=list[AssetUpdate]) if known.updates else ()
    info.partition = Partition(*known.partition) if known.partition else None
    return info
