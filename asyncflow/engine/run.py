"""A run, as the application that started it sees it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from time import time
from typing import TYPE_CHECKING, Any, Self, overload

from asyncflow.core.errors import ArgumentError, NoResult, RunNotFound
from asyncflow.core.events import Event
from asyncflow.core.rules import Role
from asyncflow.core.states import (
    FAILED,
    FAILURES,
    FINISHED,
    SKIPPED,
    SUCCESS,
    DagRunState,
    DagRunType,
    TaskInstanceState,
)
from asyncflow.core.values import copy_for_use, isolate
from asyncflow.engine import operations
from asyncflow.engine.reasons import heard_by, why
from asyncflow.engine.records import InstanceRecord, TryRecord
from asyncflow.engine.resources import checked_resources
from asyncflow.graph.arguments import at_least, convert
from asyncflow.graph.outputs import RETURN_KEY

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance
    from asyncflow.engine.profiling import Profile
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.questions import Question


class Run:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.dag_id = flow.info.dag_id
        self.run_id = flow.info.run_id

    @property
    def dag(self) -> DAG:
        """For a run that was only read from a store, an outline that has no code."""
        return self._flow.info.dag

    @property
    def state(self) -> DagRunState:
        return self._flow.bus.run_state

    @property
    def reason(self) -> str:
        """Why the run failed or is held, if so."""
        return (
            self._flow.bus.run_reason
            if self.state in (DagRunState.FAILED, DagRunState.HELD)
            else ""
        )

    @property
    def is_running_here(self) -> bool:
        """False once it has ended, and for a stored run that another engine has, or none."""
        return self._flow in self._flow.host.runs.active

    @property
    def states(self) -> dict[str, TaskInstanceState | None]:
        """Each task's state. A mapped task has one summary. One that waits has `None`."""
        return {instance.node.task_id: instance.summary() for instance in self._flow.instances}

    @property
    def input(self) -> Any:
        return copy_for_use(self._flow.info.input)

    @property
    def conf(self) -> dict[str, Any]:
        return isolate(self._flow.info.conf)

    @property
    def logical_date(self) -> DateTime:
        return self._flow.info.logical_date

    @property
    def run_type(self) -> DagRunType:
        return self._flow.info.run_type

    @property
    def duration(self) -> float:
        """In seconds, so far."""
        return (self._flow.info.ended or time()) - self._flow.info.created

    def result(self, task_id: str | None = None) -> Any:
        """What a task returned. If it has not succeeded, raises `NoResult` from the error.

        A mapped task gives a list by map index. With no id, the task is the one marked `@result`,
        and several of those give a dict by id.
        """
        if task_id is None:
            return self._marked_result()
        instance = operations.task_named(self._flow, task_id)
        if (state := instance.summary()) is not SUCCESS:
            message = f"`{task_id}` has no result ({state or 'waiting'}): {why(instance)}"
            raise NoResult(message) from _error_behind(instance)
        values = [copy_for_use(each.xcoms.get(RETURN_KEY)) for each in instance.each(all=True)]
        return values if instance.mapped_items else values[0]

    def _marked_result(self) -> Any:
        marked = [node.task_id for node in self._flow.plan.nodes if node.task.returns_dag_result]
        if not marked:
            raise NoResult(f"No task of `{self.dag_id}` is marked @result, so name one.")
        return (
            self.result(marked[0])
            if len(marked) == 1
            else {name: self.result(name) for name in marked}
        )

    def get_task_instance(self, task_id: str, map_index: int = -1) -> InstanceRecord:
        (instance,) = operations.instances_of(self._flow, task_id, map_index)
        return InstanceRecord(instance)

    def get_task_instances(self, task_id: str | None = None) -> list[InstanceRecord]:
        """Those of one task, or all, each after its upstreams."""
        source = self._flow if task_id is None else operations.task_named(self._flow, task_id)
        return [InstanceRecord(instance) for instance in source.each(all=True)]

    @property
    def size(self) -> int:
        """How many instances it has so far."""
        fans = (self._flow.instances[index].mapped_items for index in self._flow.plan.mapped)
        return len(self._flow.instances) + sum(len(items) - 1 for items in fans if items)

    @property
    def children(self) -> list[Run]:
        """The runs that its tasks have started."""
        return [Run(flow) for flow in self._flow.children]

    @property
    def log(self) -> str:
        """What its DAG's callback printed and logged."""
        flow = self._flow
        if flow.callback is None and flow.key and flow.host.keeper:
            return "\n".join(
                entry.text for entry in flow.host.keeper.store.whole_log(flow.callback_log_source)
            )
        return TryRecord(flow.callback).log if flow.callback else ""

    def profile(self) -> Profile:
        """Where its time has gone so far."""
        from asyncflow.engine.profiling import Profile

        return Profile(self._flow)

    def family(self) -> list[Run]:
        """Itself, its children, and theirs."""
        flows = [self._flow]
        known = set(flows)
        for flow in flows:
            flows += [child for child in flow.children if child not in known]
            known.update(flow.children)
        return [Run(flow) for flow in flows]

    def events(self, after: int | str | None = None) -> AsyncIterator[Event]:
        """Every event from the run's start to its end, however late you ask or slowly you read.

        `after` is the `number` of the last one that you have, such as a `Last-Event-ID` header.
        """
        return self._events(convert("after", after or 0, at_least(0)))

    async def _events(self, after: int) -> AsyncIterator[Event]:
        await self._notice_a_restart()
        async for event in self._flow.bus.read(after):
            yield event
        if self._flow.bus.is_closed:
            await self._flow.wait()  # It raises if the run was cut off.

    @overload
    async def wait(self) -> Self: ...
    @overload
    async def wait(self, task_id: str, *, cancel_losers: bool = False) -> Any: ...
    async def wait(self, task_id: str | None = None, *, cancel_losers: bool = False) -> Any:
        """Until the run has ended, well or badly, or is held. Cancelling this leaves it going.

        With a task's id: only until that task has ended, and then the same as `result`.
        `cancel_losers` then skips the tasks above it that have not ended.
        """
        await self._notice_a_restart()
        flow = self._flow
        if task_id is None:
            await flow.wait()
            return self
        while operations.task_named(flow, task_id).summary() not in FINISHED:
            if flow.ended.is_set() or flow.bus.run_state is DagRunState.HELD:
                await flow.wait()
                break
            await flow.bus.changed()
        else:
            if cancel_losers and flow.host.is_open and operations.losers(flow, task_id):
                await flow.host.operate(flow, operations.CancelLosers(task_id))
            if flow.bus.settled:
                history = flow.bus.history
                await flow.bus.settled()
                if flow.bus.history is not history:  # That end may never have been stored.
                    if not flow.bus.history:
                        await flow.bus.changed()
                    return await self.wait(task_id, cancel_losers=cancel_losers)
        return self.result(task_id)

    async def cancel(self) -> Self:
        """Fail the running tasks and skip the rest. Returns after clean-ups and teardowns."""
        await self._notice_a_restart()
        flow, reason = self._flow, "the run was cancelled"
        if flow in flow.host.runs.active:
            flow.cancel(reason)
        elif flow.info.ended is None:
            await flow.host.operate(flow, operations.Cancel(reason))
        return await self.wait()

    async def clear(
        self,
        task_id: str | None = None,
        map_index: int | None = None,
        *,
        downstream: bool = False,
        upstream: bool = False,
        only_failed: bool = False,
        dry_run: bool = False,
    ) -> list[InstanceRecord]:
        """Have a task, or all, run again with fresh retries. Returns the instances that will."""
        if task_id is None and map_index is not None:
            raise ArgumentError("A map index needs the id of its task.")
        request = operations.Clear(task_id, map_index, downstream, upstream, only_failed)
        return await self._renew(request, dry_run)

    async def retry(self) -> list[InstanceRecord]:
        """Clear what failed, and what a failure or a cancellation kept from running."""
        return await self._renew(operations.Retry(), dry_run=False)

    async def _renew(
        self, request: operations.Clear | operations.Retry, dry_run: bool
    ) -> list[InstanceRecord]:
        await self.refresh()
        flow = self._flow
        affected = [InstanceRecord(each) for each in operations.affected(flow, request)]
        if affected and not dry_run:
            await flow.host.operate(flow, request)
        return affected

    async def mark(self, task_id: str, state: str, map_index: int | None = None) -> None:
        """End a task as success, failed or skipped without running it. What lies below goes on."""
        if state not in (SUCCESS, FAILED, SKIPPED):
            raise ArgumentError(f"A task is marked as success, failed or skipped, not {state!r}.")
        await self.refresh()
        flow = self._flow
        operations.instances_of(flow, task_id, map_index)
        await flow.host.operate(flow, operations.Mark(task_id, TaskInstanceState(state), map_index))

    async def questions(self) -> list[Question]:
        """What its human-in-the-loop tasks have asked, and nobody has answered yet."""
        from asyncflow.engine import questions

        await self.refresh()
        return questions.pending(self._flow)

    async def answer(
        self,
        task_id: str,
        chosen_options: str | Iterable[str],
        params_input: Mapping[str, Any] | None = None,
        *,
        map_index: int | None = None,
        user: str | None = None,
    ) -> None:
        """Returns once the answer is stored. After `InvalidAnswer` the task goes on waiting.

        Raises `SignalTooLate` if it has been answered, or has ended. `user` defaults to the login.
        """
        from asyncflow.engine import questions

        await self.refresh()
        await questions.answer(self._flow, task_id, map_index, chosen_options, params_input, user)

    async def resume(
        self, dag: DAG | None = None, *, resources: Mapping[str, Any] | None = None
    ) -> Self:
        """Have a stored run go on here, even one that is already held. It does not wait."""
        await self.refresh()
        flow = self._flow
        dag = dag or flow.claimant or flow.host.find_dag(self.dag_id)
        if dag.dag_id != self.dag_id:
            raise ArgumentError(f"This is a run of `{self.dag_id}`, not of `{dag.dag_id}`.")
        flow.info.add_resources(checked_resources(resources), replace=True)
        if keeper := flow.host.keeper:
            await keeper.shielded(keeper.resume(flow, dag))
        return self

    async def refresh(self) -> None:
        """Read a stored run anew. An unfinished one keeps up by itself, a moment behind."""
        host = self._flow.host
        host.require_open()
        if self._flow.key and await host.find(self.dag_id, self.run_id) is not self._flow:
            raise RunNotFound(f"The run {self.run_id} has been pruned.")

    async def _notice_a_restart(self) -> None:
        flow = self._flow
        if flow.key and flow.info.ended is not None and flow.host.is_open:
            await flow.host.find(self.dag_id, self.run_id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other._flow is self._flow

    def __hash__(self) -> int:
        return hash(self._flow)

    def __repr__(self) -> str:
        return f"<Run {self.dag_id} {self.run_id}: {self.state}>"


def _error_behind(instance: Instance) -> BaseException | None:
    """Its own error, or that of the upstream whose failure reached it."""
    suspects = [instance]
    while failures := [each for one in suspects for each in one.each() if each.state in FAILURES]:
        first = min(failures, key=lambda each: (each.state is not FAILED, each.map_index))
        if first.state is FAILED:
            return first.attempt.error if first.attempt else None
        suspects = [other for role in Role for other in heard_by(first, role)]
    return None
