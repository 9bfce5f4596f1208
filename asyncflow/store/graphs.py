"""The graph as it was for a run, so that the run can be read and operated on without its file."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from msgspec import Struct, json, structs

from asyncflow.core.copying import may_block_if_large
from asyncflow.core.dialect import ASYNCFLOW
from asyncflow.core.values import ATOMS, record_fields
from asyncflow.graph.dag import DAG
from asyncflow.graph.expansion import ProductExpansion
from asyncflow.graph.group import TaskGroup
from asyncflow.graph.ids import UNBOUND
from asyncflow.graph.inputs import schema_of
from asyncflow.graph.outputs import XComArg
from asyncflow.graph.plan import Node
from asyncflow.graph.sharing import sharing_the_gil
from asyncflow.operators.base import BaseOperator
from asyncflow.runtime.rendering import shown_values, templated_values
from asyncflow.store.rows import storable

_FLAGS = (
    "is_setup",
    "is_teardown",
    "on_failure_fail_dagrun",
    "returns_dag_result",
    "show_return_value_in_logs",
    "takes_signal",
)


class TaskShape(Struct, omit_defaults=True):
    task_id: str
    operator: str
    rule: str
    upstream: list[str] = []
    flags: list[str] = []
    group: str | None = None
    mapped_over: list[str] | None = None
    """The tasks whose outputs it is mapped over, if it is mapped at all."""
    mapped_digest: str | None = None
    """A digest of what it is mapped over, since its instances are known only by their indexes."""
    mapped_group: str | None = None
    fields: dict[str, str] = {}
    """Its templated fields, before rendering."""
    max_failures: int | float | None = None
    takes_outcomes_of: list[str] = []
    feed: str | None = None
    """The name of the feed that it produces as a stream, or that it is a stage of."""
    batch: int = 0
    """The size of the batches that it is mapped over, as they are made."""
    signal_schema: dict[str, Any] | None = None
    marks: tuple[str, str, str, int] | None = None


class GroupShape(Struct, omit_defaults=True):
    group_id: str
    parent: str | None = None
    tooltip: str = ""


class Shape(Struct, omit_defaults=True):
    dag_id: str
    file: str
    dialect: str
    tasks: list[TaskShape]
    groups: list[GroupShape] = []
    labels: list[tuple[str, str, str]] = []
    version: str | None = None
    calls_back: bool = False

    def feeds(self) -> dict[str, bool]:
        """By name, whether each is of batches."""
        return {task.feed: bool(task.batch) for task in self.tasks if task.feed == task.task_id}


class Snapshot(NamedTuple):
    hash: str
    data: bytes


def snapshot_of(dag: DAG) -> Snapshot:
    plan = dag.plan
    if Snapshot not in plan.derived:
        shape = Shape(
            dag.dag_id,
            storable(dag.fileloc),
            dag.dialect.name,
            [_task_shape(node) for node in sharing_the_gil(plan.nodes)],
            [
                GroupShape(name, _id_of(g.parent_group), storable(g.tooltip or ""))
                for name, g in dag.task_group_dict.items()
            ],
            [(*edge, storable(label)) for edge, label in dag.edge_labels.items()],
            dag.version,
            bool(dag.on_success_callback or dag.on_failure_callback),
        )
        data = json.encode(shape)
        plan.derived[Snapshot] = Snapshot(hashlib.sha256(data).hexdigest()[:32], data)
    snapshot: Snapshot = plan.derived[Snapshot]
    return snapshot


def _id_of(group: TaskGroup | None) -> str | None:
    return group.group_id if group else None


def _task_shape(node: Node) -> TaskShape:
    task, feed = node.task, node.feed
    may_block_if_large([templated_values(task), node.expansion and dict(node.expansion.arguments)])
    return TaskShape(
        task.task_id,
        storable(task.operator_name),
        task.trigger_rule,
        sorted(task.upstream_task_ids),
        [name for name in _FLAGS if getattr(task, name)],
        _id_of(task.task_group),
        [output.operator.task_id for output in node.expansion.outputs()]
        if node.expansion
        else None,
        digest_of(node),
        _id_of(task.mapped_group),
        {name: storable(text) for name, text in shown_values(templated_values(task)).items()},
        task._bounds.max_failures,
        sorted(task._takes_outcomes_of),
        feed.name if feed else None,
        feed.batching.size if feed and feed.batching and node.source is feed.source else 0,
        schema_of(model) if (model := task.signal_model) else None,
        task.marked_task,
    )


def digest_of(node: Node, formerly: Mapping[str, str] = {}) -> str | None:
    """A digest of what it is mapped over. `formerly` gives the old ids of renamed tasks."""
    if node.expansion is None:
        return None
    feed = node.feed.name if node.feed else ""
    text = ascii(_steady(dict(node.expansion.arguments), formerly)) + formerly.get(feed, feed)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _steady(value: Any, formerly: Mapping[str, str]) -> Any:
    """`value` without what differs from one process to the next."""
    if type(value) is int and value.bit_length() > 14_000:  # Python refuses to write it out.
        return hex(value)
    if type(value) in ATOMS:
        return value
    if isinstance(value, XComArg):
        kind = type(value).__name__.replace("_Mapped", "_Reshaped")  # As it is stored.
        outputs = ((each.operator.task_id, each.key) for each in value.outputs())
        return [kind, *((formerly.get(name, name), key) for name, key in outputs)]
    steady = partial(_steady, formerly=formerly)
    if isinstance(value, dict | list | tuple):
        return [*map(steady, value.items() if isinstance(value, dict) else value)]
    if isinstance(value, set | frozenset):
        return sorted(map(steady, value), key=repr)
    if (names := record_fields(value)) is not None:
        return [steady(getattr(value, name)) for name in names]
    return re.sub(r" at 0x[0-9a-f]+|dag_file_[0-9a-f]{8}", "", repr(value))


def read_shape(data: bytes) -> Shape:
    return json.decode(data, type=Shape)


class RecordedTask(BaseOperator):
    """A task of which only the shape is known."""

    custom_operator_name: str
    recorded_fields: dict[str, str]
    yields_items = False


def _stand_in(context: Any) -> None:
    """A run that a mark ends then owes its callback, which an engine with the DAG calls."""


def outline_of(shape: Shape) -> DAG:
    """A DAG that can be judged and shown, but not run."""
    callback = _stand_in if shape.calls_back else None
    dag = DAG(
        "outline", auto_register=False, on_success_callback=callback, on_failure_callback=callback
    )
    dag.dag_id = dag.dag_display_name = shape.dag_id
    dag.fileloc, dag.version = shape.file, shape.version
    dag.dialect = structs.replace(dag.dialect, name=shape.dialect)
    groups: dict[str | None, TaskGroup] = {None: dag.task_group}
    for recorded in shape.tasks:
        expansion = recorded.mapped_over is not None and _expansion(dag, recorded)
        if recorded.mapped_group not in groups:
            group = groups[recorded.mapped_group] = TaskGroup(
                recorded.mapped_group, False, dag.task_group
            )
            group.expansion, group.mapped_group = expansion or None, group
        task = RecordedTask(
            task_id=recorded.task_id,
            task_group=groups[recorded.mapped_group],
            trigger_rule=recorded.rule,
            max_failures=recorded.max_failures,
        )
        task.yields_items = recorded.feed is not None and not expansion
        task._takes_outcomes_of = frozenset(recorded.takes_outcomes_of)
        task.marked_task = recorded.marks
        task.custom_operator_name, task.recorded_fields = recorded.operator, recorded.fields
        for name in _FLAGS:
            setattr(task, name, name in recorded.flags)
        if expansion and not recorded.mapped_group:
            task.expand_over(expansion)
        task.set_upstream([dag.task_dict[name] for name in recorded.upstream])
    return dag


def unbound_shape(dag_id: str) -> Shape:
    return Shape(dag_id, "", ASYNCFLOW.name, [], version=UNBOUND)


@lru_cache(maxsize=256)
def unbound_dag(dag_id: str) -> DAG:
    return outline_of(unbound_shape(dag_id))


def _expansion(dag: DAG, task: TaskShape) -> ProductExpansion:
    outputs: dict[str, Any] = {
        name: dag.task_dict[name].output for name in task.mapped_over or () if name in dag.task_dict
    }
    if task.feed is None:
        return ProductExpansion(outputs | {"": []}, ())  # With two lists it is no stage.
    (output,) = outputs.values()
    return ProductExpansion({"items": output.batch(task.batch) if task.batch else output}, ())
