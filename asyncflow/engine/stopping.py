"""Ending a run before its time."""

from __future__ import annotations

import asyncio
from enum import Enum, auto
from typing import TYPE_CHECKING

from asyncflow.core.errors import AirflowSkipException, AirflowTaskTerminated
from asyncflow.core.rules import Role
from asyncflow.core.states import FAILED, FINISHED, SKIPPED
from asyncflow.core.wording import listing
from asyncflow.engine.subscribers import logger

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance


class Stop(Enum):
    CANCEL = auto()
    """Fail what runs and skip what waits, but for the teardowns of setups."""
    FAIL_FAST = auto()
    """The same, but for all teardowns."""
    TIMEOUT = auto()
    """Skip all that has not ended, as Airflow does."""
    DRAIN = auto()
    """Start nothing, and let running tries finish. A run that was stopped keeps its teardowns."""
    KILL = auto()
    """Fail what runs and skip what waits."""


class Stopper:
    def __init__(self, flow: Flow, reason: str) -> None:
        self._flow = flow
        self.reason = reason
        self.cut_short = not flow.started
        self.how: Stop | None = None
        self._deadlines: list[asyncio.TimerHandle] = []

    def spares(self, instance: Instance) -> bool:
        node = instance.node
        if not node.task.is_teardown or not self._flow.started:
            return False
        has_setup = any(link.role is Role.SETUP for link in node.sources)
        return self.how is Stop.FAIL_FAST or (self.how is Stop.CANCEL and has_setup)

    def apply(self, how: Stop, reason: str) -> None:
        flow = self._flow
        if self.how is None or how in (Stop.TIMEOUT, Stop.KILL):
            self.how = how
        events = len(flow.bus.history)
        # From the bottom up, so that no end is a verdict for another that is about to be ended.
        doomed = [instance for instance in reversed(flow.instances) if not self.spares(instance)]
        for instance in doomed:
            instance.end_if_waiting(reason, SKIPPED if how is Stop.TIMEOUT else None)
        cause = AirflowSkipException if how is Stop.TIMEOUT else AirflowTaskTerminated
        for event in flow.bus.history[events:]:
            if event.task_id and event.state is SKIPPED:
                flow.cut_off.add(flow.instance_of(event.task_id).at(event.map_index))
        members = (each for task in doomed for each in (*task.each(), *task.dormant()))
        everyone = [each for each in members if each.is_alive or each.is_in_a_try]
        for each in everyone:
            attempt = each.attempt
            if attempt and each.is_in_a_try and (attempt.is_paused or how is not Stop.DRAIN):
                self.cut_short = True
                if not attempt.interruption:
                    flow.cut_off.update([each] if how is Stop.TIMEOUT else ())
                    attempt.interrupt(cause(reason))
                    each.cancel_coroutine()
        self.cut_short |= len(flow.bus.history) > events
        if how is not Stop.DRAIN and everyone:
            self._deadlines.append(
                flow.loop.call_later(flow.host.cleanup_timeout, self.give_up, everyone)
            )

    def give_up(self, instances: list[Instance]) -> None:
        """Go on without those of them that have ignored their cancellation."""
        flow = self._flow
        if stubborn := [instance for instance in instances if instance.is_alive]:
            names = listing((instance.node.task_id for instance in stubborn), 20)
            logger.warning(
                "%s of %s %s did not stop in time.", names, flow.info.dag_id, flow.info.run_id
            )
        for instance in stubborn:
            if instance.state not in FINISHED:
                flow.bus.publish(
                    instance, FAILED, f"{self.reason}, and the task did not stop in time"
                )
            instance.cancel_coroutine()
            instance.let_go()

    def cancel(self) -> None:
        for deadline in self._deadlines:
            deadline.cancel()
