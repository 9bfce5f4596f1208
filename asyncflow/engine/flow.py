"""A run from the inside: its instances, how it begins, and how it ends."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Coroutine, Iterable, Iterator
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from asyncflow.core import rules
from asyncflow.core.rules import BIT
from asyncflow.core.states import FAILED, DagRunState
from asyncflow.core.wording import listing
from asyncflow.engine import slots
from asyncflow.engine.attempt import Attempt
from asyncflow.engine.bus import Bus
from asyncflow.engine.instance import Instance
from asyncflow.engine.limits import RunLimits
from asyncflow.engine.mapping import Fan
from asyncflow.engine.pacer import Pacer
from asyncflow.engine.stopping import Stop, Stopper
from asyncflow.runtime.backend import current_try

if TYPE_CHECKING:
    from asyncflow.engine.host import Host
    from asyncflow.engine.program import Program
    from asyncflow.runtime.run_info import RunInfo


class Flow:
    def __init__(self, host: Host, info: RunInfo, program: Program) -> None:
        self.host = host
        self.loop = host.loop
        self.info = info
        self.dialect = info.dag.dialect
        self.plan = info.dag.plan
        self.program = program
        self.context = copy_context()
        """Each instance starts from the context variables of whoever started the run."""
        if current_try.get() is not None:
            self.context.run(current_try.set, None)
        self.bus = Bus(info.dag_id, info.run_id, host.events)
        self.pacer = Pacer()
        self.lobby = slots.Lobby()
        self.limits = RunLimits(host.limits, info.dag)
        self.pushers: dict[str, list[Instance]] = {}
        """Who pushed each XCom key, in order, in a dialect whose pulls may search all tasks."""
        self.children: dict[Flow, None] = {}
        """The runs that its tasks have started."""
        self.explained: tuple[object, str] = None, ""
        self.callback: Attempt | None = None
        """What its DAG's callback ran as."""
        self.reopen()

    def reopen(self) -> None:
        """Set it as it is before anything has happened."""
        steps = self.program.steps
        self.instances = [
            (Fan if node.expansion else Instance)(self, node, steps[node.index])
            for node in self.plan.nodes
        ]
        self.unfinished = len(self.instances)
        """Nodes, so a mapped task counts once."""
        self.coroutines = 0
        self.ended = asyncio.Event()
        self.info.ended = None
        self.stopper: Stopper | None = None
        self.is_queued = self._is_ending = False
        self._claim: slots.Claim = ()
        self._admission: asyncio.Task[None] | None = None
        self._timeout: asyncio.TimerHandle | None = None
        self.pushers.clear()

    def begin(self) -> None:
        self.host.runs.add(self)
        claim = self.limits.of_run()
        if full := slots.take(claim):
            self.is_queued = True
            self.bus.publish_run(DagRunState.QUEUED, f"waiting for room in {full.name}")
            self._admission = self.host.in_background(self._await_admission(claim))
        else:
            self._start(claim)

    async def _await_admission(self, claim: slots.Claim) -> None:
        if full := slots.take(claim):  # A run may have ended since it was found full.
            await self.lobby.wait_for(claim, full)
        self._admission = None
        self._start(claim)

    def _start(self, claim: slots.Claim) -> None:
        self._claim, self.is_queued = claim, False
        is_again = any(event.state is DagRunState.RUNNING for event in self.bus.history[:2])
        self.bus.publish_run(DagRunState.RUNNING)
        if timeout := self.info.dag.dagrun_timeout:
            seconds = timeout.total_seconds()
            self._timeout = self.loop.call_later(
                seconds, self.stop, Stop.TIMEOUT, f"the run timed out after {seconds:g} s"
            )
        if is_again:
            self._replay()
        for index in self.plan.mapped:
            fan: Any = self.instances[index]
            if fan.items is None and fan.state is None and not fan.node.expansion.outputs():
                fan.expand()  # A list that is written in the DAG has its instances from the start.
        for index in self.plan.openers:
            self.instances[index].judge()
        self.end_if_done()

    def _replay(self) -> None:
        """Tell everyone of the instances that had ended before, as if they ended now."""
        for instance in self.instances:
            if instance.state in BIT:
                instance.announce_end(BIT[instance.state])
            elif isinstance(instance, Fan) and instance.members and instance.items is None:
                outputs = instance.node.expansion.outputs() if instance.node.expansion else ()
                if not any(
                    self.instance_of(o.operator.task_id).bits() & rules.UNFINISHED for o in outputs
                ):
                    instance.expand()
        for instance in list(self.each()):
            if instance.state in BIT and instance.has_had_a_try:
                self.apply_skips(instance)
                for key in instance.xcoms if self.dialect.pull_searches_all_tasks else ():
                    self.pushers.setdefault(key, []).append(instance)

    def spawn(self, coroutine: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        """The run does not end until the coroutine has called `on_coroutine_ended`."""
        self.coroutines += 1
        # Not `create_task`: under a host's eager task factory a long chain would recurse.
        return asyncio.Task(coroutine, loop=self.loop, name=name, context=self.context.copy())

    def instance_of(self, task_id: str) -> Instance:
        return self.instances[self.plan.positions[task_id]]

    def each(self, *, all: bool = False) -> Iterator[Instance]:
        for instance in self.instances:
            yield from instance.each(all=all)

    def apply_skips(self, by: Instance) -> None:
        for task_ids, reason in by.attempt.skips if by.attempt else ():
            for index in sorted(self.plan.positions[name] for name in task_ids):
                target = self.instances[index]
                is_near = (
                    target.node.expansion is by.node.expansion
                    or target.node.task_id in by.node.task.downstream_task_ids
                )
                if by.map_index < 0 or is_near:
                    target.skip(reason, by.map_index)

    def pull(
        self, task_id: str | None, key: str, indexes: Collection[int] | None
    ) -> dict[int, Any]:
        sources: Iterable[Instance] = ()
        if task_id is None:
            sources = (
                self.instances[each.node.index] for each in reversed(self.pushers.get(key, ()))
            )
        elif task_id in self.plan.positions:
            sources = (self.instance_of(task_id),)
        for instance in sources:
            if values := instance.values(key, indexes):
                return values
        return {}

    def on_failure(self, instance: Instance) -> None:
        if self.info.dag.fail_fast and not self.stopper:
            self.stop(
                Stop.FAIL_FAST, f"`{instance.node.task_id}` failed, and the DAG has fail_fast"
            )

    def cancel(self, reason: str) -> None:
        self.stop(Stop.CANCEL, reason)

    def stop(self, how: Stop, reason: str) -> None:
        if self._is_ending:
            return
        if self._admission:
            self._admission.cancel()
        self.stopper = self.stopper or Stopper(self, reason)
        self.stopper.apply(how, reason)
        self.end_if_done()

    @property
    def halted(self) -> str | None:
        return self.stopper.reason if self.stopper else None

    def stops(self, instance: Instance) -> bool:
        """Whether the instance is to begin nothing more."""
        return self.stopper is not None and not self.stopper.spares(instance)

    def on_coroutine_ended(self) -> None:
        self.coroutines -= 1
        if not self.coroutines:
            self.end_if_done()

    def end_if_done(self) -> None:
        if self.coroutines or self.unfinished or self._is_ending:
            return
        self._is_ending = True
        for timer in (self._timeout, self.stopper):
            if timer:
                timer.cancel()
        if self.stopper and self.stopper.cut_short:
            self.bus.publish_run(DagRunState.FAILED, self.stopper.reason)
        elif any(self.instances[index].bits() & rules.FAILURE for index in self.plan.deciding):
            failed = (each.node.task_id for each in self.instances if each.bits() & rules.FAILED)
            self.bus.publish_run(DagRunState.FAILED, f"{listing(failed)} failed")
        else:
            self.bus.publish_run(DagRunState.SUCCESS)
        self.info.ended = self.bus.history[-1].time
        slots.release(self._claim)
        dag, succeeded = self.info.dag, self.bus.run_state is DagRunState.SUCCESS
        callbacks = dag.on_success_callback if succeeded else dag.on_failure_callback
        if callbacks and self.instances:
            self.context.copy().run(
                self.host.in_background, self._call_back(callbacks), f"The callback of {dag.dag_id}"
            )
        else:
            self.retire()

    async def _call_back(self, callbacks: Any) -> None:
        """As in Airflow, the context is that of one task: one that failed, or else the last."""
        try:
            each = list(self.each())
            instance = next((one for one in each if one.state is FAILED), each[-1])
            attempt = self.callback = Attempt(instance)
            attempt.started = attempt.ended = self.info.created
            reason = self.bus.history[-1].reason
            attempt.context["reason"] = (
                "timed_out"
                if self.stopper and self.stopper.timed_out
                else "task_failure"
                if reason
                else "success"
            )
            if instance.attempt and instance.attempt.error is not None:
                attempt.context["exception"] = instance.attempt.error
            await attempt.call_back(callbacks, attempt.context)
            attempt.close()
        finally:
            self.retire()

    def retire(self) -> None:
        if not self.ended.is_set():
            self.host.runs.retire(self)
            self.ended.set()
