"""Getting a DAG to a worker: as the file that builds it, or else pickled."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from asyncflow.core.blocking import may_block
from asyncflow.core.errors import AirflowFailException, UnserializableValue
from asyncflow.engine.subscribers import logger
from asyncflow.executors.messages import DagPayload
from asyncflow.executors.outdated import dumps_beside_file, shape_of
from asyncflow.executors.wire import Wire
from asyncflow.graph.dag import DAG, top_of
from asyncflow.graph.source import DagFile

if TYPE_CHECKING:
    from asyncflow.engine.program import Program

_AS_IT_IS_NOW = "The file of `%s` builds other tasks now, and runs under way use those. %s"


def is_as_loaded(dag: DAG) -> bool:
    """Whether a worker can build it from its file."""
    return DagFile in top_of(dag).plan.derived


class Shipment:
    """A program's DAG, as workers get it."""

    def __init__(self, dag: DAG, program: Program) -> None:
        self._dag = dag
        self.wire = Wire(dag, is_engines=True)
        self._abroad = frozenset(step.task.task_id for step in program.steps if step.executor)
        self._payloads: dict[bool, DagPayload] = {}

    def payload(self, is_outdated: bool) -> DagPayload:
        """A DAG is outdated if its file builds other tasks by now, from a Variable or a config."""
        if is_outdated not in self._payloads:
            may_block()
            dag = self._dag
            pickled = self._pickled_beside_file() if is_outdated else self._pickled()
            shape = None if pickled or is_outdated else shape_of(dag)
            self._payloads[is_outdated] = DagPayload(
                dag.dag_id, top_of(dag).file, pickled, "airflow" in sys.modules, shape
            )
        payload = self._payloads[is_outdated]
        return payload._replace(file=payload.file and payload.file.for_workers())

    def give_up_own_tasks(self, problem: str) -> None:
        """A worker could not read them."""
        if (payload := self._payloads[True]).pickled:
            logger.warning(_AS_IT_IS_NOW, self._dag.dag_id, problem)
            self._payloads[True] = payload._replace(pickled=None)

    def _pickled(self) -> bytes | None:
        """`None` if a worker can build the same from its file."""
        try:
            return None if is_as_loaded(self._dag) else self.wire.dumps(self._dag, self._abroad)
        except UnserializableValue as error:
            raise AirflowFailException(
                f"The tasks of `{self._dag.dag_id}` cannot be sent to a worker. {error}. Make that "
                'object inside the task, or give the task executor="local".'
            ) from None

    def _pickled_beside_file(self) -> bytes | None:
        try:
            return dumps_beside_file(self.wire, self._dag)
        except UnserializableValue as error:
            logger.warning(_AS_IT_IS_NOW, self._dag.dag_id, error)
            return None
