"""Carrying a stored run's tasks over to the ids that they have in its DAG now."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from msgspec import msgpack
from msgspec.structs import replace

from asyncflow.engine.state.saved import Call
from asyncflow.engine.stored.inputs import pack_inputs
from asyncflow.engine.stored.loading import ORIGIN, Saved
from asyncflow.graph.dag import DAG
from asyncflow.graph.ids import former_ids
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store import writes
from asyncflow.store.database import Connection
from asyncflow.store.graphs import TaskShape, digest_of, snapshot_of
from asyncflow.store.renaming import rename_tasks
from asyncflow.store.rows import RunRow, unpack
from asyncflow.store.store import Store
from asyncflow.store.writer import Work


def due(saved: Saved, dag: DAG) -> dict[str, str]:
    """From old ids to new."""
    before = {task.task_id for task in saved.shape.tasks}
    formers = {
        task.task_id: old
        for task in dag.tasks
        if (old := next((each for each in former_ids(task) if each in before), None))
        and task.task_id not in before
    }
    heirs = Counter(formers.values())
    return {old: new for new, old in formers.items() if heirs[old] == 1}


def applied(saved: Saved, names: Mapping[str, str], dag: DAG) -> Saved:
    """Enough of it to be judged by."""

    def renamed(task: TaskShape) -> TaskShape:
        name, digest = names.get(task.task_id, task.task_id), task.mapped_digest
        if digest and name in dag.task_dict:
            node = dag.plan.nodes[dag.plan.positions[name]]
            digest = digest_of(node) if digest_of(node, formerly) == digest else digest
        return replace(task, task_id=name, mapped_digest=digest)

    formerly, snapshot = {new: old for old, new in names.items()}, saved.snapshot
    snapshot = snapshot._replace(
        instances=[e._replace(task_id=names.get(e.task_id, e.task_id)) for e in snapshot.instances],
        archives={names.get(name, name): each for name, each in snapshot.archives.items()},
    )
    shape = replace(saved.shape, tasks=[*map(renamed, saved.shape.tasks)])
    return saved._replace(shape=shape, snapshot=snapshot)


def work(store: Store, row: RunRow, names: Mapping[str, str], info: RunInfo) -> Work:
    """It blocks."""
    dag, known = info.dag, dict(info.first_ids)
    info.first_ids = {new: known.pop(old, old) for old, new in names.items()} | known
    inputs = pack_inputs(store, info)

    def mend_origin(data: bytes) -> bytes:
        call = unpack(data, ORIGIN)
        if not (isinstance(call, Call) and call.caller and call.caller[0] in names):
            return data
        call.caller = names[call.caller[0]], call.caller[1]
        return msgpack.encode(call)

    def write(db: Connection) -> None:
        rename_tasks(db, row.id, names, mend_origin)
        writes.Rows(writes.INPUTS, [(row.id, inputs)])(db)
        writes.put_graph(db, *(graph := snapshot_of(dag)))
        writes.update_run(db, row.id, graph=graph.hash, dag_version=dag.version or "")

    return write
