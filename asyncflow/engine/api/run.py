"""A run, as the application that started it sees it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from asyncflow.core.blocking import MANY, may_block
from asyncflow.core.copying import copy_for_use, isolate
from asyncflow.core.errors import ArgumentError, NoResult
from asyncflow.core.events import Event
from asyncflow.core.rules import Role
from asyncflow.core.states import (
    FAILED,
    FAILURES,
    FINISHED,
    SUCCESS,
    DagRunState,
    DagRunType,
    TaskInstanceState,
)
from asyncflow.engine.control.resources import checked_resources
from asyncflow.engine.control.storage import refresh, storage_of
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.reasons import heard_by, why
from asyncflow.engine.state.stopping import BRIEF_CALLBACK_WAIT, CANCELLED, CANCELS
from asyncflow.engine.state.tries import RunningTry
from asyncflow.graph.arguments import at_least, convert, seconds
from asyncflow.graph.ids import UNBOUND
from asyncflow.graph.outputs import RETURN_KEY, XComArg
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import awaitable, without_blocking

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.engine.api.profiling import Profile
    from asyncflow.engine.api.records import InstanceRecord
    from asyncflow.engine.api.rerunning import Marked
    from asyncflow.engine.state.run import RunState
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.questions import Question

T = TypeVar("T")
Timeout = timedelta | float | None


class Run:
    """One run of a DAG: its states, results and events, and the ways to steer it."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self.dag_id = state.info.dag_id
        self.run_id = state.info.run_id
        self._hold = state.bus.key and state.keep()

    @property
    def dag(self) -> DAG:
        """For a run that was only read from a store, an outline that has no code."""
        return self._state.info.dag

    @property
    def state(self) -> DagRunState:
        return self._state.bus.run_state

    @property
    def reason(self) -> str:
        """Why the run is queued, has failed or is held, if so."""
        is_well = self.state in (DagRunState.RUNNING, DagRunState.SUCCESS)
        return "" if is_well else self._state.bus.run_reason

    @property
    def was_cancelled(self) -> bool:
        """It has failed because someone cancelled it or its parent, and not by a timeout."""
        return self.state is DagRunState.FAILED and self.reason in CANCELS

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._state.info.labels)

    @property
    def tenant(self) -> str | None:
        return self._state.info.tenant or None

    @property
    def _is_unbound(self) -> bool:
        """It was enqueued by id, and has no tasks until an engine takes it."""
        return self.dag.version == UNBOUND

    @property
    def is_running_here(self) -> bool:
        """False once it has ended, and for a stored run that another engine has, or none."""
        return self._state in storage_of(self._state).active

    @property
    def states(self) -> dict[str, TaskInstanceState | None]:
        """Each task's state. A mapped task has one summary. One that waits has `None`."""
        return {instance.node.task_id: instance.summary() for instance in self._state.graph.tasks}

    @property
    def input(self) -> Any:
        """A copy of its typed input, if its DAG takes one."""
        return copy_for_use(self._state.graph.for_reader(self._state.info.input))

    @property
    def conf(self) -> dict[str, Any]:
        """A copy of the conf with which it was started."""
        return isolate(self._state.info.conf)

    @property
    def logical_date(self) -> DateTime:
        return self._state.info.logical_date

    @property
    def run_type(self) -> DagRunType:
        return self._state.info.run_type

    @property
    def duration(self) -> float:
        """In seconds, so far."""
        return (self._state.info.ended or self._state.bus.now()) - self._state.info.created

    @overload
    def result(self, task_id: XComArg[T]) -> T: ...
    @overload
    def result(self, task_id: str | None = None) -> Any: ...
    def result(self, task_id: XComArg | str | None = None) -> Any:
        """What a task returned. If it has not succeeded, raises `NoResult` from the error.

        It takes the task's id or its output. A mapped task gives a list by map index. With neither,
        the task is the one marked `@result`, and several of those give a dict by id.
        """
        if self._is_unbound:
            raise NoResult(f"The run {self.run_id} has no result: {self.reason}.")
        if task_id is None:
            return self._marked_result()
        task_id, key = _place_of(task_id)
        instance = self._state.graph[task_id]
        if (state := instance.summary()) is not SUCCESS:
            message = f"`{task_id}` has no result ({state or 'waiting'}): {why(instance)}"
            raise NoResult(message) from _error_behind(instance)
        if len(instance.mapped_items or ()) > MANY:
            may_block()
        found, for_reader = instance.values(key), instance.graph.for_reader
        if size := len(instance.mapped_items or ()):
            return [copy_for_use(for_reader(found.get(index))) for index in range(size)]
        return copy_for_use(for_reader(found.get(-1)))

    def _marked_result(self) -> Any:
        marked = [
            node.task_id for node in self._state.graph.plan.nodes if node.task.returns_dag_result
        ]
        if not marked:
            raise NoResult(f"No task of `{self.dag_id}` is marked @result, so name one.")
        return (
            self.result(marked[0])
            if len(marked) == 1
            else {name: self.result(name) for name in marked}
        )

    def get_task_instance(self, task_id: str, map_index: int = -1) -> InstanceRecord:
        """Its state, tries, log and XComs. Raises `TaskNotFound` if there is no such instance."""
        return self._records(self._state.graph.named(task_id, map_index))[0]

    def get_task_instances(self, task_id: str | None = None) -> list[InstanceRecord]:
        """Those of one task, or all, each after its upstreams and its caller."""
        source = self._state.graph if task_id is None else self._state.graph[task_id]
        return self._records(source.each(all=True))

    def _records(self, instances: Iterable[Instance]) -> list[InstanceRecord]:
        from asyncflow.engine.api.records import InstanceRecord

        return [InstanceRecord(self._state, each) for each in instances]

    @property
    def size(self) -> int:
        """How many instances it has so far."""
        graph = self._state.graph
        fans = *(graph.tasks[index] for index in graph.plan.mapped), *graph.called
        return len(graph.tasks) + sum(len(fan.mapped_items or [0]) - 1 for fan in fans)

    @property
    def children(self) -> list[Run]:
        """The runs that its tasks have started in this engine, or that `achildren` has read."""
        return [Run(child) for child in self._state.children]

    async def achildren(self) -> list[Run]:
        """With those that they started in another engine, or before a restart."""
        await storage_of(self._state).find_children(self._state)
        return self.children

    @property
    def log(self) -> str:
        """What its DAG's callback printed and logged. It may block briefly on a store."""
        state = self._state
        # Only a store also has what was printed in other engines.
        record = None if state.bus.key and state.shared.is_open else state.callback
        entries = storage_of(state).whole_log((state.bus.key, "", -1, 0), record)
        return "\n".join(entry.text for entry in entries)

    aget_log = awaitable(log.fget)  # type: ignore[attr-defined]

    def profile(self) -> Profile:
        """Where its time has gone so far."""
        from asyncflow.engine.api.profiling import Profile

        return Profile(self._state)

    def family(self) -> list[Run]:
        """Itself, its children, and theirs."""
        states = [self._state]
        known = set(states)
        for state in states:
            states += [child for child in state.children if child not in known]
            known.update(state.children)
        return [Run(state) for state in states]

    def events(
        self, after: int | str | None = None, *, family: bool = False
    ) -> AsyncIterator[Event]:
        """Every event from the run's start to its end, however late you ask or slowly you read.

        `after` is the `number` of the last one that you have, such as a `Last-Event-ID` header.
        With `family`, it also gives those of its children and theirs, from their starts.
        """
        if family:
            from asyncflow.engine.api.children import family_events

            return family_events(self._state, convert("after", after or 0, at_least(0)))
        return self._events(convert("after", after or 0, at_least(0)))

    async def _events(self, after: int) -> AsyncIterator[Event]:
        await self._notice_a_restart()
        async for event in self._state.bus.read(after):
            yield event
        if self._state.bus.is_closed:
            await self._state.wait()  # It raises if the run was cut off.

    @overload
    async def wait(self, *, timeout: Timeout = None) -> Self: ...
    @overload
    async def wait(
        self, task_id: XComArg[T], *, cancel_losers: bool = False, timeout: Timeout = None
    ) -> T: ...
    @overload
    async def wait(
        self, task_id: str, *, cancel_losers: bool = False, timeout: Timeout = None
    ) -> Any: ...
    async def wait(
        self,
        task_id: XComArg | str | None = None,
        *,
        cancel_losers: bool = False,
        timeout: Timeout = None,
    ) -> Any:
        """Until the run has ended, well or badly, or is held. Cancelling this leaves it going.

        With a task's id: only until that task has ended, and then the same as `result`.
        `cancel_losers` then skips the tasks above it that have not ended.
        At the `timeout` it raises `TimeoutError`, and the run goes on.
        """
        if timeout is None:
            return await self._wait(task_id, cancel_losers)
        await self._notice_a_restart()
        try:
            async with asyncio.timeout(convert("timeout", timeout, seconds)):
                return await self._wait(task_id, cancel_losers)
        except TimeoutError:
            if task_id is None and self._state.is_settled:
                return self
            why = self.reason and f": {self.reason}"
            raise TimeoutError(f"The run {self.run_id} is still {self.state}{why}.") from None

    async def _wait(self, output: XComArg | str | None, cancel_losers: bool) -> Any:
        await self._notice_a_restart()
        state, bus = self._state, self._state.bus
        if output is None:
            await state.wait()
            return self
        await state.until_swept()
        task_id, _ = _place_of(output)
        while self._is_unbound or state.graph[task_id].summary() not in FINISHED:
            if state.is_settled or bus.run_state is DagRunState.HELD:
                await state.wait()
                break
            await bus.changed()
            await state.until_swept()
        else:
            if cancel_losers and state.shared.is_open:
                from asyncflow.engine.control.operations import skip_losers

                await skip_losers(state, task_id)
            if bus.settled:
                history = bus.history
                await bus.settled()
                if bus.history is not history:  # That end may never have been stored.
                    if not bus.history:
                        await bus.changed()
                    return await self._wait(output, cancel_losers)
        in_thread = state.shared.io_threads.run if state.shared.is_open else None
        return await without_blocking(self.result, output, fallback=in_thread)

    async def cancel(self) -> Self:
        """Fail the running tasks and skip the rest. Returns after clean-ups and teardowns.

        With a store it raises `StoreError`, unless the cancel is on disk. In a callback of the run
        or of a descendant it returns sooner, as the run's end waits for that callback.
        """
        await self._notice_a_restart()
        await storage_of(self._state).cancel(self._state, CANCELLED)
        own = current_try.get()
        if isinstance(own, RunningTry) and any(own.is_of(state_of(e).graph) for e in self.family()):
            return self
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
        if isinstance(map_index, Iterable):
            raise ArgumentError(f"`clear` takes one map index, not {map_index!r}.")
        how = {"downstream": downstream, "upstream": upstream, "only_failed": only_failed}
        return await clear_together(self, [(task_id, map_index)], dry_run=dry_run, **how)

    async def retry(self, *, dry_run: bool = False) -> list[InstanceRecord]:
        """Clear what failed, and what a failure or a cancellation kept from running."""
        from asyncflow.engine.api.rerunning import retry

        return await retry(self._state, dry_run)

    async def mark(
        self,
        task_id: str,
        state: str,
        map_index: int | Iterable[int] | None = None,
        *,
        dry_run: bool = False,
    ) -> Marked:
        """End a task as success, failed or skipped without running it. What lies below goes on."""
        from asyncflow.engine.api.rerunning import mark

        return await mark(self._state, task_id, state, map_index, dry_run)

    async def questions(self) -> list[Question]:
        """What its human-in-the-loop tasks have asked, and nobody has answered yet."""
        from asyncflow.engine.control import questions

        await self.refresh()
        return await questions.pending(self._state)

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
        from asyncflow.engine.control import questions

        await self.refresh()
        await questions.answer(self._state, task_id, map_index, chosen_options, params_input, user)

    async def resume(
        self, dag: DAG | None = None, *, resources: Mapping[str, Any] | None = None
    ) -> Self:
        """Have a stored run go on here, even one that is already held. It does not wait."""
        await self.refresh()
        state = self._state
        if dag and dag.dag_id != self.dag_id:
            raise ArgumentError(f"This is a run of `{self.dag_id}`, not of `{dag.dag_id}`.")
        given, family = checked_resources(resources), {state: None}
        while given and (more := [c for run in family for c in run.children if c not in family]):
            family |= dict.fromkeys(more)
        for run in family:
            run.info.add_resources(given, replace=True)
        await storage_of(state).resume(state, dag)
        return self

    async def refresh(self) -> None:
        """Read a stored run anew. An unfinished one keeps up by itself, a moment behind."""
        await refresh(self._state)

    async def _notice_a_restart(self) -> None:
        state = self._state
        if state.bus.key and state.info.ended is not None and state.shared.is_open:
            await storage_of(state).find(self.dag_id, self.run_id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and state_of(other) is self._state

    def __hash__(self) -> int:
        return hash(self._state)

    def __repr__(self) -> str:
        return f"<Run {self.dag_id} {self.run_id}: {self.state}>"

    def _repr_html_(self) -> str:
        from asyncflow.graph.svg import to_html

        title = f"{self.dag_id} {self.run_id}: {self.state}{self.reason and f' ({self.reason})'}"
        return to_html(self.dag, title, self.states)


def _place_of(output: XComArg | str) -> tuple[str, str]:
    """A task's id, and the key of its XCom."""
    if not isinstance(output, XComArg):
        return output, RETURN_KEY
    if type(output) is not XComArg:
        raise ArgumentError(f"Give a task's own output, and not {output!r}.")
    return output.operator.task_id, output.key


def state_of(run: Run) -> RunState:
    """For this package alone."""
    return run._state  # noqa: SLF001


async def cancel_on_request(run: Run) -> None:
    """`Run.cancel` for another process, which may be running a callback that it would await."""
    await storage_of(state := state_of(run)).cancel(state, CANCELLED)
    while True:
        with suppress(TimeoutError):
            await run.wait(timeout=BRIEF_CALLBACK_WAIT)
            return
        if state.info.ended is not None and state.owed:
            return


async def clear_together(
    run: Run, places: Sequence[tuple[str | None, int | None]], **how: bool
) -> list[InstanceRecord]:
    """`Run.clear` for several tasks and map indexes, in one step."""
    from asyncflow.engine.api.rerunning import clear

    return await clear(state_of(run), places, **how)


def _failed_in(task: Instance) -> list[Instance]:
    """A stage may have none of its own, but only a source that has failed."""
    own = [each for each in task.everyone(all=False) if each.state in FAILURES]
    source = task.node.feed.source if task.node.source and task.node.feed else None
    if source and (not own or own == [task]) and task.map_index < 0:
        return _failed_in(task.graph.tasks[source.index]) or own
    return own


def _error_behind(instance: Instance) -> BaseException | None:
    """Its own error, or that of the upstream whose failure reached it."""
    suspects = [instance]
    while failures := [each for one in suspects for each in _failed_in(one)]:
        first = min(failures, key=lambda each: (each.state is not FAILED, each.map_index))
        if first.state is FAILED:
            return first.error
        suspects = [other for role in Role for other in heard_by(first, role)]
    return None
