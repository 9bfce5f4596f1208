"""A run, as the application that started it sees it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from time import time
from typing import TYPE_CHECKING, Any, Self

from asyncflow.core.errors import NoResult, TaskNotFound
from asyncflow.core.events import Event
from asyncflow.core.states import (
    FAILED,
    FAILURES,
    SUCCESS,
    UPSTREAM_FAILED,
    DagRunState,
    TaskInstanceState,
)
from asyncflow.core.values import isolate
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.reasons import why
from asyncflow.engine.records import InstanceRecord
from asyncflow.graph.placeholders import RETURN_KEY

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance


class Run:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.dag = flow.info.dag
        self.dag_id = flow.info.dag_id
        self.run_id = flow.info.run_id

    @property
    def state(self) -> DagRunState:
        return self._flow.bus.run_state

    @property
    def reason(self) -> str:
        """Why the run failed, if it has."""
        return self._flow.bus.history[-1].reason if self.state is DagRunState.FAILED else ""

    @property
    def states(self) -> dict[str, TaskInstanceState | None]:
        """Each task's state. One that still waits for its upstreams has `None`."""
        return {instance.node.task_id: instance.state for instance in self._flow.instances}

    @property
    def conf(self) -> dict[str, Any]:
        return isolate(self._flow.info.conf)

    @property
    def logical_date(self) -> DateTime:
        return self._flow.info.logical_date

    @property
    def duration(self) -> float:
        """In seconds, so far."""
        return (self._flow.info.ended or time()) - self._flow.info.created

    def result(self, task_id: str) -> Any:
        """What a task returned. If it has not succeeded, raises `NoResult` from the error."""
        instance = self._instance(task_id)
        if instance.state is SUCCESS:
            return isolate(instance.xcoms.get(RETURN_KEY))
        message = f"`{task_id}` has no result ({instance.state or 'waiting'}): {why(instance)}"
        raise NoResult(message) from self._error_behind(instance)

    def get_task_instance(self, task_id: str) -> InstanceRecord:
        return InstanceRecord(self._instance(task_id))

    def get_task_instances(self) -> list[InstanceRecord]:
        """All of them, each after its upstreams."""
        return [InstanceRecord(instance) for instance in self._flow.instances]

    def events(self) -> AsyncIterator[Event]:
        """Every event from the run's start to its end, however late you ask or slowly you read."""
        return self._flow.bus.read()

    async def wait(self) -> Self:
        """Until the run has ended, well or badly. Cancelling this leaves the run going."""
        await self._flow.ended.wait()
        return self

    async def cancel(self) -> Self:
        """Fail the running tasks and skip the rest. Returns when they have cleaned up."""
        self._flow.cancel("the run was cancelled")
        return await self.wait()

    def _instance(self, task_id: str) -> Instance:
        positions = self._flow.plan.positions
        if task_id not in positions:
            hint = did_you_mean(task_id, positions)
            raise TaskNotFound(f"The DAG `{self.dag_id}` has no task `{task_id}`.{hint}")
        return self._flow.instances[positions[task_id]]

    def _error_behind(self, instance: Instance) -> BaseException | None:
        """Its own error, or that of the upstream whose failure reached it."""
        while instance.state is UPSTREAM_FAILED:
            above = [self._flow.instances[index] for index in instance.node.upstream]
            failures = [upstream for upstream in above if upstream.state in FAILURES]
            if not failures:
                return None
            instance = min(failures, key=lambda upstream: upstream.state is not FAILED)
        return instance.attempt.error if instance.attempt else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other._flow is self._flow

    def __hash__(self) -> int:
        return hash(self._flow)

    def __repr__(self) -> str:
        return f"<Run {self.dag_id} {self.run_id}: {self.state}>"
