"""A run from the inside: its instances, how it is stopped, and how it ends."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextvars import copy_context
from functools import cached_property
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AirflowTaskTerminated
from asyncflow.core.rules import TriggerRule
from asyncflow.core.states import FAILED, FAILURES, RUNNING, DagRunState
from asyncflow.core.wording import listing
from asyncflow.engine.bus import Bus
from asyncflow.engine.instance import Instance
from asyncflow.engine.pacer import Pacer
from asyncflow.engine.program import Program, Step
from asyncflow.engine.slots import Claim, Lobby
from asyncflow.engine.subscribers import logger
from asyncflow.runtime.backend import current_try

if TYPE_CHECKING:
    from asyncflow.engine.host import Host
    from asyncflow.runtime.run_info import RunInfo


class Flow:
    def __init__(self, host: Host, info: RunInfo) -> None:
        self.host = host
        self.loop = host.loop
        self.info = info
        self.dialect = info.dag.dialect
        self.plan = info.dag.plan
        self.context = copy_context()
        """Each instance starts from the context variables of whoever started the run."""
        if current_try.get() is not None:
            self.context.run(current_try.set, None)
        self.pacer = Pacer()
        self.lobby = Lobby()
        self.bus = Bus(info.dag_id, info.run_id, host.events)
        steps = Program.of(self.plan).steps
        self.instances = [Instance(self, node, steps[node.index]) for node in self.plan.nodes]
        self.bus.instances = self.instances
        self.bus.unfinished = len(self.instances)
        self.coroutines = 0
        self.pushers: dict[str, list[Instance]] = {}
        """Who pushed each XCom key, in order, in a dialect whose pulls may search all tasks."""
        self.halted: str | None = None
        self.ended = asyncio.Event()
        self._was_cut_short = False
        self._give_up: asyncio.TimerHandle | None = None
        self._active_tasks = host.active_tasks_claim(info.dag)

    def begin(self) -> None:
        self.host.runs.add(self)
        self.bus.publish_run(DagRunState.RUNNING)
        for instance in self.instances:
            if not instance.waiting_for or instance.node.rule is TriggerRule.ALWAYS:
                instance.judge()
        self._end_if_done()

    def claim_for(self, step: Step) -> Claim:
        claim = self._active_tasks
        if step.task.uses_subprocess:
            claim = self.host.process_claim + claim
        return self.host.thread_claim + claim if step.loop_method is None else claim

    def skip(self, by: Instance, skips: Iterable[tuple[list[str], str]]) -> None:
        for task_ids, reason in skips:
            for index in sorted(self.plan.positions[name] for name in task_ids):
                if not self.instances[index].try_number:
                    self.instances[index].end_unless_running(reason)

    def pull(self, task_id: str | None, key: str) -> dict[int, Any]:
        if task_id is None:
            sources: Iterable[Instance] = reversed(self.pushers.get(key, ()))
        else:
            index = self.plan.positions.get(task_id)
            sources = () if index is None else (self.instances[index],)
        for instance in sources:
            if key in (xcoms := instance.xcoms):
                return {instance.map_index: xcoms[key]}
        return {}

    @cached_property
    def previous_success(self) -> RunInfo | None:
        earlier = self.host.runs.before(self.info.dag_id, self.info.logical_time)
        return next((f.info for f in earlier if f.bus.run_state is DagRunState.SUCCESS), None)

    def halt(self, reason: str) -> None:
        """Start nothing more. Tries that are running go on, but are not retried."""
        if self.halted or self.ended.is_set():
            return
        self.halted = reason
        unfinished = self.bus.unfinished
        for instance in reversed(self.instances):  # So that no end is a verdict for another.
            instance.end_unless_running(reason)
        self._was_cut_short = self.bus.unfinished < unfinished
        self._end_if_done()

    def cancel(self, reason: str) -> None:
        """Halt, and stop the running tries. The run ends by the host's `cleanup_timeout`."""
        self.halt(reason)
        if self._give_up or self.ended.is_set():
            return
        self._give_up = self.loop.call_later(self.host.cleanup_timeout, self.give_up)
        for instance in self.instances:
            if instance.state is RUNNING and instance.attempt:
                self._was_cut_short = True
                instance.attempt.interrupt(AirflowTaskTerminated(reason))
                instance.cancel_coroutine()

    def give_up(self) -> None:
        """End the run without the coroutines that have ignored their cancellation."""
        if self.ended.is_set():
            return
        stubborn = [instance for instance in self.instances if instance.is_alive]
        names = listing((instance.node.task_id for instance in stubborn), 20)
        logger.warning(
            "%s of %s %s did not stop in time.", names, self.info.dag_id, self.info.run_id
        )
        for instance in stubborn:
            if instance.state is RUNNING:
                self.bus.publish(
                    instance, FAILED, f"{self.halted}, and the task did not stop in time"
                )
            instance.cancel_coroutine()
        self._end()

    def on_coroutine_ended(self) -> None:
        self.coroutines -= 1
        if not self.coroutines:
            self._end_if_done()

    def _end_if_done(self) -> None:
        if not (self.coroutines or self.bus.unfinished or self.ended.is_set()):
            self._end()

    def _end(self) -> None:
        if self._give_up:
            self._give_up.cancel()
        if self._was_cut_short:
            self.bus.publish_run(DagRunState.FAILED, self.halted or "")
        elif any(self.instances[index].state in FAILURES for index in self.plan.deciding):
            failed = (each.node.task_id for each in self.instances if each.state is FAILED)
            self.bus.publish_run(DagRunState.FAILED, f"{listing(failed)} failed")
        else:
            self.bus.publish_run(DagRunState.SUCCESS)
        self.info.ended = self.bus.history[-1].time
        self.host.runs.retire(self)
        self.ended.set()
