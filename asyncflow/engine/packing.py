"""Ended runs in a form that gives the garbage collector next to nothing to do.

A run, its instances and their tries refer to each other. Kept and dropped as they are, a thousand
runs a second would stop the host for tens of milliseconds, again and again.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from asyncflow.core.states import SUCCESS
from asyncflow.engine.attempt import Attempt

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.host import Host
    from asyncflow.engine.instance import Instance

_KEPT = attrgetter("started", "xcoms", "skips", "log", "lag")


class Packed:
    """A run in which nothing is mapped, and no task has had more than one try or has failed."""

    __slots__ = ("_events", "_fields", "_signals", "_started", "info", "program")

    def __init__(self, flow: Flow) -> None:
        self.info, self.program, self._started = flow.info, flow.program, flow.started
        self._events, self._signals = flow.bus.history, flow.signals or None
        self._fields: list[Any] = []
        for instance in flow.instances:
            last = instance.attempt
            kept = _KEPT(last) if last else (None,) * 5
            self._fields += (instance.event, *kept)

    @staticmethod
    def can_hold(flow: Flow) -> bool:
        if flow.plan.mapped or flow.stopper or flow.cut_off or flow.children or flow.callback:
            return False
        return all(
            not (last := each.attempt)
            or (last.state is each.state is SUCCESS and last.number == 1 and last.label is None)
            for each in flow.instances
        )

    def unpack(self, host: Host) -> Flow:
        from asyncflow.engine.flow import Flow

        ended, self.info.ended = self.info.ended, None
        flow = Flow(host, self.info, self.program)
        flow.signals, flow.started, self.info.ended = self._signals or {}, self._started, ended
        for position, instance in enumerate(flow.instances):
            event, started, *kept = self._fields[6 * position : 6 * position + 6]
            instance.event, instance.state = event, event.state
            instance.try_number = event.try_number
            if started:
                last = instance.attempt = Attempt(instance)
                last.state, last.started, last.ended = SUCCESS, started, event.time
                last.xcoms, last.skips, last.log, last.lag = kept
                last.close()
        flow.replay()
        last_event: Any = self._events[-1]
        flow.bus.catch_up(self._events, last_event.state, last_event.reason)
        flow.is_ending = True
        flow.ended.set()
        return flow


def free_unless_held(take: Callable[[], Flow]) -> Flow | None:
    """`take` hands over the engine's last reference. If there is another, it gets the run back."""
    flow = take()
    tasks = flow.instances
    everyone = [*tasks, *(each for index in flow.plan.mapped for each in tasks[index].made())]
    # Code that a task left running may still have its try, and gets a run without instances.
    husk = object.__new__(type(flow))
    husk.__dict__ = vars(flow) | {"instances": [], "pushers": {}, "explained": (None, "")}
    _point(everyone, husk)
    survivor = weakref.ref(flow)
    del flow
    if held := survivor():
        _point(everyone, held)
    else:
        for instance in everyone:
            instance.unlink()
    return held


def _point(instances: list[Instance], flow: Flow) -> None:
    for instance in instances:
        instance.flow, attempt = flow, instance.attempt
        while attempt:
            attempt.flow, attempt = flow, attempt.previous
