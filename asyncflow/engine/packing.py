"""Ended runs in a form that gives the garbage collector next to nothing to do.

A run, its instances and their tries refer to each other. Kept and dropped as they are, a thousand
runs a second would stop the host for tens of milliseconds, again and again.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, NoReturn

from asyncflow.core.errors import AsyncflowError
from asyncflow.core.states import SUCCESS
from asyncflow.engine.attempt import Attempt

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.host import Host
    from asyncflow.engine.instance import Instance


class Packed:
    """A run in which nothing is mapped, and no task has had more than one try or has failed."""

    __slots__ = ("_events", "_fields", "_signals", "_started", "info", "program")

    def __init__(self, flow: Flow, fields: list[Any]) -> None:
        self.info, self.program, self._started = flow.info, flow.program, flow.started
        self._events, self._signals, self._fields = flow.bus.history, flow.signals or None, fields

    @classmethod
    def of(cls, flow: Flow) -> Packed | None:
        if flow.plan.mapped or flow.stopper or flow.cut_off or flow.children or flow.callback:
            return None
        fields: list[Any] = []
        for each in flow.instances:
            if (last := each.attempt) is None:
                fields += (each.event, None, None, None, None, None, None)
            elif last.state is each.state is SUCCESS and last.number == 1 and last.label is None:
                fields += (
                    each.event,
                    last.started,
                    last.xcoms,
                    last.skips,
                    last.log,
                    last.lag,
                    last.rendered,
                )
            else:
                return None
        return cls(flow, fields)

    @property
    def run_state(self) -> str:
        return str(self._events[-1].state)

    def unpack(self, host: Host) -> Flow:
        from asyncflow.engine.flow import Flow

        ended, self.info.ended = self.info.ended, None
        flow = Flow(host, self.info, self.program)
        flow.signals, flow.started, self.info.ended = self._signals or {}, self._started, ended
        for position, instance in enumerate(flow.instances):
            event, started, *kept = self._fields[7 * position : 7 * position + 7]
            instance.event, instance.state = event, event.state
            instance.try_number = event.try_number
            if started:
                last = instance.attempt = Attempt(instance)
                last.state, last.started, last.ended = SUCCESS, started, event.time
                last.xcoms, last.skips, last.log, last.lag, last.rendered = kept
                last.close()
        flow.replay()
        last_event: Any = self._events[-1]
        flow.bus.catch_up(self._events, last_event.state, last_event.reason)
        flow.is_ending = True
        flow.ended.set()
        return flow


class _Husk:
    """What stands for a freed run, as code that a task left running may still have its try."""

    __slots__ = ("bus", "host", "info", "lobby")
    instances, key, callback = (), 0, None

    def __init__(self, flow: Flow) -> None:
        self.host, self.info, self.bus, self.lobby = flow.host, flow.info, flow.bus, flow.lobby

    @property
    def loop(self) -> Any:
        return self.host.loop

    @property
    def dialect(self) -> Any:
        return self.info.dag.dialect

    def __getattr__(self, name: str) -> NoReturn:
        raise AsyncflowError(f"The run {self.info.run_id} has ended, and this try with it.")


def free_unless_held(last_reference: list[Flow]) -> Flow | None:
    """The list hands over the engine's reference. If there is another, it gets the run back."""
    flow = last_reference.pop()
    everyone = flow.instances
    if flow.plan.mapped:
        everyone = [*everyone, *(each for task in everyone for each in task.made())]
    _point(everyone, _Husk(flow))
    survivor = weakref.ref(flow)
    del flow
    if held := survivor():
        _point(everyone, held)
    else:
        for instance in everyone:
            instance.unlink()
    return held


def _point(instances: list[Instance], flow: Any) -> None:
    for instance in instances:
        instance.flow, attempt = flow, instance.attempt
        while attempt:
            attempt.flow, attempt = flow, attempt.previous
